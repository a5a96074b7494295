"""FiBiNet: bilinear products of all pairs of fields, as they are and as a SENet reweighs them.

Shapes: C candidates, F fields, P pairs, D width.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from .flat import Flat, Interaction
from .flat_options import flat_sizes
from .layers import MLP, Count, Layers, Linear, at_most, normal
from .rows import Rows, Shape
from .wide_deep import WideDeepOptions

Sharing = Literal["shared", "field", "pair"]


class FiBiNetOptions(WideDeepOptions):
    bilinear: Sharing = "pair"
    """What has a matrix of its own."""
    ratio: Count = 3
    """The number of fields over the SENet's hidden width."""
    max_fields: Count = 20
    """More fields than this are mixed down to this many: the MLP's input grows with the square."""
    hidden: Layers = (256, 128)


class Bilinear(nn.Module):
    """`(e_i W) * e_j` for all pairs i < j."""

    def __init__(self, fields: int, width: int, sharing: Sharing) -> None:
        super().__init__()
        self.pairs_2P: Tensor
        self.register_buffer("pairs_2P", torch.triu_indices(fields, fields, 1), persistent=False)
        self.per_pair = sharing == "pair"
        count = {"shared": 1, "field": fields, "pair": self.pairs_2P.shape[1]}[sharing]
        self.weight = normal(count, width, width, inputs=width)

    def forward(self, x_FCD: Tensor) -> Tensor:
        """[P, C, D]. With fields first, picking one copies a single long run."""
        left, right = self.pairs_2P
        if self.per_pair:
            left_PCD = x_FCD.index_select(0, left) @ self.weight
        else:
            left_PCD = (x_FCD @ self.weight).index_select(0, left)
        return left_PCD * x_FCD.index_select(0, right)


class BilinearPairs(Interaction):
    def __init__(self, shape: Shape, options: FiBiNetOptions) -> None:
        super().__init__(shape, options)
        self.limit, fields = at_most(shape.fields, options.max_fields)
        hidden = max(1, fields // options.ratio)
        self.excite = nn.Sequential(
            Linear(fields, hidden, bias=False),
            nn.ReLU(),
            Linear(hidden, fields, bias=False),
            nn.ReLU(),
        )
        self.plain, self.excited = (Bilinear(fields, shape.width, options.bilinear) for _ in "ab")
        self.mlp = MLP(fields * (fields - 1) * shape.width, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        x_CFD = self.limit(rows.whole())
        x_FCD = x_CFD.transpose(0, 1).contiguous()
        weight_FC1 = self.excite(x_CFD.mean(2)).T[..., None]
        pairs = (self.plain(x_FCD), self.excited(x_FCD * weight_FC1))
        out_CW: Tensor = self.mlp(torch.cat([part.transpose(0, 1) for part in pairs], 1).flatten(1))
        return out_CW


class FiBiNet(Flat):
    Options = FiBiNetOptions
    sizes = flat_sizes(
        tiny={"max_fields": 12},
        medium={"max_fields": 32, "hidden": (512, 256)},
        large={"max_fields": 44, "hidden": (512, 512, 256)},
    )
    interaction_class = BilinearPairs
