"""Turns one set of embedding tables into the rows that a flat model interacts.

Shapes: S samples, C candidates, F fields, D width, L tasks.
"""

import torch
from torch import Tensor, nn

from ..architecture import Field, Inputs, Lookup, Place, Schema
from .catalog import OptionError
from .flat_options import FieldOptions
from .hcnet import HCNet
from .layers import Heads, SplitLinear, SplitMLP
from .rows import Row, Rows, Shape
from .sequence import HistorySummary

PLACES: tuple[Place, Place] = ("user", "candidate")
FIRST_ORDER_TABLE = "first_order"
_NUMERIC_FIELDS = 16
_JOINED_WIDTH = 4


class Embedder(nn.Module):
    """Rows come in this order: fields, more rows of wide fields, history, HCNet, the bottom MLP."""

    def __init__(self, schema: Schema, options: FieldOptions, table: str = "main") -> None:
        super().__init__()
        self.table, self.width = table, options.width
        self.lookups: dict[str, Lookup] = {}
        widths = _widths(schema, options)
        sides = (schema.user, schema.candidate)
        user, candidate = ([f for f in side if widths[f.name] >= self.width] for side in sides)

        # For each place, the names of the look-ups that give rows and of those for the bottom MLP.
        self._rows: list[list[str]] = []
        self._narrow: list[list[str]] = []
        rows, bottom_inputs = [], [len(schema.user_dense), len(schema.candidate_dense)]
        for side, (place, fields) in enumerate(zip(PLACES, (user, candidate), strict=True)):
            self._rows.append([self._ask(place, place, fields, self.width)])
            self._narrow.append([])
            rows.append([Row(field.name, field.origin) for field in fields])
            for width in sorted({widths[field.name] for field in sides[side]} - {0, self.width}):
                chosen = [field for field in sides[side] if widths[field.name] == width]
                name = f"{place}.{width}"
                if width < self.width:
                    self._narrow[side].append(self._ask(name, place, chosen, width))
                    bottom_inputs[side] += len(chosen) * width
                else:
                    self._rows[side].append(
                        self._ask(name, place, chosen, width - self.width, True)
                    )
                    more = range(2, width // self.width + 1)
                    rows[side] += [Row(f"{f.name} {n}", f.origin) for f in chosen for n in more]
        shape = Shape(tuple(rows[0]), tuple(rows[1]), self.width, len(schema.tasks))
        self._fields = len(user), len(candidate)

        self.sequence, self.search_head, self.hcnet, self.bottom = None, None, None, None
        if schema.history:
            self._ask("history", "history", list(schema.history), self.width)
            self.sequence = HistorySummary(schema, candidate, options)
            if self.sequence.likeness is not None:
                self.search_head = SearchHead(shape.extended("history", 1))
            shape = shape.extended("history", 2)
        if options.hcnet is not None:
            self.hcnet = HCNet(schema, user + candidate, self.width, options.hcnet, table)
            self.lookups |= self.hcnet.lookups
            shape = shape.extended("memory", self.hcnet.rows)
        if sum(bottom_inputs):
            count = min(options.bottom_rows, sum(bottom_inputs))
            layers, linear_end = (*options.bottom, count * self.width), not options.bottom_relu
            self.bottom = SplitMLP(bottom_inputs[0], bottom_inputs[1], layers, 0.0, linear_end)
            shape = shape.extended("bottom", count)
        self.shape = shape

    def forward(self, inputs: Inputs) -> tuple[Rows, Tensor | None]:
        """The rows, and in training the logits that teach a soft search."""
        embedded, sample_C = inputs.embedded, inputs.sample
        dtype = _arithmetic(inputs.candidate_dense)
        user_SFD, candidate_CFD = (
            _joined([_as_rows(embedded[name].to(dtype), self.width) for name in names])
            for names in self._rows
        )
        rows = Rows(user_SFD, candidate_CFD, sample_C)
        fields = self.fields(rows)
        more, auxiliary_CL = [], None
        if self.sequence is not None:
            history_TFD = embedded[f"{self.table}.history"].to(dtype)
            summary_CFD, searched_C1D = self.sequence(inputs, history_TFD, fields.candidate_CFD)
            more.append(summary_CFD)
            if self.search_head is not None and searched_C1D is not None:
                auxiliary_CL = self.search_head(rows.extended(searched_C1D))
        if self.hcnet is not None:
            more.append(self.hcnet(fields, embedded))
        if self.bottom is not None:
            user_SW, candidate_CW = (
                _joined([dense.to(dtype), *(embedded[name].to(dtype).flatten(1) for name in names)])
                for dense, names in zip(
                    (inputs.user_dense, inputs.candidate_dense), self._narrow, strict=True
                )
            )
            more.append(self.bottom(user_SW, candidate_CW, sample_C).unflatten(1, (-1, self.width)))
        return rows.extended(*more), auxiliary_CL

    def fields(self, rows: Rows) -> Rows:
        """The first row of each field that has one, and nothing else."""
        user, candidate = self._fields
        return Rows(rows.user_SFD[:, :user], rows.candidate_CFD[:, :candidate], rows.sample_C)

    def _ask(
        self, name: str, place: Place, fields: list[Field], width: int, wide: bool = False
    ) -> str:
        # A wide field keeps its first row in the main table, where history shares it.
        table = f"{self.table}.wide" if wide else self.table
        name = f"{self.table}.{name}"
        self.lookups[name] = Lookup(place, tuple(field.name for field in fields), width, table)
        return name


class SearchHead(nn.Module):
    """Predicts the labels from a soft search's scores: picking the best passes no gradient."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.mlp = SplitMLP(*shape.sides, (4 * shape.width,))
        self.heads = Heads(4 * shape.width, shape.tasks)

    def forward(self, rows: Rows) -> Tensor:
        logits_CL: Tensor = self.heads(self.mlp(*rows.sides()))
        return logits_CL


class FirstOrder(nn.Module):
    """A linear model: one learned number a task for each field's value and each dense column."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        tasks = len(schema.tasks)
        self.lookups = {
            f"linear.{place}": Lookup(
                place, tuple(f.name for f in fields), tasks, FIRST_ORDER_TABLE
            )
            for place, fields in zip(PLACES, (schema.user, schema.candidate), strict=True)
        }
        # Every field's number takes the same first steps, and unscaled their sum overshoots.
        self.scale = max(1, len(schema.user) + len(schema.candidate)) ** -0.5
        self.dense = SplitLinear(len(schema.user_dense), len(schema.candidate_dense), tasks)
        for parameter in self.dense.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Inputs) -> Tensor:
        with torch.autocast(inputs.sample.device.type, enabled=False):
            user_SL, candidate_CL = (inputs.embedded[name].sum(1) for name in self.lookups)
            dense_CL: Tensor = self.dense(inputs.user_dense, inputs.candidate_dense, inputs.sample)
            sum_CL: Tensor = user_SL.index_select(0, inputs.sample) + candidate_CL
            return torch.add(dense_CL, sum_CL, alpha=self.scale)


