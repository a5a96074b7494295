"""Which samples make up each step, and which worker takes them.

An epoch is a seeded order of the units, cut into windows that fit in memory. Each step of a window
takes an equal slice, by cost, of every unit in it. So a step's samples do not depend on the number
of workers, all workers know the number of steps without asking, and a position is one integer.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from ...features.arrays import Doubles, Ints, offsets_of
from ...features.downsample import downsample, select
from ...features.errors import RanklineError
from ...features.samples import Samples
from .config import TrainConfig
from .prefetch import prefetched

Unit = TypeVar("Unit")

_PILOT_CANDIDATES = 200_000
_BATCH_LIMITS = (32, 4096)
_BATCH_TOKENS = 32_768
_ATTENTION_BREAK_EVEN = 512
"""The history length at which attention costs about as much as a token's other work."""


@dataclass(frozen=True)
class TrainingData(Generic[Unit]):
    """The counts only plan the work: every row that `read` returns is learnt."""

    units: Sequence[Unit]
    candidates: Sequence[int]
    """How many rows each unit has to learn."""
    read: Callable[[Unit], Samples]
    """Gives the same on every worker and every time. Labels that must not be learnt are NaN."""
    tokens: Sequence[int] | None = None
    """How many history tokens each unit holds."""


@dataclass(frozen=True)
class Window:
    """Units that are shuffled together, and the steps `first ... first + steps` that they feed."""

    epoch: int
    units: Ints
    first: int
    steps: int


class Plan:
    """`pilot` is a random part of the data, the same on every worker, for fitting and estimates."""

    def __init__(self, data: TrainingData[Any], config: TrainConfig) -> None:
        self._data = data
        self._config = config
        self._declared = np.maximum(np.asarray(data.candidates, np.int64), 1)
        self.pilot, self.pilot_share = self._read_pilot()
        self.candidates = self.pilot.candidates / self.pilot_share
        self._samples_per_candidate = len(self.pilot) / self.pilot.candidates
        parts = (self._declared, self.pilot.key, self.pilot.labels)
        self.digest = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
        self.batch_size = config.batch_size or self._scaled_batch_size()
        self.windows = list(self._windows(_nbytes(self.pilot) / self.pilot_share))
        self.steps = sum(window.steps for window in self.windows)

    def batches(self, done: int, rank: int, workers: int) -> Iterator[tuple[int, Samples]]:
        """One worker's part, maybe empty, of each step after the first `done`, with its epoch."""
        windows = [window for window in self.windows if window.first + window.steps > done]
        loaded = ((window, *self._load(window, rank, workers)) for window in windows)
        for window, samples, step_of in prefetched(loaded, min(self._config.prefetch, 1)):
            order = np.argsort(step_of, kind="stable")
            offsets = offsets_of(np.bincount(step_of, minlength=window.steps))
            for step in range(max(done - window.first, 0), window.steps):
                yield window.epoch, samples.take(order[offsets[step] : offsets[step + 1]])
            del samples

    def _read(self, unit: int) -> Samples:
        samples = self._data.read(self._data.units[unit])
        useful = ~np.isnan(samples.labels).all(axis=1) & (samples.weight > 0)
        return downsample(select(samples, useful), self._config.keep_negatives, self._config.seed)

    def _order(self, epoch: int) -> Ints:
        return np.random.default_rng([self._config.seed, epoch]).permutation(len(self._declared))

    def _read_pilot(self) -> tuple[Samples, float]:
        parts, rows, size, declared = [], 0, 0, 0
        for unit in self._order(0):
            parts.append(part := self._read(unit))
            rows, size = rows + part.candidates, size + _nbytes(part)
            declared += int(self._declared[unit])
            if rows >= _PILOT_CANDIDATES or (rows and size >= self._config.shuffle_memory):
                break
        if not rows:
            raise RanklineError(
                "No training row has a known label and a weight above 0. "
                "Add earlier logs, or shorten train.holdout."
            )
        return Samples.concatenate(parts), declared / int(self._declared.sum())

    def _scaled_batch_size(self) -> int:
        """Near the square root of the rows: a small table needs steps, a large one throughput."""
        size = 2 ** round(math.log2(0.6 * math.sqrt(self.candidates)))
        tokens_per_candidate = max(len(self.pilot.history_time), 1) / self.pilot.candidates
        least, most = _BATCH_LIMITS
        return int(max(least, min(size, most, _BATCH_TOKENS / tokens_per_candidate)))

    def _windows(self, nbytes: float) -> Iterator[Window]:
        count, first = math.ceil(nbytes / self._config.shuffle_memory), 0
        for epoch in range(self._config.epochs):
            order = self._order(epoch)
            shares = self._declared[order] / self._declared.sum()
            number = ((np.cumsum(shares) - shares / 2) * count).astype(np.int64)
            cuts = np.flatnonzero(np.diff(number)) + 1
            for units, part in zip(np.split(order, cuts), np.split(shares, cuts), strict=True):
                steps = max(1, round(part.sum() * self.candidates / self.batch_size))
                yield Window(epoch, units, first, steps)
                first += steps

    def _load(self, window: Window, rank: int, workers: int) -> tuple[Samples, Ints]:
        """Lays the units end to end by cost. Two workers share a unit that spans their border."""
        costs = self._unit_costs(window.units)
        starts = np.cumsum(costs) - costs
        borders = np.array([-np.inf, *(costs.sum() * np.arange(1, workers) / workers), np.inf])
        lows, highs = np.clip((borders[rank : rank + 2, None] - starts) / costs, 0, 1)
        parts, steps = [], []
        for unit, low, high in zip(window.units, lows, highs, strict=True):
            if low < high:
                samples = self._read(unit)
                order, place = _spread(samples, [self._config.seed, window.epoch, int(unit)])
                within, step = np.modf(place * window.steps)
                mine = (low <= within) & (within < high)
                parts.append(samples.take(order[mine]))
                steps.append(step[mine].astype(np.int64) % window.steps)
        return Samples.concatenate(parts), np.concatenate(steps)

    def _unit_costs(self, units: Ints) -> Doubles:
        candidates = self._declared[units].astype(np.float64)
        if self._data.tokens is None:
            return candidates
        samples = candidates * self._samples_per_candidate
        tokens = np.asarray(self._data.tokens)[units]
        return samples * attention_cost(tokens / samples, candidates / samples)


def attention_cost(tokens: Doubles, candidates: Doubles) -> Doubles:
    """A sample's work: each token and candidate passes the layers and reads the history."""
    return (1 + tokens + candidates) * (1 + tokens / _ATTENTION_BREAK_EVEN)


def _spread(samples: Samples, seed: list[int]) -> tuple[Ints, Doubles]:
    """Shuffles the samples around a circle of length 1, each taking room by its cost."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(samples))
    sizes = (np.diff(samples.history_offsets), np.diff(samples.candidate_offsets))
    costs = attention_cost(*sizes)[order]
    return order, ((np.cumsum(costs) - costs / 2) / max(costs.sum(), 1) + random.random()) % 1


def _nbytes(value: Any) -> int:
    if is_dataclass(value):
        return sum(_nbytes(getattr(value, field.name)) for field in fields(value))
    return sum(map(_nbytes, value)) if isinstance(value, tuple) else int(value.nbytes)
