"""Multi-Embedding (arXiv 2310.04400, 2403.00793): experts on independent sets of tables.

Shapes: C candidates, E experts, L tasks, W values.
"""

from typing import Literal, Self

import torch
from pydantic import ConfigDict, model_validator
from torch import Tensor, nn

from ...features.section import Section
from ..architecture import Architecture, Inputs, Output, Schema
from .catalog import ARCHITECTURES, OptionError, architecture_class, resolve_options
from .embedder import Embedder, FirstOrder
from .flat import Flat, Interaction, output
from .flat_options import FieldOptions, FlatOptions, flat_sizes
from .layers import MLP, Count, Heads, Width
from .moe import Gates


class Expert(Section):
    """Any other key is an option of the named model."""

    model_config = ConfigDict(extra="allow")

    name: str
    set: Count = 1
    """Which set of tables it reads."""


class MultiEmbeddingOptions(FieldOptions):
    expert: str = "dcn_v2"
    """The model that runs on each set."""
    sets: Count = 2
    experts: tuple[Expert, ...] = ()
    """In place of `expert` and `sets`: different experts, of which several may share a set."""
    expert_size: Literal["tiny", "small", "medium", "large"] = "small"
    combine: Literal["mean", "gate"] | None = None
    """Left out: a gate for each task with `experts`, and otherwise the mean."""
    projection: Width | None = 128
    """The width that a layer brings each expert's output to."""
    tower: Width | None = 64
    """The hidden width of each task's head."""

    def members(self) -> list[tuple[int, type[Flat], FlatOptions]]:
        """Each expert's set, class and options."""
        alike = [Expert(name=self.expert, set=number + 1) for number in range(self.sets)]
        return [(expert.set, *self._resolved(expert)) for expert in self.experts or alike]

    def _resolved(self, expert: Expert) -> tuple[type[Flat], FlatOptions]:
        kind = architecture_class(expert.name) if expert.name in ARCHITECTURES else Architecture
        if not (issubclass(kind, Flat) and kind.is_expert):
            names = [n for n in ARCHITECTURES if getattr(architecture_class(n), "is_expert", False)]
            raise ValueError(f'"{expert.name}" is not an expert. Choose from {", ".join(names)}')
        written = dict(expert.model_extra or {})
        if misplaced := written.keys() & FieldOptions.model_fields.keys():
            raise ValueError(f"{min(misplaced)} holds for all experts, so set it beside `experts`")
        try:
            options = resolve_options(
                expert.name, self.expert_size, written | {"width": self.width}
            )
        except OptionError as error:
            reason = str(error).removeprefix("model").lstrip(".: ").rstrip(".")
            raise ValueError(f"in the expert {expert.name}, {reason}") from None
        assert isinstance(options, FlatOptions)
        return kind, options

    @model_validator(mode="after")
    def _experts_are_valid(self) -> Self:
        self.members()
        return self


def _size(size: str, sets: int, projection: int) -> dict[str, object]:
    shared = {key: value for key, value in flat_sizes()[size].items() if key != "hidden"}
    own = {"expert_size": size, "sets": sets, "projection": projection, "tower": projection // 2}
    return shared | own


class MultiEmbedding(Architecture):
    Options = MultiEmbeddingOptions
    sizes = {
        "tiny": _size("tiny", 2, 32),
        "small": _size("small", 2, 128),
        "medium": _size("medium", 4, 256),
        "large": _size("large", 8, 512),
    }

    def __init__(self, schema: Schema, options: MultiEmbeddingOptions) -> None:
        super().__init__(schema, options)
        members, tasks = options.members(), len(schema.tasks)
        numbers = sorted({number for number, _, _ in members})
        sets = [Embedder(schema, options, f"set{number}") for number in numbers]
        self.reads = [numbers.index(number) for number, _, _ in members]
        self.interactions: list[Interaction] = [
            kind.interaction_class(sets[0].shape, own) for _, kind, own in members
        ]
        self.sets, self.experts = nn.ModuleList(sets), nn.ModuleList(self.interactions)

        widths = {expert.outputs for expert in self.interactions}
        if options.projection is None and len(widths) > 1:
            raise OptionError(
                "model.projection: the experts' outputs differ in width, so give it a width.",
                ("model", "projection"),
            )
        # With a ReLU: the mean of linear experts would be one model on one wider table.
        self.projections = nn.ModuleList(
            MLP(expert.outputs, (options.projection,)) if options.projection else nn.Identity()
            for expert in self.interactions
        )
        self.gates = None
        if (options.combine or ("gate" if options.experts else "mean")) == "gate":
            user, candidate = (side * len(sets) for side in sets[0].shape.sides)
            self.gates = Gates(user, candidate, tasks, len(members))
        self.heads = Heads(options.projection or max(widths), tasks, options.tower)
        wide = any(own.first_order for _, _, own in members)
        self.first_order = FirstOrder(schema) if wide else None
        for embedder in sets:
            self.lookups |= embedder.lookups
        if self.first_order is not None:
            self.lookups |= self.first_order.lookups

    def forward(self, inputs: Inputs) -> Tensor | Output:
        rows, auxiliary = zip(*(embedder(inputs) for embedder in self.sets), strict=True)
        experts = zip(self.reads, self.experts, self.projections, strict=True)
        opinions = [project(expert(rows[read])) for read, expert, project in experts]
        if self.gates is None:
            mixed = torch.stack(torch.broadcast_tensors(*opinions)).mean(0)
        else:
            user, candidate, _ = zip(*(part.sides() for part in rows), strict=True)
            gates_CLE = self.gates(torch.cat(user, 1), torch.cat(candidate, 1), inputs.sample)
            weighted = zip(gates_CLE.permute(2, 1, 0)[..., None], opinions, strict=True)
            mixed = torch.stack([gate_LC1 * opinion for gate_LC1, opinion in weighted]).sum(0)
        logits_CL = self.heads(mixed)
        if self.first_order is not None:
            logits_CL = logits_CL + self.first_order(inputs)
        penalties = [expert.penalty() for expert in self.interactions if self.training]
        held = [penalty for penalty in penalties if penalty is not None]
        return output(
            logits_CL,
            None if auxiliary[0] is None else torch.stack(auxiliary).mean(0),
            torch.stack(held).sum() if held else None,
        )

    def compilable(self) -> list[nn.Module]:
        return list(self.experts)
