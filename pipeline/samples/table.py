"""The Delta table of stored samples for one spec, pinned at a version."""

import datetime as dt
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from ...features import packing
from ...features.arrays import Floats, Ints
from ...features.draft import expand
from ...features.errors import RanklineError
from ...features.samples import Samples
from ...features.spec import FeatureSpec
from ...models.storage import Folder
from ..delta import Table

FORMAT = 1


@dataclass(frozen=True)
class Unit:
    """One row group: some whole samples of one day, small enough to shuffle and deal."""

    day: dt.date
    file: str
    row_group: int
    samples: int
    candidates: int
    tokens: int
    known: tuple[int, ...]
    """How many candidates have a known label, for each task."""
    checksum: int


@dataclass(frozen=True)
class Day:
    inputs: str
    """A digest of all the data that the day was built from."""
    units: tuple[Unit, ...]

    @property
    def candidates(self) -> int:
        return sum(unit.candidates for unit in self.units)

    @property
    def known(self) -> tuple[int, ...]:
        """How many candidates have a known label, for each task."""
        return tuple(map(sum, zip(*(unit.known for unit in self.units), strict=True)))

    @cached_property
    def digest(self) -> str:
        """Changes when a feature or label of the day does."""
        checksums = [unit.checksum for unit in self.units]
        return hashlib.sha256(str(checksums).encode()).hexdigest()[:16]


class Manifest(BaseModel):
    """What each commit records, so that planning opens no data file."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    days: dict[dt.date, Day] = {}

    @staticmethod
    def load(table: Table, version: int | None) -> "Manifest":
        # Version 0 only creates the table.
        if not version:
            return Manifest()
        content = table.state(version)
        if (found := _Stamp.model_validate_json(content).format) != FORMAT:
            raise RanklineError(
                f"{table.folder} has samples of format {found}, and this Rankline reads format "
                f"{FORMAT}. Delete that folder to have them built again."
            )
        return Manifest.model_validate_json(content)


class _Stamp(BaseModel):
    format: int


def delta_table(folder: Folder, spec: FeatureSpec) -> Table:
    """Where a workspace keeps a spec's samples."""
    return Table(folder / "samples" / spec.fingerprint())


@dataclass(frozen=True)
class SampleTable:
    """Can be sent to workers; reading a unit needs no Delta log."""

    table: Table
    spec: FeatureSpec
    version: int
    visible: Mapping[dt.date, Day]
    rebuilt: tuple[dt.date, ...] = ()
    """The days whose samples `build_samples` added, changed or removed to make this version."""

    @staticmethod
    def open(
        folder: Folder, spec: FeatureSpec, version: int | None = None, date: dt.date | None = None
    ) -> "SampleTable":
        """The given version, by default the latest, without the days after `date`."""
        table = delta_table(folder, spec)
        if version is None and (version := table.version()) is None:
            raise RanklineError(
                f"{folder} has no samples for these features and labels. "
                "Build them with `rankline run --until samples`."
            )
        days = sorted(Manifest.load(table, version).days.items())
        return SampleTable(table, spec, version, {d: v for d, v in days if not date or d <= date})

    def days(self) -> Mapping[dt.date, Day]:
        """Oldest first. A table with no time has the one day `NO_DAY`."""
        return self.visible

    def units(
        self, first_day: dt.date | None = None, last_day: dt.date | None = None
    ) -> list[Unit]:
        """By day, then by user hash; for a table with no time, in the order of its rows."""
        return [
            unit
            for day, stored in self.visible.items()
            if (first_day or day) <= day <= (last_day or day)
            for unit in stored.units
        ]

    def read(self, unit: Unit) -> Samples:
        return expand(self.spec, packing.unpack(self.spec, self.block(unit)))

    def read_labels(self, unit: Unit) -> tuple[Ints, Floats]:
        """The `key` and the `labels` of `read`, at less cost."""
        draft = packing.unpack(self.spec, self.block(unit))
        return draft.identities()[1], draft.labels

    def read_ids(self, unit: Unit) -> pa.Table:
        """For each candidate of `read`: `user`, `item`, `request` and `version` as text, and the
        row's own `time` as a UTC timestamp. What the logs do not have is null."""
        return packing.row_ids(self.spec, self.block(unit))

    def block(self, unit: Unit) -> packing.Block:
        with self.table.open(unit.file) as file:
            return packing.Block.of(file.read_row_group(unit.row_group, use_threads=False))
