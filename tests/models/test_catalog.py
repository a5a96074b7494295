"""The `model` section: names, options, and an architecture in the user's own file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from rankline.features.errors import UsageError
from rankline.models.architectures.catalog import ARCHITECTURES, OptionError, check_model
from rankline.models.config import ModelConfig
from rankline.models.training.config import TrainConfig
from tests.models.synthetic import make_samples, make_spec, train_on, true_logits
from tests.models.untrained import untrained

ROOT = Path(__file__).parents[2]
OWN = ModelConfig(name="TwoTowers", file="two_towers.py", hidden=24)


def test_the_default_is_mtgr_with_three_layers_of_width_128_and_two_heads():
    options = check_model(ModelConfig())
    assert (options.layers, options.width, options.heads) == (3, 128, 2)
    paper = check_model(ModelConfig(size="paper-large", layers=2))
    assert (paper.layers, paper.width, paper.heads) == (2, 768, 3)


def test_reading_the_section_does_not_import_pytorch():
    code = (
        "import sys; from rankline.models.config import ModelConfig;"
        "ModelConfig(name='wukong', layers=2); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(ValidationError, match='did you mean "dcn_v2"'):
        ModelConfig(name="DCNv2")


@pytest.mark.parametrize(
    ("section", "keys", "message"),
    [
        ({"layer": 2}, ("layer",), 'Did you mean "layers"'),
        ({"sise": "tiny"}, ("sise",), 'Did you mean "size"'),
        ({"layers": 0}, ("layers",), "greater than or equal to 1, not 0"),
        ({"heads": 5}, (), "width 128 must be a multiple of heads"),
        ({"name": "dlrm", "size": "paper-small"}, ("size",), "tiny, small, medium, large"),
        ({"name": "dnn", "hcnet": {"order": [2]}}, ("hcnet", "order"), 'Did you mean "orders"'),
        ({"name": "dnn", "sequence": "gru"}, ("sequence",), "'attention', 'sim' or 'mean'"),
        ({"name": "multi_embedding", "expert": "mtgr"}, (), '"mtgr" is not an expert'),
        ({"name": "multi_embedding", "experts": [{"name": "dnn", "hiden": [1]}]}, (), '"hidden"'),
        ({"name": "multi_embedding", "experts": [{"name": "dnn", "width": 4}]}, (), "all experts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_option_is_refused_with_its_place_and_the_way_out(section, keys, message):
    with pytest.raises(OptionError, match=message) as refusal:
        check_model(ModelConfig(**section))
    assert refusal.value.keys == ("model", *keys)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": {"itme_id": 16}}, '"itme_id" is not a feature'),
        ({"hcnet": {"key_fields": []}}, "keeps no cross"),
        ({"widths": {"item_id": 12}}, "or a multiple of it"),
        ({"sequence": "sim", "search": {"kind": "hard", "by": "page"}}, "Choose from: category"),
    ],
)
def test_an_option_that_does_not_fit_the_features_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        untrained("dnn", **options)


def test_an_own_architecture_learns_and_its_bundle_needs_no_file(tmp_path):
    layout, source = make_spec().layout, OWN.source(ROOT / "examples/own_model")
    config = TrainConfig(batch_size=128, learning_rate=0.01)
    model = train_on(make_samples(layout, 1000), OWN, tmp_path, config=config, source=source)
    fresh = make_samples(layout, 100, seed=1)
    scores = model.score(fresh)
    assert np.corrcoef(scores[:, 0], true_logits(layout, fresh)[:, 0])[0, 1] > 0.8
    assert model.architecture.heads.weight_LO.shape == (2, 24)
    assert type(model.architecture).__module__ not in ("two_towers", "__main__")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n\nimport not_installed_here\n", "line 3: ModuleNotFoundError"),
        ("x = 1\ndef broken(:\n", "line 2: SyntaxError"),
        ("class TwoTowers: ...\n", 'no subclass of Architecture called "TwoTowers"'),
    ],
)
def test_a_broken_own_file_is_refused_with_the_line(source, message):
    with pytest.raises(UsageError, match=message):
        check_model(OWN, source)


def test_a_missing_own_file_or_class_name_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*two_towers\.py"):
        OWN.source(tmp_path)
    with pytest.raises(ValidationError, match="set name to the class"):
        ModelConfig(file="two_towers.py")


def test_an_architecture_is_one_file_and_one_line_of_the_table():
    assert len(ARCHITECTURES) >= 18
    for name, kind in ARCHITECTURES.items():
        assert f"class {kind}(" in (ROOT / f"models/architectures/{name}.py").read_text()
