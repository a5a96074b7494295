"""DeepFM: Wide&Deep plus a factorisation machine on the same embeddings.

Shapes: S samples, C candidates, F fields, D width.
"""

import torch
from torch import Tensor

from .dnn import Deep
from .flat import Flat
from .rows import Rows, Shape
from .wide_deep import WideDeepOptions


def factorisation_machine(rows: Rows) -> Tensor:
    """[C, 1] the sum of the dot products of all pairs, by the square-of-sums identity."""
    # The identity subtracts two large numbers, which bf16 would round away.
    exact = torch.promote_types(rows.candidate_CFD.dtype, torch.float32)
    user_SFD, candidate_CFD = rows.user_SFD.to(exact), rows.candidate_CFD.to(exact)
    sum_CD = user_SFD.sum(1).index_select(0, rows.sample_C) + candidate_CFD.sum(1)
    squares_C = user_SFD.square().sum((1, 2))[rows.sample_C] + candidate_CFD.square().sum((1, 2))
    return 0.5 * (sum_CD.square().sum(1) - squares_C)[:, None]


class DeepAndFM(Deep):
    """The FM term is one more input of the heads, so that each task gives it its own weight."""

    def __init__(self, shape: Shape, options: WideDeepOptions) -> None:
        super().__init__(shape, options)
        self.outputs += 1
        self.scale = max(1, shape.fields) ** -0.5

    def forward(self, rows: Rows) -> Tensor:
        return torch.cat([super().forward(rows), factorisation_machine(rows) * self.scale], 1)


class DeepFM(Flat):
    Options = WideDeepOptions
    interaction_class = DeepAndFM
