"""What can be known about a run on a GPU without one."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rankline.models import padding
from tests.models.test_contract import MODELS
from tests.models.untrained import untrained


class OneDevice(TorchDispatchMode):
    """The meta device lets some operations mix its tensors with the host's, and CUDA does not."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if func not in (torch.ops.aten.index.Tensor, torch.ops.aten._index_put_impl_.default):
            assert len({each.device for each in tensors if each.ndim}) <= 1, func
        return func(*args, **(kwargs or {}))


class CudaAutocast(TorchFunctionMode):
    """CUDA's autocast gives these in fp32, where the CPU's leaves them in bf16."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        widened = func.__name__ in ("sum", "cumsum", "softmax", "layer_norm", "square", "pow")
        if widened and torch.is_autocast_enabled("cpu") and args[0].dtype == torch.bfloat16:
            args = (args[0].float(), *args[1:])
        return func(*args, **(kwargs or {}))


def on_device(name, device):
    """An architecture in training, and a batch placed as the train loop places it."""
    model = untrained(**{"name": "mtgr"} | MODELS[name])
    batch = model.encoder.encode(model.samples(5))
    embedded = {
        name: rows.to(device, torch.float32).requires_grad_()
        for name, rows in model.inputs(batch).embedded.items()
    }
    inputs = replace(batch.moved(lambda tensor: tensor.to(device)), embedded=embedded)
    return model.architecture.to(device, torch.float32).train(), inputs


def backward(output):
    terms = (output.logits, output.auxiliary_logits, output.penalty)
    sum(term.sum() for term in terms if term is not None).backward()


@pytest.mark.parametrize("name", MODELS)
def test_no_host_tensor_meets_one_on_the_device(name, monkeypatch):
    architecture, inputs = on_device(name, "meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    with OneDevice():
        backward(padding.run(architecture, inputs))
    assert all(rows.grad.is_meta for rows in inputs.embedded.values() if rows.numel())


@pytest.mark.parametrize("name", MODELS)
def test_number_formats_agree_under_cudas_autocast(name):
    architecture, inputs = on_device(name, "cpu")
    with torch.autocast("cpu", torch.bfloat16), CudaAutocast():
        output = padding.run(architecture, inputs)
    backward(output)
    assert output.logits.dtype == torch.float32
    assert all(rows.grad.isfinite().all() for rows in inputs.embedded.values() if rows.numel())
