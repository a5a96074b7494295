"""The CPU kernel of MTGR's attention: batched matrix products over blocks of like length.

Shapes: M queries, N keys, H heads, E head width, G samples of a block.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from .blocks import BLOCK_SCORES, plan_blocks
from .prefixes import Prefixes

KEPT_SCORES = 32_000_000
"""Up to this many scores a layer are kept for the backward pass; more are worked out again."""


class GroupedKernel:
    """The sum of `silu(q . k) * v` over each query's prefix, and its gradients."""

    def __init__(self, prefixes: Prefixes, heads: int, device: torch.device) -> None:
        plan = plan_blocks(prefixes, device)
        self._blocks = plan.blocks
        self._queries, self._keys = plan.queries(heads), plan.keys(heads)
        self._scores = heads * sum(b.samples * b.queries * b.keys for b in plan.blocks)
        self._masks: dict[int, Tensor] = {}

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> tuple[Tensor, Any]:
        """The sums [M, H, E], and what `backward` needs."""
        qs, ks, vs = self._queries.pack(q), self._keys.pack(k), self._keys.pack(v)
        out = self._queries.empty(q)
        outs = self._queries.split(out)
        kept = []
        for index, rows in self._pieces():
            scores, weights = self._weights(index, rows, qs[index], ks[index])
            _product(weights, vs[index], outs[index][:, :, rows])
            if training and self._scores <= KEPT_SCORES:
                kept.append((scores, weights))
        return self._queries.unpack(out), (qs, ks, vs, kept)

    def backward(self, grad: Tensor, state: Any) -> tuple[Tensor, Tensor, Tensor]:
        qs, ks, vs, kept = state
        grads = self._queries.pack(grad)
        dq, dk, dv = self._queries.empty(grad), self._keys.empty(grad), self._keys.empty(grad)
        dqs, dks, dvs = self._queries.split(dq), self._keys.split(dk), self._keys.split(dv)
        for piece, (index, rows) in enumerate(self._pieces()):
            q_GHME, k_GHNE, grad_GHME = qs[index], ks[index], grads[index][:, :, rows]
            scores, weights = kept[piece] if kept else self._weights(index, rows, q_GHME, k_GHNE)
            _product(weights.mT, grad_GHME, dvs[index], add=rows.start > 0)
            dscores = self._masked(index, rows, grad_GHME @ vs[index].mT)
            torch.ops.aten.silu_backward.grad_input(dscores, scores, grad_input=dscores)
            _product(dscores, k_GHNE, dqs[index][:, :, rows])
            _product(dscores.mT, q_GHME[:, :, rows], dks[index], add=rows.start > 0)
        return self._queries.unpack(dq), self._keys.unpack(dk), self._keys.unpack(dv)

    def _pieces(self) -> Iterator[tuple[int, slice]]:
        """Each block whole; or for one very long sample, its queries a run at a time."""
        for index, block in enumerate(self._blocks):
            step = max(256, 2 * BLOCK_SCORES // (block.samples * block.keys))
            for first in range(0, block.queries, step):
                yield index, slice(first, first + step)

    def _weights(self, index: int, rows: slice, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        scores = q[:, :, rows] @ k.mT
        return scores, self._masked(index, rows, silu(scores))

    def _masked(self, index: int, rows: slice, x_GHMN: Tensor) -> Tensor:
        """Padding is zero and so needs no mask: only the band of real-time keys does."""
        block = self._blocks[index]
        if block.clear < block.keys:
            if index not in self._masks:
                self._masks[index] = block.mask(block.clear).to(x_GHMN.dtype)
            x_GHMN[..., block.clear :].mul_(self._masks[index][:, :, rows])
        return x_GHMN


def _product(left: Tensor, right: Tensor, out: Tensor, add: bool = False) -> None:
    left, right, out = left.flatten(0, 1), right.flatten(0, 1), out.flatten(0, 1)
    if add:
        out.baddbmm_(left, right)
    elif out.is_contiguous():
        torch.bmm(left, right, out=out)
    else:
        out.copy_(torch.bmm(left, right))
