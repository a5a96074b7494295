"""The frame of every model that scores one row of fields per candidate.

Such a model is an `Interaction` and a `Flat` subclass that names it. History, numeric features,
HCNet and the heads come with the frame, and the interaction can be a Multi-Embedding expert.
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from ...features.section import Section
from ..architecture import Architecture, Inputs, Output, Schema
from .embedder import Embedder, FirstOrder
from .flat_options import FlatOptions, flat_sizes
from .layers import Heads
from .rows import Rows, Shape


class Interaction(nn.Module):
    """Turns `Rows` into the vector before the last linear layer.

    `forward` returns [candidates, outputs], or [tasks, candidates, outputs] if tasks differ.
    """

    outputs: int

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__()
        self.shape = shape

    def penalty(self) -> Tensor | None:
        """A term of the loss that depends on the parameters alone."""
        return None


class Flat(Architecture):
    Options: ClassVar[type[Section]] = FlatOptions
    sizes = flat_sizes()
    interaction_class: ClassVar[type[Interaction]]
    is_expert: ClassVar[bool] = True
    """False if the model is more than its interaction, and so cannot be an expert."""

    def __init__(self, schema: Schema, options: FlatOptions, tower_rows: int = 0) -> None:
        super().__init__(schema, options)
        self.embedder = Embedder(schema, options)
        shape = self.embedder.shape.extended("tower", tower_rows)
        self.interaction = self.interaction_class(shape, options)
        self.heads = Heads(self.interaction.outputs, len(schema.tasks))
        self.first_order = FirstOrder(schema) if options.first_order else None
        self.lookups = self.embedder.lookups | (
            self.first_order.lookups if self.first_order else {}
        )

    def forward(self, inputs: Inputs) -> Tensor | Output:
        rows, auxiliary_CL = self.embedder(inputs)
        logits_CL = self.heads(self.interaction(self.complete(rows, inputs)))
        if self.first_order is not None:
            logits_CL = logits_CL + self.first_order(inputs)
        return output(
            logits_CL, auxiliary_CL, self.interaction.penalty() if self.training else None
        )

    def complete(self, rows: Rows, inputs: Inputs) -> Rows:
        """Where a model that asked for `tower_rows` adds them."""
        return rows

    def compilable(self) -> list[nn.Module]:
        return [self.interaction, *filter(None, [self.embedder.bottom])]


def output(
    logits_CL: Tensor, auxiliary_CL: Tensor | None, penalty: Tensor | None
) -> Tensor | Output:
    """The logits alone, unless there is more for the loss."""
    if auxiliary_CL is None and penalty is None:
        return logits_CL
    return Output(logits_CL, auxiliary_CL, penalty)
