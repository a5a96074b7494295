"""MTGR's invariants, in float64 with random weights and several layers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import layer_norm, silu
from torch.testing import assert_close

from rankline.features.arrays import owners
from rankline.features.ids import combine
from rankline.models.architectures.mtgr import GroupLayerNorm
from rankline.models.architectures.mtgr_tokens import arrange
from rankline.models.attention import request
from rankline.models.attention.blocks import round_length
from rankline.models.config import ModelConfig
from tests.models.synthetic import CUT, make_samples, make_spec, train_on
from tests.models.untrained import as_request, untrained

EXACT = {"rtol": 0, "atol": 1e-10}
VARIANTS = [{}, {"mask": "causal"}, {"realtime": False}, {"group_norm": False}]
# Two profile tokens, two long, two real-time and three candidates: the paper's figure, in which
# real-time actions and candidates are listed newest first.
PAPER_MASK = """
    1 1 1 1 0 0 0 0 0
    1 1 1 1 0 0 0 0 0
    1 1 1 1 0 0 0 0 0
    1 1 1 1 0 0 0 0 0
    1 1 1 1 1 1 0 0 0
    1 1 1 1 0 1 0 0 0
    1 1 1 1 1 1 1 0 0
    1 1 1 1 0 1 0 1 0
    1 1 1 1 0 0 0 0 1
