"""The invariants of the flat models' interactions, against plain loops. In float64."""

from itertools import combinations

import pytest
import torch
from torch import nn
from torch.nn.functional import layer_norm
from torch.testing import assert_close

from rankline.models.architectures import dcn_v2, final_mlp, masknet, wukong
from rankline.models.architectures.deepfm import factorisation_machine
from rankline.models.architectures.dlrm import DLRMOptions, DotInteraction
from rankline.models.architectures.fibinet import Bilinear
from rankline.models.architectures.gwpfm import PartAwarePairs
from rankline.models.architectures.layers import SplitLinear
from rankline.models.architectures.pairs import PairDots, weighted_products
from rankline.models.architectures.rows import Row, Rows, Shape
from rankline.models.architectures.xdeepfm import CIN
from tests.models.untrained import shaken, untrained

SHAPE = Shape((Row("u", "user"),) * 3, (Row("i", "item"),) * 2, width=4, tasks=1)
PAIRS = list(combinations(range(5), 2))


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return Rows(randn(2, 3, 4), randn(6, 2, 4), torch.tensor([0, 0, 0, 0, 1, 1]))


def zero(*modules):
    for module in modules:
        for parameter in module.parameters():
            nn.init.zeros_(parameter)


def pair_sum(x):
    return sum((x[:, i] * x[:, j]).sum(-1) for i, j in PAIRS)


def test_a_split_linear_equals_one_on_the_joined_row(rows):
    layer = shaken(SplitLinear(*SHAPE.sides, 7))
    weight = torch.cat([layer.user_OW, layer.candidate_OW], 1)
    assert_close(layer(*rows.sides()), rows.whole().flatten(1) @ weight.T + layer.bias_O)


def test_the_dot_products_of_dlrm_and_ipnn_equal_a_double_loop(rows):
    user, rest = PairDots(SHAPE)(rows)
    x = rows.whole()
    loop = [(x[:, i] * x[:, j]).sum(1) for i in range(5) for j in range(i)]
    assert_close(torch.cat([user[rows.sample_C], rest], 1), torch.stack(loop, 1))


def test_dlrm_small_has_the_criteo_kaggle_shape():
    shape = Shape((), (Row("c", "context"),) * 26, 16, 1).extended("bottom", 1)
    assert DotInteraction(shape, DLRMOptions()).top.first.candidate_OW.shape == (512, 367)
    bottom = untrained("dlrm", size="small").architecture.embedder.bottom
    widths = [layer.out_features for layer in bottom.rest if isinstance(layer, nn.Linear)]
    assert [len(bottom.first.bias_O), *widths] == [512, 256, 64, 16]


def test_rotating_all_rows_leaves_dlrms_dot_products_unchanged(rows):
    turn = torch.linalg.qr(randn(4, 4)).Q
    turned = Rows(rows.user_SFD @ turn, rows.candidate_CFD @ turn, rows.sample_C)
    assert_close(PairDots(SHAPE)(turned), PairDots(SHAPE)(rows))


def test_an_empty_bag_is_zero_and_a_bags_order_does_not_matter():
    model = untrained("dlrm")
    samples = model.samples()
    bags, before = samples.candidate.tags[0], model.logits(samples)
    empty = bags.offsets[1:] == bags.offsets[:-1]
    assert empty.any() and not model.inputs(samples).embedded["main.candidate"][empty, -1].any()
    for start, end in zip(bags.offsets, bags.offsets[1:], strict=False):
        bags.values[start:end] = bags.values[start:end][::-1].copy()
    assert_close(model.logits(samples), before)


def test_wukongs_machine_is_the_projected_plain_form_and_quadratic(rows):
    options, x = wukong.WukongOptions(width=4, rank=5), rows.whole()
    layer = shaken(wukong.WukongLayer(5, options))
    block = layer.factorise
    assert_close(block.machine(x), x @ x.mT @ block.projection_NK)
    assert_close(block.machine(3 * x), 9 * block.machine(x))
    assert_close(
        layer.compress(3 * x + x.flip(0)), 3 * layer.compress(x) + layer.compress(x.flip(0))
    )
    block.projection_NK.data = torch.eye(5).double()
    assert_close(block.machine(x), x @ x.mT)


def test_wukongs_per_example_projection_depends_on_that_example_alone(rows):
    options, x = wukong.WukongOptions(width=4, rank=3, projection="per_example"), rows.whole()
    block = shaken(wukong.FactorisationBlock(5, options))
    projections = block.projection_NK + block.per_example(x) / 5**0.5
    assert not torch.allclose(projections[0], projections[1])
    assert_close(block.machine(x), x @ x.mT @ projections)
    assert_close(block.machine(x[2:3]), block.machine(x)[2:3])
    zero(block.per_example)
    assert_close(block.machine(x), x @ x.mT @ block.projection_NK)


@pytest.mark.parametrize("inputs", [1, 5, 40])
def test_a_wukong_layer_puts_out_the_same_rows_for_any_input(inputs):
    options = wukong.WukongOptions(width=4, fm_rows=2, linear_rows=3)
    assert wukong.WukongLayer(inputs, options)(torch.randn(6, inputs, 4)).shape == (6, 5, 4)


def test_a_wukong_layer_with_both_branches_zeroed_is_layer_norm(rows):
    layer = wukong.WukongLayer(5, wukong.WukongOptions(width=4, fm_rows=2, linear_rows=3)).double()
    zero(layer.factorise, layer.compress)
    assert_close(layer(rows.whole()), layer_norm(rows.whole(), (4,)))


