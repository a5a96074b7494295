"""A chosen set of a sample table's rows, in parts that workers read by themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...features.arrays import Flags, Floats, Ints
from ...features.downsample import select
from ...features.ids import combine
from ...features.samples import Samples
from ...models.records import Span
from ..samples.table import SampleTable, Unit

_TASK_ROWS = (10_000, 1_000_000)
"""The least that is worth a task of its own, and the most that one should hold."""


@dataclass(frozen=True)
class Part:
    """The rows `start ... stop` of one unit."""

    unit: Unit
    start: int
    stop: int
    candidates: int
    """How many rows reading gives."""
    wanted: bytes | None = None
    """One bit for each row and task. Other labels are read as unknown, and other rows left out."""

    @property
    def whole(self) -> bool:
        return self.candidates == self.unit.candidates and self.wanted is None

    def only(self, wanted: Flags) -> "Part":
        """Narrows the part to the labels flagged in [rows, tasks]."""
        rows = int(wanted.any(axis=1).sum())
        return replace(self, candidates=rows, wanted=np.packbits(wanted).tobytes())


@dataclass(frozen=True)
class Rows:
    table: SampleTable
    parts: tuple[Part, ...]

    @staticmethod
    def of(table: SampleTable, span: Span) -> "Rows":
        units = [unit for unit in table.units() if unit.day in span.days]
        first, stop = span.positions or (0, sum(unit.candidates for unit in units))
        parts, position = [], 0
        for unit in units:
            low, high = max(first - position, 0), min(stop - position, unit.candidates)
            if low < high:
                parts.append(Part(unit, low, high, high - low))
            position += unit.candidates
        return Rows(table, tuple(parts))

    @property
    def candidates(self) -> int:
        return sum(part.candidates for part in self.parts)

    def read(self, part: Part) -> Samples:
        samples = self.table.read(part.unit)
        if part.whole:
            return samples
        places = np.arange(samples.candidates)
        samples = select(samples, (part.start <= places) & (places < part.stop))
        if part.wanted is None:
            return samples
        bits = np.unpackbits(np.frombuffer(part.wanted, np.uint8), count=samples.labels.size)
        wanted = bits.reshape(samples.labels.shape).astype(bool)
        labels = np.where(wanted, samples.labels, np.float32(np.nan))
        return select(replace(samples, labels=labels), np.count_nonzero(wanted, axis=1) > 0)

    def read_labels(self, part: Part) -> tuple[Ints, Floats]:
        """The keys and labels of the rows `start ... stop`."""
        keys, labels = self.table.read_labels(part.unit)
        return keys[part.start : part.stop], labels[part.start : part.stop]

    def tasks(self) -> list[tuple[Part, ...]]:
        """The parts in order, in runs of a good size for one task."""
        least, most = _TASK_ROWS
        return list(self._runs(min(max(self.candidates // 256, least), most)))

    def draw(self, rows: int, seed: int = 0) -> Samples:
        """Whole samples, chosen at random from several parts, with about this many rows."""
        chosen: list[Part] = []
        for place in np.random.default_rng(seed).permutation(len(self.parts)):
            chosen.append(self.parts[place])
            if len(chosen) >= 4 and sum(part.candidates for part in chosen) >= rows:
                break
        share = rows / sum(part.candidates for part in chosen)
        drawn = []
        for part in chosen:
            samples = self.read(part)
            order = np.argsort(combine(samples.key[samples.candidate_offsets[:-1]], seed))
            sizes = np.cumsum(np.diff(samples.candidate_offsets)[order])
            drawn.append(samples.take(order[: np.searchsorted(sizes, share * sizes[-1]) + 1]))
        return Samples.concatenate(drawn)

    def _runs(self, size: int) -> Iterator[tuple[Part, ...]]:
        first = rows = 0
        for stop, part in enumerate(self.parts, 1):
            rows += part.candidates
            if rows >= size or stop == len(self.parts):
                yield self.parts[first:stop]
                first, rows = stop, 0
