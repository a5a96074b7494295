"""GwPFM (arXiv 2403.00793): a field has one embedding for each part, and groups weigh its pairs.

The embeddings for the parts are the halves of a field's row, so that GwPFM can share a table set
with other experts. Shapes: C candidates, F fields, P parts, G groups, D a part's width.
"""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn.functional import one_hot

from .flat import Flat, Interaction
from .flat_options import flat_sizes
from .layers import MLP, Width
from .pairs import weighted_products
from .rows import Rows, Shape
from .wide_deep import WideDeepOptions

_REQUEST_SIDE = ("user", "context", "history")


class GwPFMOptions(WideDeepOptions):
    width: Width = 32
    """Both parts' embeddings together."""
    groups: Literal["origin", "field"] = "origin"
    """What shares pair weights: the fields of one origin (user, item, cross ...), or none."""

    @model_validator(mode="after")
    def _width_is_even(self) -> Self:
        if self.width % 2:
            raise ValueError(f"gwpfm halves each embedding, so width {self.width} must be even")
        return self


class PartAwarePairs(nn.Module):
    """The sum over pairs i < j of `r[group i, group j] * e[i, part j] * e[j, part i]`."""

    def __init__(self, part_F: Sequence[int], group_F: Sequence[int], parts: int) -> None:
        super().__init__()
        groups = max(group_F, default=0) + 1
        self.weight_GG = nn.Parameter(torch.ones(groups, groups))
        self.member_FG: Tensor
        self.meets_FPFP: Tensor
        member_FG = one_hot(torch.tensor(group_F, dtype=torch.int64), groups).float()
        self.register_buffer("member_FG", member_FG, persistent=False)
        in_FP = one_hot(torch.tensor(part_F, dtype=torch.int64), parts).float()
        meets = torch.einsum("jp,iq,ij->ipjq", in_FP, in_FP, 1 - torch.eye(len(in_FP)))
        self.register_buffer("meets_FPFP", meets.contiguous(), persistent=False)

    def forward(self, x_CFPD: Tensor) -> Tensor:
        # A quarter: half to make the weights symmetric, and half as each pair is met twice.
        weight_FF = self.member_FG @ (self.weight_GG + self.weight_GG.T) @ self.member_FG.T / 4
        weight = (weight_FF[:, None, :, None] * self.meets_FPFP).flatten(2).flatten(0, 1)
        return weighted_products(x_CFPD.flatten(1, 2), weight)


class GroupWeighted(Interaction):
    def __init__(self, shape: Shape, options: GwPFMOptions) -> None:
        super().__init__(shape, options)
        origins = [row.origin for row in shape.rows]
        parts = [int(origin not in _REQUEST_SIDE) for origin in origins]
        by_origin = [sorted(set(origins)).index(origin) for origin in origins]
        groups = by_origin if options.groups == "origin" else range(shape.fields)
        self.pairs = PartAwarePairs(parts, groups, 2)
        self.scale = max(1, shape.fields) ** -0.5
        self.mlp = MLP(shape.width // 2, options.hidden, options.dropout)
        self.outputs = options.hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        halves_CFPD = rows.whole().unflatten(2, (2, self.shape.width // 2))
        out_CW: Tensor = self.mlp(self.pairs(halves_CFPD) * self.scale)
        return out_CW


class GwPFM(Flat):
    Options = GwPFMOptions
    sizes = flat_sizes(tiny={"width": 16}, medium={"width": 64}, large={"width": 128})
    interaction_class = GroupWeighted