"""


def mask_of(action_times, candidate_times, causal=False):
    model = untrained("mtgr", make_spec(user={"categorical": ["age", "ctr"]}))
    assert model.architecture.profile.count == 2
    samples = replace(
        model.samples(1, candidates=(3, 3), long=(2, 2), realtime=(2, 2)),
        history_time=CUT + np.array([-2, -1, *action_times]),
        time=CUT + np.array(candidate_times),
        visible=2 + np.searchsorted(action_times, candidate_times),
    )
    return arrange(model.inputs(samples), 2, None, causal, True).everyone.mask().int()


def test_the_mask_equals_the_papers_worked_example():
    newest_first = [0, 1, 2, 3, 5, 4, 8, 7, 6]
    mask = mask_of([20, 40], [10, 30, 50])[newest_first][:, newest_first]
    assert mask.flatten().tolist() == [int(cell) for cell in PAPER_MASK.split()]


def test_tokens_of_one_millisecond_do_not_read_each_other():
    mask = mask_of([20, 20], [20, 20, 21])
    assert mask[4:, 4:6].tolist() == [[1, 0], [0, 1], [0, 0], [0, 0], [1, 1]]


def test_the_causal_mask_is_triangular_and_still_hides_later_actions():
    causal, dynamic = (mask_of([20, 40], [10, 30, 50], flag) for flag in (True, False))
    assert torch.equal(causal, dynamic.tril())


def test_the_stack_equals_the_papers_formulas():
    model = untrained("mtgr", layers=3)
    mtgr, inputs = model.architecture, model.inputs(model.samples())
    plan = arrange(inputs, mtgr.profile.count, None, False, True)
    x = mtgr._tokens(inputs, plan)
    mask, group = plan.everyone.mask(), torch.repeat_interleave(torch.tensor(plan.groups))

    def normed(norm, x):
        return layer_norm(x, (32,), eps=1e-6) * norm.scale_GD[group] + norm.shift_GD[group]

    for block in mtgr.blocks:
        n = normed(block.before, x)
        q, k, v = (
            f(n).view(-1, 2, 16).transpose(0, 1) for f in (block.query, block.key, block.value)
        )
        weights = mask * silu(q @ k.mT / 4) / mask.sum(1, keepdim=True)
        mixed = (weights @ v).transpose(0, 1).flatten(1)
        x = x + normed(block.after, mixed * silu(block.gate(n))) @ block.out_DD.T
    expected = mtgr.heads(mtgr.norm(x[group == 3]))
    parameters = list(mtgr.parameters())
    logits = mtgr(inputs)
    assert_close(logits, expected, **EXACT)
    assert_close(*(torch.autograd.grad(y.square().sum(), parameters) for y in (logits, expected)))


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_a_logit_is_the_same_alone_reordered_and_without_later_actions(options):
    model = untrained("mtgr", layers=3, **options)
    samples = model.samples(3, candidates=(4, 6), realtime=(3, 6))
    together = model.logits(samples)
    for row in range(samples.candidates):
        assert_close(model.logits(as_request(samples, [row])), together[[row]], **EXACT)
    assert_close(model.logits(as_request(samples, [3, 0, 2])), together[[3, 0, 2]], **EXACT)


def test_an_action_changes_exactly_the_candidates_that_come_after_it():
    model = untrained("mtgr", layers=3)
    samples = model.samples(1, candidates=(12, 12), long=(2, 2), realtime=(6, 6))
    before = model.logits(samples)
    for token, time in enumerate(samples.history_time):
        history = samples.history.copy()
        history[token] = combine(history[token], 1)
        change = (model.logits(replace(samples, history=history)) - before).abs().amax(1).detach()
        assert (change > 1e-10).tolist() == (time < samples.time).tolist()


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("spec", [make_spec(), make_spec(user=[])], ids=["profile", "no profile"])
@pytest.mark.parametrize("long", [0, 5])
def test_a_context_extended_request_by_request_gives_the_same_logits(options, spec, long):
    model = untrained("mtgr", spec, layers=3, **options)
    samples = model.samples(1, candidates=(10, 10), long=(long, long), realtime=(6, 6))
    together, context = model.logits(samples), None
    for row in range(samples.candidates):
        batch = model.encoder.encode(as_request(samples, [row]))
        inputs = model.inputs(batch.after(context.tokens) if context else batch)
        logits, context = model.architecture.extend(inputs, context)
        assert_close(logits, together[[row]], **EXACT)
        assert context.tokens == samples.visible[row]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_a_long_request_to_a_frozen_model_gives_the_logits_of_training(options, monkeypatch):
    monkeypatch.setattr(request, "BLOCK_SCORES", 1000)
    model = untrained("mtgr", layers=3, **options)
    inputs = model.inputs(model.samples(1, candidates=(301, 301), long=(270, 270), realtime=(9, 9)))
    trained = model.architecture(inputs)
    model.architecture.freeze(torch.float64)
    assert_close(model.architecture(inputs), trained, **EXACT)
    assert_close(model.architecture.extend(inputs, None)[0], trained, **EXACT)


def test_a_contexts_size_does_not_grow_with_the_candidates():
    model = untrained("mtgr")
    samples = model.samples(1, candidates=(50, 50), long=(7, 7), realtime=(0, 0))
    _, context = model.architecture.extend(model.inputs(samples), None)
    assert context.nbytes == 2 * 2 * round_length(model.architecture.profile.count + 7) * 32 * 8


def test_group_norm_with_equal_groups_is_layer_norm():
    norm, x = GroupLayerNorm(8, grouped=True), torch.randn(10, 8)
    scale, shift = torch.randn(2, 8)
    norm.load_state_dict({"scale_GD": scale.expand(4, 8), "shift_GD": shift.expand(4, 8)})
    assert_close(norm(x, [1, 4, 0, 5]), layer_norm(x, (8,), scale, shift, eps=1e-6))


def test_a_block_with_a_zero_output_layer_is_the_identity():
    block = untrained("mtgr").architecture.blocks[0]
    torch.nn.init.zeros_(block.out_DD)
    x = torch.randn(6, 32, dtype=torch.float64)
    assert torch.equal(block(x, [1, 2, 1, 2], lambda q, k, v: v), x)


@pytest.mark.parametrize("cross_features", [True, False])
def test_without_cross_features_the_counters_are_not_read(cross_features):
    model = untrained("mtgr", cross_features=cross_features)
    samples = model.samples()
    is_cross = [feature.origin == "cross" for feature in model.encoder.layout.candidate.numeric]
    numeric = samples.candidate.numeric + 3 * np.array(is_cross)
    other = replace(samples, candidate=replace(samples.candidate, numeric=numeric.astype("f")))
    assert torch.equal(model.logits(other), model.logits(samples)) != cross_features


def test_learns_from_attention_alone_whether_the_item_is_in_the_history(tmp_path):
    spec = make_spec(user={}, item={}, context=[], cross=[], item_stats=[])

    def repeats(users, seed):
        samples = make_samples(spec.layout, users, seed, candidates=(8, 8), long=(4, 12), ids=20)
        starts, places = samples.history_offsets[owners(samples.candidate_offsets)], np.arange(16)
        items = samples.history[:, 0].take(starts[:, None] + places, mode="clip")
        seen = (items == samples.candidate.categorical) & (places < samples.visible[:, None])
        samples.labels[:] = seen.any(axis=1, keepdims=True)
        return samples

    model = train_on(repeats(3000, 0), ModelConfig(size="tiny"), tmp_path, spec=spec)
    fresh = repeats(100, 1)
    assert ((model.score(fresh) > 0.5) == fresh.labels).mean() > 0.9 > 1 - fresh.labels.mean()
