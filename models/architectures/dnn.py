"""DNN: an MLP on the fields laid side by side."""

from torch import Tensor

from .flat import Flat, Interaction
from .flat_options import FlatOptions
from .layers import SplitMLP
from .rows import Rows, Shape


class Deep(Interaction):
    def __init__(self, shape: Shape, options: FlatOptions) -> None:
        super().__init__(shape, options)
        self.mlp = SplitMLP(*shape.sides, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        out_CW: Tensor = self.mlp(*rows.sides())
        return out_CW


class DNN(Flat):
    interaction_class = Deep
