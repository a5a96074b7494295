"""Collapse measures, on tables with known answers and on trained models."""

from dataclasses import replace

import numpy as np
import pytest

from rankline.features.ids import combine
from rankline.models.collapse import abundance, diversity, gram, spectrum
from rankline.models.config import ModelConfig
from rankline.models.diagnostics import diagnose, flops_per_candidate
from rankline.models.training.config import TrainConfig
from tests.models.synthetic import make_samples, make_spec, train_on

RANDOM = np.random.default_rng(0)
TABLE, OTHER = RANDOM.normal(size=(2, 1000, 10))
HALVES = [slice(0, 10), slice(10, 20)]
SAMPLES = make_samples(make_spec().layout, 100)


def trained(folder, name, **options):
    return train_on(SAMPLES, ModelConfig(name=name, size="tiny", **options), folder)


def test_abundance_is_one_at_rank_one_the_width_if_orthonormal_and_zero_for_zeros():
    assert abundance(gram(np.outer(TABLE[:, 0], TABLE[0]))) == pytest.approx(1, abs=1e-6)
    assert abundance(gram(np.linalg.qr(TABLE).Q)) == pytest.approx(10)
    assert abundance(gram(np.zeros((5, 3)))) == abundance(gram(np.zeros((0, 3)))) == 0


def test_abundance_is_unchanged_by_scaling_and_rotation():
    turned = 7 * TABLE @ np.linalg.qr(OTHER[:10]).Q
    assert abundance(gram(turned)) == pytest.approx(abundance(gram(TABLE)))
    np.testing.assert_allclose(spectrum(gram(TABLE)), np.linalg.svd(TABLE, compute_uv=False))


def test_diversity_is_zero_for_one_column_space_and_high_for_random_tables():
    def between(left, right):
        return diversity(gram(np.hstack([left, right])), HALVES)

    assert between(TABLE, TABLE @ OTHER[:10]) == pytest.approx(0, abs=1e-8)
    assert between(TABLE, TABLE[:, :3] @ OTHER[:3]) == pytest.approx(0, abs=1e-8)
    assert between(TABLE, OTHER) == pytest.approx(0.925, abs=0.02)


@pytest.mark.parametrize(
    ("name", "options", "width"),
    [
        ("mtgr", {}, 8),
        ("deepfm", {}, 8),
        ("multi_embedding", {"sets": 3}, 24),
        ("wukong", {"widths": {"item_id": 24}}, 24),
    ],
)
def test_every_field_is_measured_with_its_tables_side_by_side(tmp_path, name, options, width):
    model = trained(tmp_path, name, **options)
    fields = {field.field: field for field in diagnose(model).fields}
    assert fields.keys() >= {each.name for each in model.schema.user + model.schema.candidate}
    item = fields["item_id"]
    assert (item.rows, item.width, len(item.spectrum)) == (41, width, width)
    assert item.abundance == pytest.approx(sum(item.spectrum) / item.spectrum[0])
    assert 1 < item.abundance < width and width / 3 < item.random_abundance < width
    assert 0 < item.diversity < 1
    assert fields["page"].diversity is None


def test_the_pair_map_is_each_tables_abundance_through_each_block(tmp_path):
    model = trained(tmp_path, "dcn_v2")
    pairs = diagnose(model).pair_map
    source, target = pairs.targets.index("item_id"), pairs.targets.index("city")
    matrix = model.architecture.interaction.crosses[0].matrix().detach().numpy()
    block = matrix[8 * target : 8 * target + 8, 8 * source : 8 * source + 8]
    values = np.linalg.svd(model.tables.vectors("main", "item_id", 8)[1] @ block.T).S
    found = pairs.abundance[pairs.sources.index("item_id")][target]
    assert found == pytest.approx(values.sum() / values[0], rel=1e-4)


def test_attention_ranks_first_the_two_fields_whose_cross_decides_the_label(tmp_path):
    context = {"categorical": ["a", "b", "c_id", "d", "e_id"], "clock": False}
    spec = make_spec(user=[], item=[], history=[], cross=[], item_stats=[], context=context)
    samples = make_samples(spec.layout, 4000, long=(0, 0), realtime=(0, 0), ids=15)
    values = samples.candidate.categorical
    outcome = combine(values[:, 2], values[:, 4]) > 0
    samples = replace(samples, labels=np.column_stack([outcome, outcome]).astype(np.float32))
    config = ModelConfig(name="memonet", size="tiny", hcnet={"key_fields": "all"})
    model = train_on(samples, config, tmp_path, spec=spec, config=TrainConfig(batch_size=128))
    attention = diagnose(model, [samples]).attention
    assert set(list(attention)[:2]) == {"c_id", "e_id"}
    assert sum(attention.values()) == pytest.approx(1)


def test_flops_are_twice_the_weights_that_a_candidate_meets(tmp_path):
    spec = make_spec(user=[], history=[])
    samples = make_samples(spec.layout, 20, long=(0, 0), realtime=(0, 0))
    model = train_on(samples, ModelConfig(name="dnn", size="tiny"), tmp_path, spec=spec)
    weights = sum(each.numel() for each in model.architecture.parameters() if each.ndim == 2)
    assert flops_per_candidate(model, samples) == 2 * weights


def test_flops_count_attention_and_share_the_history_among_candidates(tmp_path):
    model = trained(tmp_path, "mtgr")

    def flops(candidates, tokens):
        lengths = {"candidates": (candidates,) * 2, "long": (tokens,) * 2, "realtime": (0, 0)}
        return flops_per_candidate(model, make_samples(model.spec.layout, 1, **lengths))

    assert flops(32, 256) < flops(1, 256) / 20
    assert flops(1, 512) > 2.5 * flops(1, 256)


def test_flops_are_counted_where_a_parameter_is_a_layers_input(tmp_path):
    tower, moe = (trained(tmp_path / name, name) for name in ("user_tower", "moe"))
    assert flops_per_candidate(tower, SAMPLES) > flops_per_candidate(moe, SAMPLES)
