"""The invariants of target attention, SIM, MoE, UserTower and Multi-Embedding. In float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rankline.features.arrays import owners
from rankline.features.ids import MISSING, combine
from rankline.models.architectures.catalog import ARCHITECTURES, architecture_class
from rankline.models.architectures.layers import SplitLinear
from tests.models.untrained import untrained

EXPERTS = [n for n in ARCHITECTURES if getattr(architecture_class(n), "is_expert", False)]


def read_tokens(model, samples):
    """[C, T] whether each candidate's logits have a gradient for each history token."""
    inputs = model.inputs(samples)
    history = inputs.embedded["main.history"] = inputs.embedded["main.history"].clone()
    history.requires_grad_()
    logits = model.architecture(inputs).sum(1)
    grads = [torch.autograd.grad(logit, history, retain_graph=True)[0] for logit in logits]
    return (torch.stack(grads).abs().sum((2, 3)) > 0).numpy()


@pytest.mark.parametrize("sequence", ["attention", "mean"])
def test_a_candidate_reads_exactly_its_users_earlier_actions(sequence):
    model = untrained("dnn", sequence=sequence)
    samples = model.samples(4)
    same_user = owners(samples.candidate_offsets)[:, None] == owners(samples.history_offsets)
    expected = same_user & (samples.history_time < samples.time[:, None])
    np.testing.assert_array_equal(read_tokens(model, samples), expected)


def test_a_search_that_keeps_everything_equals_whole_sequence_attention():
    sim, whole = untrained("dnn", sequence="sim", search={"keep": 6}), untrained("dnn")
    sim.architecture.load_state_dict(whole.architecture.state_dict(), strict=False)
    short, longer = sim.samples(long=(0, 6)), sim.samples(long=(20, 20))
    assert_close(sim.logits(short), whole.logits(short))
    assert not torch.allclose(sim.logits(longer), whole.logits(longer))


def test_a_soft_search_keeps_the_best_scores_even_if_all_are_negative():
    model = untrained("dnn", sequence="sim", search={"keep": 3})
    samples = model.samples(6, candidates=(2, 2), long=(3, 9), realtime=(0, 0))
    inputs, summary = model.inputs(samples), model.architecture.embedder.sequence
    asking = inputs.embedded["main.candidate"][:, summary.asking].flatten(1)
    keys = summary.likeness.key(inputs.embedded["main.history"].flatten(1))
    scores = (summary.likeness.query(asking) @ keys.T).detach().numpy()
    scores[owners(samples.candidate_offsets)[:, None] != owners(samples.history_offsets)] = -np.inf
    third_best = np.sort(scores)[:, [-3]]
    assert (third_best < 0).any()
    np.testing.assert_array_equal(read_tokens(model, samples), scores >= third_best)


def test_a_soft_search_breaks_ties_for_the_latest_action_whatever_the_padding():
    model = untrained("dnn", sequence="sim", search={"keep": 3})
    model.architecture.embedder.sequence.likeness.query.weight.data.zero_()
    samples = model.samples(6, candidates=(2, 2), long=(1, 40), realtime=(0, 0))
    ends = samples.history_offsets[1:][owners(samples.candidate_offsets), None]
    own = owners(samples.candidate_offsets)[:, None] == owners(samples.history_offsets)
    latest = own & (np.arange(len(samples.history)) >= ends - 3)
    np.testing.assert_array_equal(read_tokens(model, samples), latest)


def test_a_soft_search_learns_from_its_own_loss():
    model = untrained("dnn", sequence="sim", search={"keep": 2})
    output = model.architecture.train()(model.inputs(model.samples()))
    output.auxiliary_logits.sum().backward()
    likeness = model.architecture.embedder.sequence.likeness
    assert all(parameter.grad.abs().sum() > 0 for parameter in likeness.parameters())


def test_a_hard_search_keeps_the_latest_actions_in_the_candidates_category():
    model = untrained("dnn", sequence="sim", search={"kind": "hard", "keep": 2})
    samples = model.samples(1, candidates=(6, 6), long=(30, 30), realtime=(0, 0))
    samples.candidate.categorical[0, 1] = samples.history[0, 1] = MISSING
    for category, read in zip(
        samples.candidate.categorical[:, 1], read_tokens(model, samples), strict=True
    ):
        alike = np.flatnonzero((samples.history[:, 1] == category) & (category != MISSING))
        assert np.flatnonzero(read).tolist() == alike[-2:].tolist()


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize(
    "options",
    [{"name": "mtgr"}, {"name": "user_tower"}, {"name": "dnn", "sequence": "sim"}],
    ids=str,
)
def test_history_is_never_copied_for_each_candidate(options):
    model = untrained(**options)
    inputs = model.inputs(model.samples(1, candidates=(400, 400), long=(300, 300)))
    with LargestTensor() as largest:
        model.architecture(inputs).sum().backward()
    assert 400 * 300 <= largest.size < 400 * 300 * 8


