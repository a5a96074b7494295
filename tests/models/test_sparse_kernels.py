"""Each form of the embedding kernels against the PyTorch reference."""

import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from torch.optim.adagrad import adagrad

from rankline.models.embeddings import kernels

HAS_GPU = torch.cuda.is_available()
# Triton reads this once, on import, so the interpreter gets a process of its own.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


@pytest.fixture(
    params=["interpreter"] if INTERPRETED else ["numba", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def form(request):
    """A module of kernels, and the device that it runs on."""
    if request.param == "numba":
        return kernels, "cpu"
    if request.param == "gpu" and not HAS_GPU:
        pytest.skip("needs a CUDA device")
    pytest.importorskip("triton")
    return import_module(
        "rankline.models.embeddings.triton_kernels"
    ), "cpu" if INTERPRETED else "cuda"


SHAPES = pytest.mark.parametrize(("count", "width"), [(0, 4), (1, 1), (300, 5), (70, 16), (9, 130)])


def rows_around_a_chunk(count, device):
    """Distinct rows, of which some are -1 and some lie before or after the chunk from 50."""
    torch.manual_seed(count)
    return (torch.randperm(400)[:count] - 10).clamp(min=-1).to(device)


@SHAPES
def test_reading_rows_matches_the_reference(form, count, width):
    module, device = form
    rows, chunk = rows_around_a_chunk(count, device), torch.randn(300, width, device=device)
    out, expected = torch.full((2, count, width), 7.0, device=device)
    module.read_rows(out, rows, chunk, 50)
    kernels.read_rows_reference(expected, rows, chunk, 50)
    assert torch.equal(out, expected)


@SHAPES
def test_the_fused_update_matches_the_reference(form, count, width):
    module, device = form
    rows = rows_around_a_chunk(count, device)
    state = torch.randn(300, width, device=device), torch.rand(300, device=device)
    expected = tuple(tensor.clone() for tensor in state)
    fresh = torch.rand(count, device=device) < 0.3
    step = (50, rows, fresh, *torch.randn(2, count, width, device=device), 0.1, 0.01)
    module.adagrad(*state, *step)
    kernels.adagrad_reference(*expected, *step)
    torch.testing.assert_close(state, expected)


@needs_triton
def test_both_hold_in_tritons_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", __file__, "-k", "matches"]
    environment, root = os.environ | {"TRITON_INTERPRET": "1"}, Path(__file__).parents[2]
    subprocess.run(command, env=environment, cwd=root, check=True, timeout=300)


@needs_triton
@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize("width", [1, 20])
def test_the_triton_kernels_compile_for_a_gpu(width, monkeypatch, tmp_path):
    """The interpreter accepts code that the compiler does not. Compiling needs no card."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from rankline.models.embeddings import triton_kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = triton_kernels._launch(1, width)[1]
    types = {"rows": "*i64", "fresh": "*u1", "rate": "fp32", "caution": "fp32"}
    types |= dict.fromkeys(("first", "size", "count"), "i32")
    types |= dict.fromkeys(constants, "constexpr")
    for kernel in (triton_kernels._read_rows, triton_kernels._adagrad):
        signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
        source = ASTSource(kernel, signature, constants)
        assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


def test_the_reference_is_adagrad_at_width_one():
    chunk, squares = torch.randn(6, 1), torch.zeros(6)
    parameter = torch.nn.Parameter(chunk.clone())
    options = {"lr": 0.1, "weight_decay": 0, "lr_decay": 0, "eps": 0, "maximize": False}
    sums, steps = [torch.full((6, 1), 0.5)], [torch.tensor(0.0)]
    for gradients in torch.randn(3, 6, 1):
        rows, fresh = torch.arange(6), torch.zeros(6, dtype=torch.bool)
        kernels.adagrad_reference(
            chunk, squares, 0, rows, fresh, chunk.clone(), gradients, 0.1, 0.5
        )
        adagrad([parameter.data], [gradients], sums, steps, **options)
    torch.testing.assert_close(chunk, parameter.data)


def test_adding_rows_sums_repeats():
    rows, parts = torch.randint(5, (40,)), torch.randn(40, 3)
    total = torch.ones(6, 3)
    kernels.add_rows(total, rows, parts)
    torch.testing.assert_close(total, torch.ones(6, 3).index_add(0, rows, parts))