def test_a_wide_field_gives_several_rows_and_a_narrow_one_joins_the_bottom_mlp():
    plain = untrained("wukong").architecture.embedder
    sized = untrained("wukong", widths={"item_id": 24, "page": 2}).architecture.embedder
    names = [{row.name for row in each.shape.rows} for each in (plain, sized)]
    assert names[1] - names[0] == {"item_id 2", "item_id 3"} and names[0] - names[1] == {"page"}
    assert sized.bottom.first.candidate_OW.shape[1] == plain.bottom.first.candidate_OW.shape[1] + 2


def test_wide_and_deep_without_its_linear_part_is_the_dnn():
    wide, deep = untrained("wide_deep"), untrained("dnn")
    wide.architecture.load_state_dict(deep.architecture.state_dict(), strict=False)
    inputs, expected = wide.inputs(wide.samples()), deep.logits(deep.samples())
    assert not torch.allclose(wide.architecture(inputs), expected)
    zero(wide.architecture.first_order)
    for name in wide.architecture.first_order.lookups:
        inputs.embedded[name].zero_()
    assert_close(wide.architecture(inputs), expected)


def test_deepfms_middle_term_is_the_sum_over_pairs(rows):
    assert_close(factorisation_machine(rows)[:, 0], pair_sum(rows.whole()))


def test_nfwfm_with_ones_above_the_diagonal_is_a_factorisation_machine(rows):
    x = rows.whole()
    assert_close(weighted_products(x, torch.ones(5, 5).double().triu(1)).sum(1), pair_sum(x))


def test_gwpfm_with_one_part_is_fm_and_with_a_group_a_field_fwfm(rows):
    x = rows.whole()
    fm = PartAwarePairs([0] * 5, [0, 0, 1, 1, 2], 1).double()
    assert_close(fm(x[:, :, None]).sum(1), pair_sum(x))
    fwfm = shaken(PartAwarePairs([0] * 5, range(5), 1))
    r = (fwfm.weight_GG + fwfm.weight_GG.T) / 2
    assert_close(fwfm(x[:, :, None]), sum(r[i, j] * x[:, i] * x[:, j] for i, j in PAIRS))


def test_gwpfm_with_a_part_for_each_field_is_ffm():
    x, ffm = randn(6, 5, 5, 4), PartAwarePairs(range(5), [0] * 5, 5).double()
    assert_close(ffm(x), sum(x[:, i, j] * x[:, j, i] for i, j in PAIRS))


def test_cin_follows_its_formula_and_layer_k_has_degree_k_plus_one(rows):
    cin, x = CIN(5, (3, 2)).double(), rows.whole()
    expected = x
    for k, (layer, scaled) in enumerate(zip(cin(x), cin(2 * x), strict=True), 1):
        expected = torch.einsum("hij,cid,cjd->chd", cin.weights_HFJ[k - 1], x, expected)
        assert_close(layer.mT, expected)
        assert_close(scaled, 2 ** (k + 1) * layer)


@pytest.mark.parametrize(("rank", "scaled"), [(None, False), (3, False), (None, True)])
def test_a_cross_layer_follows_its_formula_and_at_zero_is_the_identity(rank, scaled):
    cross, x0, x = shaken(dcn_v2.Cross(5, 4, rank, scaled)), randn(6, 20), randn(6, 20)
    assert_close(cross(x0, x), x0 * (x @ cross.matrix().T + cross.bias_W) + x)
    zero(cross)
    assert torch.equal(cross(x0, x), x)


def test_the_orthogonality_penalty_is_off_by_default_and_zero_for_orthogonal_blocks():
    plain, held = untrained("dcn_v2"), untrained("dcn_v2", orthogonality=1e-5)
    assert isinstance(plain.architecture.train()(plain.inputs(plain.samples())), torch.Tensor)
    assert held.architecture.train()(held.inputs(held.samples())).penalty > 0
    cross = dcn_v2.Cross(5, 4, None, True).double()
    cross.up_WR.data = torch.linalg.qr(randn(5, 5, 4, 4)).Q.transpose(1, 2).reshape(20, 20)
    assert cross.orthogonality() < 1e-20


def test_a_zero_gate_logit_in_final_mlp_passes_the_fields_unchanged():
    gate = final_mlp.Gate(3, 4, 20)
    zero(gate.logits.rest)
    assert torch.equal(gate(torch.randn(6, 3)), torch.ones(6, 20))


def test_a_mask_of_ones_leaves_linear_norm_and_relu(rows):
    block = masknet.MaskBlock(SHAPE, 20, 7, masknet.MaskNetOptions()).double()
    nn.init.zeros_(block.mask.rest[-1].weight)
    x = randn(6, 20)
    assert_close(block(x, rows), layer_norm(x @ block.hidden[0].weight.T, (7,)).relu())


@pytest.mark.parametrize("sharing", ["shared", "field", "pair"])
def test_fibinet_with_identity_matrices_gives_plain_products(rows, sharing):
    bilinear, x = Bilinear(5, 4, sharing).double(), rows.whole()
    bilinear.weight.data[:] = torch.eye(4)
    assert_close(bilinear(x.transpose(0, 1)), torch.stack([x[:, i] * x[:, j] for i, j in PAIRS]))


@pytest.mark.parametrize(
    "options",
    [
        {"name": "dcn_v2", "structure": "stacked", "rank": 4},
        {"name": "masknet", "structure": "parallel"},
        {"name": "final_mlp", "gates": "learned"},
        {"name": "gwpfm", "groups": "field"},
        {"name": "fibinet", "bilinear": "field"},
    ],
    ids=lambda options: options["name"],
)
def test_the_other_form_of_a_model_scores_differently_and_keeps_samples_apart(options):
    model = untrained(**options)
    samples = model.samples()
    logits, first = model.logits(samples), model.logits(samples.take(torch.arange(1).numpy()))
    assert_close(logits[: len(first)], first)
    assert not torch.allclose(logits, untrained(options["name"]).logits(samples))
