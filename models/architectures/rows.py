"""What a flat model interacts: F rows of width D for each candidate, the user's rows first.

Shapes: S samples, C candidates.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Row:
    """`origin` is a feature's origin, or "history", "memory", "bottom" or "tower"."""

    name: str
    origin: str


@dataclass(frozen=True)
class Shape:
    user: tuple[Row, ...]
    candidate: tuple[Row, ...]
    width: int
    tasks: int

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.user + self.candidate

    @property
    def fields(self) -> int:
        return len(self.rows)

    @property
    def sides(self) -> tuple[int, int]:
        """The widths of the user's rows and the candidate's, each laid flat."""
        return len(self.user) * self.width, len(self.candidate) * self.width

    def extended(self, origin: str, count: int) -> "Shape":
        """With `count` more rows on the candidate's side."""
        added = tuple(Row(f"{origin} {row + 1}", origin) for row in range(count))
        return replace(self, candidate=self.candidate + added)


@dataclass(frozen=True)
class Rows:
    """The user's rows are held once a sample. Prefer `sides` to `whole` where the maths allows."""

    user_SFD: Tensor
    candidate_CFD: Tensor
    sample_C: Tensor

    def sides(self) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of a `SplitLinear` or a `SplitMLP`."""
        return self.user_SFD.flatten(1), self.candidate_CFD.flatten(1), self.sample_C

    def whole(self) -> Tensor:
        """[C, F, D]"""
        if not self.user_SFD.shape[1]:
            return self.candidate_CFD
        user_CW = self.user_SFD.flatten(1).index_select(0, self.sample_C)
        return torch.cat([user_CW.unflatten(1, self.user_SFD.shape[1:]), self.candidate_CFD], 1)

    def extended(self, *more_CFD: Tensor) -> "Rows":
        """With more rows on the candidate's side."""
        if not more_CFD:
            return self
        added = [rows.to(self.candidate_CFD.dtype) for rows in more_CFD]
        return replace(self, candidate_CFD=torch.cat([self.candidate_CFD, *added], 1))
