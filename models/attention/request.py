"""MTGR's attention for one request, over keys and values that earlier requests left.

A request's time goes on the number of PyTorch calls, not on arithmetic, so this has no packing and
no gradients. Shapes: M rows, N keys, H heads, E head width.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from ...features.arrays import Ints
from .blocks import BLOCK_SCORES, round_length
from .pointwise import row_scales


class RequestAttention:
    """What `PointwiseAttention` computes. Call it once for each layer, in order.

    The keys are the `kept` ones of `past`, then the first `added` rows. A row reads `visible` of
    them, and from row `first_own` on, itself too. A layer may leave out the leading queries.
    """

    def __init__(
        self, visible: Ints, first_own: int, added: int, kept: int, past: Sequence[Tensor]
    ) -> None:
        self._visible, self._added, self._kept, self._past = visible, added, kept, past
        self._own = len(visible) - first_own
        self._scale_M11 = row_scales(visible, self._own)
        # Padding is zero and needs no mask, so mostly no row does, or only a few leading ones.
        barred = np.flatnonzero(visible < kept + added)
        self._barred = int(barred[-1]) + 1 if len(barred) else 0
        self._clear = int(visible.min())
        self._mask_MN: Tensor | None = None
        self.layers: list[Tensor] = []
        """[2H, N, E] each layer's keys, then its values, padded with zeros."""

    def __call__(self, q_MHE: Tensor, k_MHE: Tensor, v_MHE: Tensor) -> Tensor:
        rows, heads, _ = q_MHE.shape
        both = self._remembered(k_MHE, v_MHE)
        k_HEN, v_HNE, q_HME = both[:heads].mT, both[heads:], q_MHE.transpose(0, 1)
        skipped, step = len(self._visible) - rows, max(256, 2 * BLOCK_SCORES // (both.shape[1] + 1))
        sums = [
            torch.bmm(self._weights(q_HME[:, first : first + step], k_HEN, skipped + first), v_HNE)
            for first in range(0, rows, step)
        ]
        out_MHE = (sums[0] if len(sums) == 1 else torch.cat(sums, 1)).transpose(0, 1).contiguous()
        q, k, v, tail = (x[-min(self._own, rows) :] for x in (q_MHE, k_MHE, v_MHE, out_MHE))
        tail.addcmul_(silu((q * k).sum(-1, keepdim=True, dtype=q.dtype)), v)
        self._scale_M11 = self._scale_M11.to(out_MHE)
        return out_MHE.mul_(self._scale_M11[skipped:])

    def _remembered(self, k_MHE: Tensor, v_MHE: Tensor) -> Tensor:
        kept, added, layer = self._kept, self._added, len(self.layers)
        if self._past and not added:
            both = self._past[layer]
        else:
            new = torch.cat([k_MHE[:added], v_MHE[:added]], 1).transpose(0, 1)
            both = new.new_zeros(len(new), round_length(kept + added), new.shape[2])
            both[:, kept : kept + added] = new
            if kept:
                both[:, :kept] = self._past[layer][:, :kept]
        self.layers.append(both)
        return both

    def _weights(self, q_HME: Tensor, k_HEN: Tensor, first: int) -> Tensor:
        weights_HMN = silu(torch.bmm(q_HME, k_HEN), inplace=True)
        if first < self._barred:
            if self._mask_MN is None:
                mask = np.arange(self._clear, k_HEN.shape[2]) < self._visible[: self._barred, None]
                self._mask_MN = torch.from_numpy(mask).to(weights_HMN)
            mask_MN = self._mask_MN[first : first + q_HME.shape[1]]
            weights_HMN[:, : len(mask_MN), self._clear :].mul_(mask_MN)
        return weights_HMN