def _widths(schema: Schema, options: FieldOptions) -> dict[str, int]:
    """The width of each field's embedding; 0 for none."""
    fields = schema.user + schema.candidate
    many = sum(field.kind == "bucket" for field in fields) > _NUMERIC_FIELDS
    numeric = ("joined" if many else "fields") if options.numeric == "auto" else options.numeric
    bucket = {"fields": options.width, "joined": min(_JOINED_WIDTH, options.width), "dense": 0}
    widths = {f.name: bucket[numeric] if f.kind == "bucket" else options.width for f in fields}
    for name, width in options.widths.items():
        if name not in widths:
            raise OptionError(
                f'model.widths: "{name}" is not a feature. Choose from: {", ".join(widths)}.',
                ("model", "widths", name),
            )
        if width > options.width and width % options.width:
            raise OptionError(
                f"model.widths.{name}: {width} must be below model.width, {options.width}, "
                "or a multiple of it.",
                ("model", "widths", name),
            )
    return widths | options.widths


def _arithmetic(like: Tensor) -> torch.dtype:
    """Casting embeddings once, up front, halves every later copy of them."""
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype


def _as_rows(x_RFW: Tensor, width: int) -> Tensor:
    return x_RFW.reshape(len(x_RFW), x_RFW.shape[1:].numel() // width, width)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
