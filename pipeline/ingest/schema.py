"""The columns of the clean tables, and what is read from a source to fill them."""

import hashlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import pyarrow as pa

from ...features.section import Section
from ...features.spec import FeatureSpec, Kind
from ..config import Entities, Impressions, Log, Source

LOGS = ("impressions", "events")
VERSIONED = ("users", "items")

PIECE_BITS = 32
"""A row's `origin` is the number of its piece of a source file, then this many bits of row."""

PAYLOAD_TYPES = {
    "text": pa.string(),
    "hash": pa.int64(),
    "number": pa.float64(),
    "time": pa.int64(),
    "vector": pa.list_(pa.float32()),
}
REJECTS = pa.schema(
    {"file": pa.string(), "reason": pa.string(), "raw": pa.large_string(), "origin": pa.int64()}
)


def payload(kind: Kind | Literal["hash"], column: str) -> str:
    """The name in a clean table of a source's column read as `kind`. Text also has a `hash`."""
    plain = re.sub("[^a-z0-9_]", "_", column.lower())
    if plain != column:
        # Delta names ignore case and forbid some marks, so the rest of the name is a checksum.
        plain += "_" + hashlib.sha256(column.encode()).hexdigest()[:6]
    return f"{kind}_{plain}"


class Column(Section):
    """One column of a clean table, and the source column that fills it."""

    name: str
    source: str
    kind: Kind
    role: str | None = None
    """The key of the source's settings that names it; None for payload."""
    required: bool = False
    """A row without it is rejected."""
    wanted: bool = True
    """False once the project stops naming it. It stays for older models, and rejects no row."""
    separator: str | None = None
    width: int = 1

    @property
    def hash_name(self) -> str:
        return f"{self.name}_hash" if self.role else f"hash{self.name.removeprefix(self.kind)}"


class Reading(Section):
    """How one source becomes its clean table. When this changes, its files are read again."""

    table: str
    timezone: str
    columns: tuple[Column, ...]
    form: Source
    """How the files are written. The path is no part of it."""
    unique: tuple[str, ...] = ()
    """Names of clean columns."""
    anonymous: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """The source's place in the project file."""
        return f"sources.{self.table}"

    @property
    def versioned(self) -> bool:
        return self.table in VERSIONED

    @property
    def timed(self) -> bool:
        return self.column("time") is not None

    @property
    def in_file_order(self) -> bool:
        return not self.versioned and not self.timed

    @property
    def owner(self) -> str:
        """The column by which files are sorted and split."""
        return "key_hash" if self.versioned else "user_hash"

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    @property
    def version_keys(self) -> tuple[str | None, ...]:
        """The settings that say which user or item a row is about, and when."""
        named = [column.source for column in self.columns if column.role]
        return (*named, self.form.time_format, self.timezone) if self.timed else (*named,)

    def for_posted(self) -> "Reading":
        """How to read the versions that the server was sent, one JSON object on each line."""
        columns = [
            Column(name="key", source="key", kind="text", role="key", required=True),
            Column(name="time", source="time", kind="time", role="time", required=True),
            *(
                column.model_copy(update={"source": f"values.{column.source}"})
                for column in self.columns
                if column.role is None
            ),
        ]
        form = Source(path="*", time_format="ms")
        return Reading(table=self.table, timezone=self.timezone, columns=tuple(columns), form=form)

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.source for column in self.columns))

    @cached_property
    def stored(self) -> pa.Schema:
        """The schema of the table's files."""
        types: dict[str, pa.DataType] = {}
        for name in ("key",) if self.versioned else ("user", "item", "request"):
            types |= {name: pa.string(), f"{name}_hash": pa.int64()}
        types["time"] = pa.int64()
        for column in self.columns:
            types[column.name] = PAYLOAD_TYPES[column.kind]
            if column.kind == "text":
                types[column.hash_name] = pa.int64()
        if self.versioned:
            types |= {"stated_time": pa.int64(), "posted": pa.bool_()}
        if self.unique:
            types["unique_hash"] = pa.int64()
        return pa.schema(types | {"row_hash": pa.int64(), "origin": pa.int64()})


def plan_reading(
    table: str, source: Log | Entities, spec: FeatureSpec, earlier: Reading | None = None
) -> Reading:
    """What the project needs of a source, and the payload that its table already has."""
    columns = {column.name: column for column in _roles(source)}
    columns |= {column.name: column for column in _payload(table, source, spec)}
    unique = []
    for name in source.unique if isinstance(source, Log) else ():
        same = (each for each in columns.values() if each.source == name and each.kind != "number")
        column = next(same, Column(name=payload("text", name), source=name, kind="text"))
        unique.append(columns.setdefault(column.name, column).name)
    for column in earlier.columns if earlier else ():
        if column.role is None:
            columns.setdefault(column.name, column.model_copy(update={"wanted": False}))
    form = source.model_dump(include=set(Source.model_fields) - {"path", "keep"})
    return Reading(
        table=table,
        timezone=spec.timezone,
        columns=tuple(sorted(columns.values(), key=lambda each: (not each.role, each.name))),
        form=Source(path="*", **form),
        unique=tuple(unique),
        anonymous=source.anonymous if isinstance(source, Log) else (),
    )


def _roles(source: Log | Entities) -> Iterator[Column]:
    for role in ("key", "user", "item", "request", "action", "time", "arrival"):
        if name := getattr(source, role, None):
            kind: Kind = "time" if role in ("time", "arrival") else "text"
            required = role not in ("request", "arrival")
            yield Column(name=role, source=name, kind=kind, role=role, required=required)


def _payload(table: str, source: Log | Entities, spec: FeatureSpec) -> Iterator[Column]:
    pairs = [(name, kind) for name, kinds in spec.columns(table).items() for kind in kinds]
    pairs += source.keep.items()
    if isinstance(source, Impressions) and source.version:
        pairs.append((source.version, "text"))
    groups = {"impressions": spec.context, "users": spec.user, "items": spec.item}
    widths = {each.column: each.width for each in groups[table].vectors} if table in groups else {}
    for name, kind in pairs:
        yield Column(
            name=payload(kind, name),
            source=name,
            kind=kind,
            separator=spec.separators(table).get(name) if kind == "text" else None,
            width=widths[name] if kind == "vector" else 1,
        )
