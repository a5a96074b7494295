"""FinalMLP: two MLPs on differently gated copies of the fields, joined by a bilinear term.

Shapes: S samples, C candidates, H heads, W values, X and Y a head's share of each stream.
"""

from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from .flat import Flat, Interaction
from .flat_options import FlatOptions, flat_sizes
from .layers import MLP, Count, Layers, Width, normal
from .rows import Rows, Shape


class FinalMLPOptions(FlatOptions):
    second: Layers = (512,)
    """The layers of the second stream; `hidden` is the first."""
    gates: Literal["sides", "learned"] = "sides"
    """What the two gates look at: the user's fields and the candidate's, or nothing."""
    gate_width: Width = 64
    heads: Count = 16

    @model_validator(mode="after")
    def _heads_divide_streams(self) -> Self:
        if self.hidden[-1] % self.heads or self.second[-1] % self.heads:
            raise ValueError(
                f"the last layers of hidden and second, {self.hidden[-1]} and {self.second[-1]}, "
                f"must be multiples of heads, {self.heads}"
            )
        return self


class Gate(nn.Module):
    """A factor between 0 and 2 for each input. With no context, it is a learned constant."""

    def __init__(self, context: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.context = context
        self.logits = MLP(context, (hidden, outputs), linear_end=True)

    def forward(self, context_RW: Tensor) -> Tensor:
        return 2 * torch.sigmoid(self.logits(context_RW[:, : self.context]))


class TwoStreams(Interaction):
    def __init__(self, shape: Shape, options: FinalMLPOptions) -> None:
        super().__init__(shape, options)
        inputs, heads = sum(shape.sides), options.heads
        self.user_gate, self.candidate_gate = (
            Gate(side if options.gates == "sides" else 0, options.gate_width, inputs)
            for side in shape.sides
        )
        self.first = MLP(inputs, options.hidden, options.dropout)
        self.second = MLP(inputs, options.second, options.dropout)
        first, second = options.hidden[-1], options.second[-1]
        self.bilinear_HYX = normal(heads, second // heads, first // heads, inputs=second // heads)
        self.outputs = 2 * first + second

    def forward(self, rows: Rows) -> Tensor:
        user_SW, candidate_CW, sample_C = rows.sides()
        x_CW = rows.whole().flatten(1)
        first_CW = self.first(x_CW * self.user_gate(user_SW).index_select(0, sample_C))
        second_CW = self.second(x_CW * self.candidate_gate(candidate_CW))
        # The bilinear form is left unsummed: the heads add it up, with weights for each task.
        second_CHY = second_CW.unflatten(1, self.bilinear_HYX.shape[:2])
        met_CW = torch.einsum("chy,hyx->chx", second_CHY, self.bilinear_HYX).flatten(1)
        return torch.cat([first_CW, second_CW, first_CW * met_CW], 1)


class FinalMLP(Flat):
    Options = FinalMLPOptions
    sizes = flat_sizes(
        tiny={"second": (64,), "gate_width": 16, "heads": 4},
        medium={"second": (1024,), "gate_width": 256},
        large={"second": (2048,), "gate_width": 512},
    )
    interaction_class = TwoStreams
