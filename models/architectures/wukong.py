"""Wukong (arXiv 2403.02545): stacked factorisation machines, each doubling the order of crosses.

Shapes: C candidates, N rows, K the rank, D width.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .flat import Flat, Interaction
from .flat_options import FlatOptions, flat_sizes
from .layers import MLP, Count, Layers, LinearCompress, normal
from .rows import Rows, Shape


class WukongOptions(FlatOptions):
    layers: Count = 2
    fm_rows: Count = 16
    """How many rows each layer's factorisation machine block puts out."""
    linear_rows: Count = 16
    """How many rows each layer's linear compress block puts out."""
    rank: Count = 8
    projection: Literal["shared", "per_example"] = "shared"
    """`per_example` adds to the machine's projection, Y, a term worked out from its input."""
    fm_hidden: Layers = (256,)
    hidden: Layers = (256, 128)


class FactorisationBlock(nn.Module):
    def __init__(self, inputs: int, options: WukongOptions) -> None:
        super().__init__()
        self.projection_NK = normal(inputs, options.rank, inputs=inputs)
        self.per_example = None
        if options.projection == "per_example":
            rank, widths = options.rank, (*options.fm_hidden, inputs * options.rank)
            self.per_example = nn.Sequential(
                LinearCompress(inputs, rank),
                nn.Flatten(),
                MLP(rank * options.width, widths, linear_end=True),
                nn.Unflatten(1, (inputs, rank)),
            )
        self.norm = nn.LayerNorm(inputs * options.rank)
        widths = (*options.fm_hidden, options.fm_rows * options.width)
        self.mlp = MLP(inputs * options.rank, widths, options.dropout, linear_end=True)

    def machine(self, x_CND: Tensor) -> Tensor:
        """[C, N, K] all dot products times the projection, without forming the N by N of them."""
        if self.per_example is None:
            return x_CND @ linear(x_CND.mT, self.projection_NK.T)
        # The shared part is the MLP's bias: fresh embeddings alone would give a projection near 0.
        own_CNK: Tensor = self.per_example(x_CND) / x_CND.shape[1] ** 0.5
        return x_CND @ (x_CND.mT @ (self.projection_NK + own_CNK))

    def forward(self, x_CND: Tensor) -> Tensor:
        out_CW: Tensor = self.mlp(self.norm(self.machine(x_CND).flatten(1)))
        return torch.unflatten(out_CW, 1, (-1, x_CND.shape[2]))


class WukongLayer(nn.Module):
    def __init__(self, inputs: int, options: WukongOptions) -> None:
        super().__init__()
        outputs = options.fm_rows + options.linear_rows
        self.factorise = FactorisationBlock(inputs, options)
        self.compress = LinearCompress(inputs, options.linear_rows)
        self.residual = nn.Identity() if inputs == outputs else LinearCompress(inputs, outputs)
        self.norm = nn.LayerNorm(options.width)

    def forward(self, x_CND: Tensor) -> Tensor:
        both_CND = torch.cat([self.factorise(x_CND), self.compress(x_CND)], 1)
        out_CND: Tensor = self.norm(both_CND + self.residual(x_CND))
        return out_CND


class WukongStack(Interaction):
    def __init__(self, shape: Shape, options: WukongOptions) -> None:
        super().__init__(shape, options)
        rows = options.fm_rows + options.linear_rows
        self.layers = nn.Sequential(
            *(WukongLayer(rows if n else shape.fields, options) for n in range(options.layers))
        )
        self.mlp = MLP(rows * shape.width, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        out_CW: Tensor = self.mlp(self.layers(rows.whole()).flatten(1))
        return out_CW


def _stack(layers: int, rows: int, rank: int, hidden: int) -> dict[str, object]:
    blocks = {"fm_rows": rows, "linear_rows": rows, "fm_hidden": (hidden,)}
    return {"layers": layers, "rank": rank, "hidden": (hidden, hidden // 2), **blocks}


class Wukong(Flat):
    Options = WukongOptions
    sizes = flat_sizes(
        tiny=_stack(2, 4, 4, 64), medium=_stack(4, 24, 16, 512), large=_stack(8, 32, 24, 1024)
    )
    interaction_class = WukongStack
