"""DLRM (arXiv 1906.00091): embeddings reach the top MLP only through their dot products.

Shapes: S samples, C candidates, P pairs, W values.
"""

from typing import Literal

import torch
from torch import Tensor

from .flat import Flat, Interaction
from .flat_options import FlatOptions, flat_sizes
from .layers import Count, Layers, SplitMLP
from .pairs import PairDots
from .rows import Rows, Shape


class DLRMOptions(FlatOptions):
    """The defaults are the paper's shape for Criteo Kaggle."""

    numeric: Literal["auto", "fields", "joined", "dense"] = "dense"
    bottom: Layers = (512, 256, 64)
    bottom_rows: Count = 1
    bottom_relu: bool = True
    hidden: Layers = (512, 256)


class DotInteraction(Interaction):
    def __init__(self, shape: Shape, options: DLRMOptions) -> None:
        super().__init__(shape, options)
        self.dots = PairDots(shape)
        # The bottom MLP's rows come last, and skip ahead to the top MLP. A lone field has no pair,
        # so it does the same.
        direct = sum(row.origin == "bottom" for row in shape.candidate) or int(shape.fields == 1)
        self.first_direct = len(shape.candidate) - direct
        user, rest = self.dots.sides
        self.top = SplitMLP(user, direct * shape.width + rest, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        user_SP, rest_CP = self.dots(rows)
        lone = self.shape.fields == 1
        direct_CFD = rows.whole() if lone else rows.candidate_CFD[:, self.first_direct :]
        candidate_CW = torch.cat([direct_CFD.flatten(1), rest_CP], 1)
        out_CW: Tensor = self.top(user_SP, candidate_CW, rows.sample_C)
        return out_CW


class DLRM(Flat):
    Options = DLRMOptions
    sizes = flat_sizes(
        medium={"width": 64, "bottom": (512, 256), "hidden": (512, 512, 256)},
        large={"width": 128, "bottom": (512, 256), "hidden": (1024, 1024, 512, 256)},
    )
    interaction_class = DotInteraction
