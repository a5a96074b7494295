"""The attention kernels against their plain references."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from rankline.features.arrays import offsets_of, owners
from rankline.models.attention import blocks, grouped
from rankline.models.attention.grouped import GroupedKernel
from rankline.models.attention.pointwise import PointwiseAttention, best_kernel
from rankline.models.attention.prefixes import Prefixes
from rankline.models.attention.reference import reference_attention
from rankline.models.attention.target import TargetAttention

CPU = torch.device("cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


def random_prefixes(seed, samples, longest, own=True):
    """Shuffled rows, with samples that have no keys, no queries, or keys that nobody reads."""
    random = np.random.default_rng(seed)
    keys, queries = (random.integers(0, longest + 1, samples) for _ in range(2))
    keys[random.random(samples) < 0.15] = 0
    queries[random.random(samples) < 0.15] = 0
    key_sample, query_sample = owners(offsets_of(keys)), owners(offsets_of(queries))
    position = np.arange(len(key_sample)) - offsets_of(keys)[key_sample]
    order, query_sample = random.permutation(len(key_sample)), random.permutation(query_sample)
    visible = random.integers(keys[query_sample] // 2, keys[query_sample] + 1)
    count = len(query_sample) // 2 if own else 0
    return Prefixes(
        samples,
        query_sample,
        visible,
        np.concatenate([key_sample[order], query_sample[len(query_sample) - count :]]),
        np.concatenate([position[order], np.full(count, -1)]),
        count,
    )


def assert_matches(attend, reference, prefixes, width, dtype, tolerance, device=CPU):
    """Compares the output and all three gradients with the reference's in float64."""
    torch.manual_seed(0)
    rows = (len(prefixes.visible), len(prefixes.key_sample), len(prefixes.key_sample))
    given = [(torch.randn(count, 2, width) * width**-0.25).to(device, dtype) for count in rows]
    upstream = torch.randn_like(given[0])
    results = []
    for function, kind in ((attend, dtype), (reference, torch.float64)):
        leaves = [each.detach().to(kind).requires_grad_() for each in given]
        out = function(*leaves)
        total = (out * upstream).sum() + 0 * sum(leaf.sum() for leaf in leaves)
        results.append([each.double() for each in (out, *torch.autograd.grad(total, leaves))])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def check_kernel(kernel, prefixes, width, dtype, tolerance, device=CPU):
    def reference(q, k, v):
        return reference_attention(q, k, v, prefixes)

    attend = PointwiseAttention(prefixes, kernel, device)
    assert_matches(attend, reference, prefixes, width, dtype, tolerance, device)


@pytest.mark.parametrize(("samples", "longest"), [(1, 0), (1, 3), (3, 1), (60, 6), (7, 90)])
def test_grouped_products_equal_the_reference(samples, longest):
    for seed in range(5):
        prefixes = random_prefixes(seed, samples, longest)
        check_kernel(GroupedKernel(prefixes, 2, CPU), prefixes, 4, torch.float64, 1e-10)


@pytest.mark.parametrize("visible", [[9, 9, 9], [0, 4, 9, 9, 7], [8] * 8])
def test_the_short_cut_for_one_sample_equals_the_reference(visible):
    zeros = np.zeros(16, np.int64)
    prefixes = Prefixes(
        1, zeros[: len(visible)], np.array(visible), zeros, np.arange(-2, 14), own=2
    )
    assert isinstance(blocks.plan_blocks(prefixes, CPU), blocks.OneBlock)
    check_kernel(GroupedKernel(prefixes, 2, CPU), prefixes, 4, torch.float64, 1e-10)


def test_grouped_products_hold_in_bf16():
    prefixes = random_prefixes(0, 10, 40)
    check_kernel(GroupedKernel(prefixes, 2, CPU), prefixes, 16, torch.bfloat16, 0.05)


