"""Softmax attention from candidates to a prefix of their user's history.

Keys and values exist once a sample, so nothing of size [candidates, history, width] is formed.
Shapes: M queries, N keys, H heads, E head width, G samples of a block.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from .blocks import plan_blocks
from .prefixes import Prefixes


class TargetAttention:
    """The attention of one batch. A query that may read nothing gets zeros."""

    def __init__(self, prefixes: Prefixes, device: torch.device) -> None:
        self._rows = len(prefixes.visible)
        self.masks: list[Tensor] = []
        """For each block, [G, 1, M, N]: which keys a query reads. A search narrows these."""
        if prefixes.visible.any():
            plan = plan_blocks(prefixes, device)
            self._queries, self._keys = cache(plan.queries), cache(plan.keys)
            self.masks = [block.mask() for block in plan.blocks]

    def scores(self, q_MHE: Tensor, k_NHE: Tensor) -> list[Tensor]:
        """For each block, [G, H, M, N] dot products."""
        return [q @ k.mT for q, k in self.pairs(q_MHE, k_NHE)]

    def pairs(self, q_MHE: Tensor, k_NHE: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each block, its queries [G, H, M, E] and its keys [G, H, N, E]."""
        if not self.masks:
            return []
        heads = q_MHE.shape[1]
        queries, keys = self._queries(heads).pack(q_MHE), self._keys(heads).pack(k_NHE)
        return list(zip(queries, keys, strict=True))

    def mix(self, weights: Sequence[Tensor], v_NHE: Tensor) -> Tensor:
        """[M, H, E] the values summed by each block's [G, H, M, N] weights."""
        if not self.masks:
            return v_NHE.new_zeros(self._rows, *v_NHE.shape[1:])
        heads = v_NHE.shape[1]
        values = self._keys(heads).pack(v_NHE)
        sums = [(w.to(v.dtype) @ v).flatten(0, 2) for w, v in zip(weights, values, strict=True)]
        return self._queries(heads).unpack(torch.cat(sums))

    def softmax(
        self, q_MHE: Tensor, k_NHE: Tensor, v_NHE: Tensor, masks: Sequence[Tensor] | None = None
    ) -> Tensor:
        """[M, H, E] scaled dot-product attention, over `masks` if a search gave some."""
        scores = self.scores(q_MHE * q_MHE.shape[-1] ** -0.5, k_NHE)
        # A finite floor, because a row of -inf gives NaN. The product then empties such a row.
        weights = [
            torch.where(mask, block, torch.finfo(block.dtype).min).softmax(-1)
            * mask.any(-1, keepdim=True)
            for block, mask in zip(scores, masks or self.masks, strict=True)
        ]
        return self.mix(weights, v_NHE)

    def mean(self, v_N1E: Tensor, scores: Sequence[Tensor] | None = None) -> Tensor:
        """[M, 1, E] the mean of the values read, each times its score if there are scores."""
        weights = [m.to(v_N1E.dtype) / m.sum(-1, keepdim=True).clamp(min=1) for m in self.masks]
        if scores is not None:
            weights = [weight * block for weight, block in zip(weights, scores, strict=True)]
        return self.mix(weights, v_N1E)
