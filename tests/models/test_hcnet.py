"""The invariants of MemoNet's hashed memory."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rankline.features.errors import UsageError
from rankline.models.architecture import Field, Values
from rankline.models.architectures.catalog import ARCHITECTURES
from rankline.models.architectures.flat_options import HCNetOptions
from rankline.models.architectures.hcnet import Addresses, field_sets
from rankline.models.config import ModelConfig
from tests.models.synthetic import make_samples, make_spec, train_on
from tests.models.untrained import untrained

FIELDS = [Field(f"f{n}", "categorical", "context", distinct=n) for n in range(39)]


def addresses(pairs, **options):
    none = np.zeros((1, 0), np.int64)
    values = Values(none, none, np.array(pairs), np.zeros(len(pairs), np.int64))
    return Addresses(np.array([[0, 1]]), HCNetOptions(**options))(values)


def test_addresses_never_change_because_stored_codebooks_depend_on_them():
    assert addresses([[1, 2], [-5, 2**62]]).tolist() == [[402438, 214342], [771075, 369041]]


def test_addresses_are_in_range_and_change_when_two_fields_swap_values():
    pairs = np.random.default_rng(0).integers(-(2**63), 2**63, (1000, 2))
    found = addresses(pairs, codewords=1_000_003)
    assert found.min() >= 0 and 990_000 < found.max() < 1_000_003
    assert (found != addresses(pairs[:, ::-1], codewords=1_000_003)).all()


@pytest.mark.parametrize("hashes", [1, 2, 3])
def test_distinct_keys_share_all_addresses_at_the_rate_of_independent_hashes(hashes):
    grid = np.indices((100, 100)).reshape(2, -1).T
    counts = np.unique(addresses(grid, codewords=8, hashes=hashes), axis=0, return_counts=True)[1]
    rate = (counts * (counts - 1)).sum() / (len(grid) * (len(grid) - 1))
    assert rate == pytest.approx(8.0**-hashes, rel=0.03)


def test_with_a_codebook_for_each_hash_no_two_hashes_share_a_codeword():
    grid = np.indices((30, 30)).reshape(2, -1).T
    own = addresses(grid, codewords=8, hashes=3, codebook="per_hash")
    assert [set(column) for column in own.T] == [set(range(n, n + 8)) for n in (0, 8, 16)]
    assert (own % 8 == addresses(grid, codewords=8, hashes=3)).all()


def test_key_fields_keep_the_pairs_that_hold_one_of_them():
    def sets(order=2, **options):
        return field_sets(FIELDS, order, HCNetOptions(**options))

    assert len(sets(key_fields=4)) == 146 and all(max(pair) >= 35 for pair in sets(key_fields=4))
    assert sets(key_fields=4) == sets(key_fields=("f35", "f38", "f37", "f36"))
    assert sets(key_fields=39) == sets(key_fields="all") and len(sets(key_fields="all")) == 741
    assert len(sets(3, key_fields="all")) == 9139
    assert all(64 < len(sets(order)) <= 128 for order in (2, 3, 4))
    with pytest.raises(UsageError, match="82,251 crosses of order 4"):
        sets(4, key_fields="all")
    with pytest.raises(UsageError, match='"f99" is not one of'):
        sets(key_fields=("f99",))


@pytest.mark.parametrize("order", [2, 3, 4])
def test_neutral_attention_is_linear_restoring_and_counts_each_cross_once_a_field(order):
    model = untrained("memonet", hcnet={"orders": [order], "restore": "attentive"})
    embedder, inputs = model.architecture.embedder, model.inputs(model.samples())
    hcnet, fields = embedder.hcnet, embedder.fields(embedder(inputs)[0])
    memory = hcnet.memories[0]
    attentive = hcnet(fields, inputs.embedded)
    memory.attentive.register_forward_hook(lambda _, __, out: torch.ones_like(out))
    neutral, memory.attentive = hcnet(fields, inputs.embedded), None
    assert_close(neutral, hcnet(fields, inputs.embedded))
    assert not torch.allclose(neutral, attentive)

    memory.shrink_out.register_forward_hook(lambda _, __, out: torch.ones_like(out))
    codewords = inputs.embedded[f"main.codebook{order}"].reshape(len(neutral), -1, 2 * 8)
    assert_close(hcnet(fields, inputs.embedded).sum(1), order * hcnet.restore(codewords).sum(1))


def test_only_addressed_codewords_are_trained(tmp_path):
    samples = make_samples(make_spec().layout, 10)
    model = train_on(samples, ModelConfig(name="memonet", size="tiny"), tmp_path)
    addressed = model.architecture.lookups["main.codebook2"].keys(model.inputs(samples).values)
    trained, _ = model.tables.vectors("main.codebook2", "", 8)
    assert len(trained) > 100 and set(trained) <= set(addressed.ravel())


@pytest.mark.parametrize("name", sorted(ARCHITECTURES.keys() - {"mtgr"}))
def test_hcnet_plugs_into_any_flat_model(name):
    model = untrained(name, hcnet={"key_fields": 1})
    inputs = model.inputs(model.samples())
    before = model.architecture(inputs)
    for key in inputs.embedded:
        if "codebook" in key:
            inputs.embedded[key].neg_()
    assert not torch.allclose(model.architecture(inputs), before)
