"""MTGR's attention: SiLU in place of softmax, over a prefix of the keys and the row itself.

Shapes: M queries, N keys, H heads, E head width.
"""

from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from ...features.arrays import Ints
from .grouped import GroupedKernel
from .prefixes import Prefixes


class Kernel(Protocol):
    """Sums `silu(q . k) * v` over each query's prefix. One serves every layer of a batch."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> tuple[Tensor, Any]: ...

    def backward(self, grad: Tensor, state: Any) -> tuple[Tensor, Tensor, Tensor]: ...


def best_kernel(prefixes: Prefixes, heads: int, device: torch.device) -> Kernel:
    """The fused kernel where CUDA and Triton are; else grouped products, which run anywhere."""
    if device.type == "cuda" and find_spec("triton"):
        from .fused import FusedKernel

        return FusedKernel(prefixes, device)
    return GroupedKernel(prefixes, heads, device)


def row_scales(visible: Ints, own: int) -> Tensor:
    """[M, 1, 1] one over the keys that each row reads.

    Dividing by the sample's length would let other candidates and later actions into the score.
    """
    counts = visible.copy()
    counts[len(counts) - own :] += 1
    return torch.from_numpy(1 / np.maximum(counts, 1)[:, None, None])


class PointwiseAttention:
    """What `reference_attention` computes, without forming the whole mask."""

    def __init__(self, prefixes: Prefixes, kernel: Kernel, device: torch.device) -> None:
        self.kernel, self.own = kernel, prefixes.own
        self.scale_M11 = row_scales(prefixes.visible, self.own).to(device)

    def __call__(self, q_MHE: Tensor, k_NHE: Tensor, v_NHE: Tensor) -> Tensor:
        with torch.autocast(q_MHE.device.type, enabled=False):
            mixed: Tensor = _Attend.apply(q_MHE, k_NHE, v_NHE, self)  # type: ignore[no-untyped-call]
        return mixed


class _Attend(torch.autograd.Function):
    """Written by hand because autograd pads the gradient of every slice to full size."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, plan: PointwiseAttention) -> Tensor:
        out, ctx.state = plan.kernel.forward(q, k, v, any(ctx.needs_input_grad))
        q, k, v, tail = (x[len(x) - plan.own :] for x in (q, k, v, out))
        scores = (q * k).sum(-1, keepdim=True)
        tail.addcmul_(silu(scores), v)
        ctx.plan = plan
        ctx.save_for_backward(q, k, v, scores)
        return out.mul_(plan.scale_M11.to(out.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        plan: PointwiseAttention = ctx.plan
        q, k, v, scores = ctx.saved_tensors
        with torch.autocast(grad.device.type, enabled=False):
            grad = (grad * plan.scale_M11.to(grad.dtype)).contiguous()
            dq, dk, dv = plan.kernel.backward(grad, ctx.state)
            # Autograd frees saved tensors after this call, but not other attributes.
            del ctx.state
            grad = grad[len(grad) - plan.own :]
            dscores = torch.ops.aten.silu_backward((grad * v).sum(-1, keepdim=True), scores)
            for total, weight, term in (
                (dq, dscores, k),
                (dk, dscores, q),
                (dv, silu(scores), grad),
            ):
                total[len(total) - plan.own :].addcmul_(weight, term)
        return dq, dk, dv, None
