"""IPNN: an MLP on the fields and the dot product of every two of them.

Shapes: S samples, C candidates, P pairs, W values.
"""

import torch
from torch import Tensor

from .flat import Flat, Interaction
from .flat_options import FlatOptions
from .layers import SplitMLP
from .pairs import PairDots
from .rows import Rows, Shape


class InnerProducts(Interaction):
    def __init__(self, shape: Shape, options: FlatOptions) -> None:
        super().__init__(shape, options)
        self.dots = PairDots(shape)
        user, candidate = (a + b for a, b in zip(shape.sides, self.dots.sides, strict=True))
        self.mlp = SplitMLP(user, candidate, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        user_SW, candidate_CW, sample_C = rows.sides()
        user_SP, rest_CP = self.dots(rows)
        out_CW: Tensor = self.mlp(
            torch.cat([user_SW, user_SP], 1), torch.cat([candidate_CW, rest_CP], 1), sample_C
        )
        return out_CW


class IPNN(Flat):
    interaction_class = InnerProducts