def test_the_gates_of_a_moe_sum_to_one():
    model = untrained("moe")
    rows, _ = model.architecture.embedder(model.inputs(model.samples()))
    gates = model.architecture.interaction.mixture.gates(*rows.sides())
    assert gates.shape[1:] == (2, 4) and gates.std() > 0
    assert_close(gates.sum(-1), torch.ones_like(gates[..., 0]))


def renamed(state, *replacements):
    for old, new in replacements:
        state = {key.replace(old, new): value for key, value in state.items()}
    return state


def test_a_moe_of_one_expert_is_the_dnn():
    moe, dnn = untrained("moe", experts=1, tower=None), untrained("dnn")
    state = renamed(
        dnn.architecture.state_dict(), ("interaction.mlp", "interaction.mixture.experts.0")
    )
    moe.architecture.load_state_dict(state, strict=False)
    assert_close(moe.logits(moe.samples()), dnn.logits(moe.samples()))


def test_the_user_tower_runs_once_for_each_state_of_the_history_and_sees_no_candidate():
    model = untrained("user_tower")
    samples = model.samples(3, candidates=(20, 20))

    def vectors(samples):
        inputs = model.inputs(samples)
        return model.architecture.user_vectors(model.architecture.embedder(inputs)[0], inputs)

    user, view = vectors(samples)
    states = list(zip(owners(samples.candidate_offsets), samples.visible, strict=True))
    assert len(user) == len(set(states)) == len(set(zip(states, view, strict=True)))
    assert len(user.unique(dim=0)) == len(user) < samples.candidates
    others = replace(samples.candidate, categorical=combine(samples.candidate.categorical, 1))
    assert torch.equal(vectors(replace(samples, candidate=others))[0], user)


@pytest.mark.parametrize("expert", EXPERTS)
def test_multi_embedding_with_one_set_is_its_expert(expert):
    options = {"sets": 1, "projection": None, "tower": None, "expert": expert}
    shared = {"width": 8, "numeric": "auto", "bottom_rows": 2, "bottom_relu": False}
    multi, base = untrained("multi_embedding", **options, **shared), untrained(expert, **shared)
    state = renamed(
        base.architecture.state_dict(), ("embedder", "sets.0"), ("interaction", "experts.0")
    )
    multi.architecture.load_state_dict(state)
    inputs = base.inputs(base.samples())
    moved = replace(inputs, embedded=renamed(inputs.embedded, ("main", "set1")))
    assert_close(multi.architecture(moved), base.architecture(inputs))


def test_sets_share_no_table_and_no_parameter():
    multi = untrained("multi_embedding", sets=3, expert="dnn").architecture
    assert len({(each.place, each.table) for each in multi.lookups.values()}) == 3 * 3
    listed = [id(parameter) for _, parameter in multi.named_parameters(remove_duplicate=False)]
    assert len(listed) == len(set(listed))


def test_the_mean_of_linear_experts_would_be_one_wide_model():
    model = untrained("multi_embedding", sets=3, expert="dnn")
    multi, inputs = model.architecture, model.inputs(model.samples())
    sides = [embedder(inputs)[0].sides() for embedder in multi.sets]
    layers = [expert.mlp.first for expert in multi.experts]
    wide = SplitLinear(*(3 * side for side in multi.sets[0].shape.sides), 64).double()
    wide.user_OW.data = torch.cat([layer.user_OW for layer in layers], 1) / 3
    wide.candidate_OW.data = torch.cat([layer.candidate_OW for layer in layers], 1) / 3
    wide.bias_O.data = sum(layer.bias_O for layer in layers) / 3
    user, candidate, _ = zip(*sides, strict=True)
    mean = sum(layer(*side) for layer, side in zip(layers, sides, strict=True)) / 3
    assert_close(wide(torch.cat(user, 1), torch.cat(candidate, 1), inputs.sample), mean)


def test_heterogeneous_experts_read_the_sets_that_they_name():
    experts = [{"name": "gwpfm"}, {"name": "moe", "experts": 2}, {"name": "ipnn", "set": 2}]
    model = untrained("multi_embedding", experts=experts)
    seen = []
    for expert in model.architecture.experts:
        expert.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    assert model.logits(model.samples()).shape[1] == 2
    assert seen[0] is seen[1] and not torch.allclose(seen[0].whole(), seen[2].whole())
    assert model.architecture.gates is not None