def test_long_samples_are_done_in_pieces_and_recomputed(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SCORES", 1000)
    monkeypatch.setattr(grouped, "BLOCK_SCORES", 1000)
    monkeypatch.setattr(grouped, "KEPT_SCORES", 0)
    prefixes = random_prefixes(1, 3, 700)
    assert prefixes.query_counts.max() > 256
    check_kernel(GroupedKernel(prefixes, 2, CPU), prefixes, 2, torch.float64, 1e-10)


def test_one_long_sample_does_not_pad_the_short_ones():
    lengths = np.array([2000] + [5] * 500)
    sample = owners(offsets_of(lengths))
    position = np.arange(len(sample)) - offsets_of(lengths)[sample]
    plan = blocks.Blocks(Prefixes(501, sample, lengths[sample], sample, position), CPU)
    assert sum(b.samples * b.queries * b.keys for b in plan.blocks) < 1.1 * (lengths**2).sum()


@pytest.mark.parametrize(("samples", "longest"), [(1, 0), (40, 5), (6, 70)])
def test_target_attention_equals_a_masked_softmax(samples, longest):
    for seed in range(3):
        prefixes = random_prefixes(seed, samples, longest, own=False)
        mask, attention = prefixes.mask(), TargetAttention(prefixes, CPU)

        def softmax(q, k, v, mask=mask):
            weights = (torch.einsum("mhe,nhe->hmn", q, k) / 2).exp() * mask
            weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-100)
            return torch.einsum("hmn,nhe->mhe", weights, v)

        assert_matches(attention.softmax, softmax, prefixes, 4, torch.float64, 1e-10)
        values = torch.randn(mask.shape[1], 1, 3, dtype=torch.float64)
        means = mask.double() @ values[:, 0] / mask.sum(1, keepdim=True).clamp(min=1)
        torch.testing.assert_close(attention.mean(values)[:, 0], means)


def check_fused_kernel_on_the_cpu():
    from rankline.models.attention.fused import FusedKernel

    # Several tiles a sample, a head width that is no power of two, and a batch with no keys.
    for seed, samples, longest, width in ((0, 3, 150, 24), (1, 8, 5, 8), (2, 2, 0, 16)):
        prefixes = random_prefixes(seed, samples, longest)
        check_kernel(FusedKernel(prefixes, CPU), prefixes, width, torch.float32, 1e-5)
    prefixes = random_prefixes(3, 2, 40)
    check_kernel(FusedKernel(prefixes, CPU), prefixes, 256, torch.float16, 1e-2)


@needs_triton
def test_the_fused_kernel_equals_the_reference_in_tritons_interpreter():
    # In a process of its own, because Triton reads the variable when it is imported.
    code = f"import {__name__} as tests; tests.check_fused_kernel_on_the_cpu()"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, check=True, timeout=300)


@needs_triton
@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize("width", [256, pytest.param(64, marks=pytest.mark.slow)])
def test_the_fused_kernel_compiles_for_a_gpu_within_its_shared_memory(width, monkeypatch, tmp_path):
    """The interpreter accepts code that the compiler does not. Compiling needs no card."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from rankline.models.attention import fused

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    settings = fused._settings(torch.empty(1, 2, width, dtype=torch.bfloat16))
    options = {name: settings.pop(name) for name in ("num_warps", "num_stages")}
    for kernel, constants in (
        (fused._by_query, settings | {"BACKWARD": False}),
        (fused._by_query, settings | {"BACKWARD": True}),
        (fused._by_key, settings),
    ):
        pointers = [name for name in kernel.arg_names if name not in constants]
        signature = {
            name: "*bf16" if name[0].isupper() else "*i64" if name.endswith("rows") else "*i32"
            for name in pointers
        } | dict.fromkeys(constants, "constexpr")
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}
        source = ASTSource(kernel, signature, constants, aligned)
        built = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
        assert built.asm["cubin"] and built.metadata.shared < 99 * 1024


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("width", [16, 24, 64, 256])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_the_gpu_kernel_equals_the_reference(width, dtype, tolerance):
    device = torch.device("cuda")
    for seed, samples, longest in ((0, 6, 400), (1, 200, 6), (2, 2, 0)):
        prefixes = random_prefixes(seed, samples, longest)
        check_kernel(best_kernel(prefixes, 2, device), prefixes, width, dtype, tolerance, device)
