"""NFwFM: an MLP on the products of all pairs of fields, each pair with a learned weight."""

import torch
from torch import Tensor, nn

from .flat import Flat, Interaction
from .layers import MLP
from .pairs import weighted_products
from .rows import Rows, Shape
from .wide_deep import WideDeepOptions


class FieldWeighted(Interaction):
    def __init__(self, shape: Shape, options: WideDeepOptions) -> None:
        super().__init__(shape, options)
        self.weight_FF = nn.Parameter(torch.randn(shape.fields, shape.fields))
        # A fixed scale stands in for the paper's batch norm, which would mix candidates.
        self.scale = max(1, shape.fields) ** -0.5
        self.mlp = MLP(shape.width, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        out_CW: Tensor = self.mlp(weighted_products(rows.whole(), self.weight_FF * self.scale))
        return out_CW


class NFwFM(Flat):
    Options = WideDeepOptions
    interaction_class = FieldWeighted
