"""MoE: several DNNs, which each task mixes with a gate of its own before a small tower.

Shapes: S samples, C candidates, E experts, G gates, W values.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .flat import Flat, Interaction
from .flat_options import FlatOptions, flat_sizes
from .layers import MLP, Count, SplitLinear, SplitMLP, Width
from .rows import Rows, Shape


class MoEOptions(FlatOptions):
    experts: Count = 4
    """Each has the layers of `hidden`."""
    tower: Width | None = 64
    """The hidden width of each task's own layer."""


class Gates(nn.Module):
    """Softmax weights over the experts, which start equal."""

    def __init__(self, user: int, candidate: int, gates: int, experts: int) -> None:
        super().__init__()
        self.experts = experts
        self.logits = SplitLinear(user, candidate, gates * experts)
        for parameter in self.logits.parameters():
            nn.init.zeros_(parameter)

    def forward(self, user_SW: Tensor, candidate_CW: Tensor, sample_C: Tensor) -> Tensor:
        """[C, G, E]"""
        logits_CW: Tensor = self.logits(user_SW, candidate_CW, sample_C)
        return torch.unflatten(logits_CW, 1, (-1, self.experts)).softmax(-1)


class Mixture(nn.Module):
    def __init__(
        self,
        sides: tuple[int, int],
        widths: Sequence[int],
        experts: int,
        gates: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.experts = nn.ModuleList(SplitMLP(*sides, widths, dropout) for _ in range(experts))
        self.gates = Gates(*sides, gates, experts)

    def forward(self, *sides: Tensor) -> Tensor:
        """[C, G, W]"""
        opinions_CEW = torch.stack([expert(*sides) for expert in self.experts], 1)
        mixed_CGW: Tensor = self.gates(*sides) @ opinions_CEW
        return mixed_CGW


class TaskMixture(Interaction):
    def __init__(self, shape: Shape, options: MoEOptions) -> None:
        super().__init__(shape, options)
        hidden, tower = options.hidden, options.tower
        self.mixture = Mixture(shape.sides, hidden, options.experts, shape.tasks, options.dropout)
        self.towers = nn.ModuleList(
            MLP(hidden[-1], (tower,)) if tower else nn.Identity() for _ in range(shape.tasks)
        )
        self.outputs = tower or hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        tasks = zip(self.towers, self.mixture(*rows.sides()).unbind(1), strict=True)
        return torch.stack([tower(mixed_CW) for tower, mixed_CW in tasks])


class MoE(Flat):
    Options = MoEOptions
    sizes = flat_sizes(tiny={"tower": 16}, medium={"tower": 128}, large={"tower": 256})
    interaction_class = TaskMixture
