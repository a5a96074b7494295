"""Second-order terms that several models share.

Shapes: S samples, C candidates, F fields, D width, P pairs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .rows import Rows, Shape


class PairDots(nn.Module):
    """The dot product of every two rows, in the order of the strict lower triangle.

    The pairs among the user's rows lead that order, and are worked out once a sample.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        user, fields = len(shape.user), shape.fields
        row, column = torch.tril_indices(fields, fields, -1)
        self.user_P: Tensor
        self.rest_P: Tensor
        self.register_buffer("user_P", (row * user + column)[row < user], persistent=False)
        rest = ((row - user) * fields + column)[row >= user]
        self.register_buffer("rest_P", rest, persistent=False)
        self.sides = len(self.user_P), len(self.rest_P)

    def forward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """[S, P] for the user's pairs, and [C, P] for the rest."""
        return (
            _picked(rows.user_SFD, rows.user_SFD, self.user_P),
            _picked(rows.candidate_CFD, rows.whole(), self.rest_P),
        )


def _picked(left_CFD: Tensor, right_CFD: Tensor, cells_P: Tensor) -> Tensor:
    if not len(cells_P):
        return left_CFD.new_zeros(len(left_CFD), 0)
    # A view, because `torch.compile` cannot trace a function that is given one tensor twice.
    right_CFD = right_CFD.view_as(right_CFD)
    dots_CFF: Tensor = _Dots.apply(left_CFD, right_CFD)  # type: ignore[no-untyped-call]
    return dots_CFF.flatten(1).gather(1, cells_P.expand(len(left_CFD), -1))


class _Dots(torch.autograd.Function):
    """`left @ right^T`. Autograd gives `right` a transposed gradient, which is slow to add."""

    @staticmethod
    def forward(ctx: Any, left_CFD: Tensor, right_CFD: Tensor) -> Tensor:
        ctx.save_for_backward(left_CFD, right_CFD)
        return left_CFD @ right_CFD.mT

    @staticmethod
    def backward(ctx: Any, grad_CFF: Tensor) -> tuple[Tensor, Tensor]:
        left_CFD, right_CFD = ctx.saved_tensors
        return grad_CFF @ right_CFD, grad_CFF.mT @ left_CFD


def weighted_products(x_CFD: Tensor, weight_FF: Tensor) -> Tensor:
    """[C, D] the sum over all i and j of `weight[i, j] * x[i] * x[j]`, with no pair formed."""
    x_CDF = x_CFD.mT.contiguous()
    return (x_CDF * linear(x_CDF, weight_FF)).sum(-1)
