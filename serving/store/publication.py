"""What one generation of the store holds, and which posted actions it takes the place of."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from ...features.arrays import Flags, Ints
from ...features.config import IMPRESSION
from ...features.ids import hash_ids
from ...features.section import DAY_MS
from ...features.spec import LONGEST_DAY_MS, FeatureSpec, Kind
from ...features.times import ALWAYS
from .records import ACTION, GENERATION, TIME, action_prints

Source = Literal["users", "items"]


class Publication(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    generation: int
    key: str
    """Equal for two publications of the same logs and settings."""
    date: dt.date | None = None
    """The last day of logs."""
    watermark: int
    specs: tuple[FeatureSpec, ...]
    """The feature settings that it was made for."""
    row_actions: tuple[str, ...] = (IMPRESSION,)
    """The actions that come from impression rows. All others come from events."""
    row_spans: tuple[int, ...] = ()
    """The starts and ends, in turn, of the times that the impression logs cover."""
    event_spans: tuple[int, ...] = ()
    since: dict[str, int] = {}
    """For each action that is kept, from when; `ALWAYS` if all of it is."""
    counts_since: int = ALWAYS
    users_since: int = ALWAYS
    last_action: int = ALWAYS

    def is_after(self, date: dt.date | None) -> bool:
        """Whether a run for this date would go back in time. None is all the logs."""
        return date is not None and self.date is not None and date < self.date

    def covers(self, actions: Ints) -> Flags:
        """Whether the logs are complete at each action's time, so that they alone count."""
        from_rows = (actions[:, ACTION, None] == self._row_hashes).any(axis=1)
        rows, events = (spans.searchsorted(actions[:, TIME], "right") for spans in self._spans)
        covered: Flags = np.where(from_rows, rows, events) % 2 == 1
        return covered

    def columns(self, source: Source) -> dict[str, set[Kind]]:
        kinds: dict[str, set[Kind]] = {}
        for spec in self.specs:
            for column, own in spec.columns(source).items():
                kinds.setdefault(column, set()).update(own)
        return kinds

    def counted_for(self, spec: FeatureSpec) -> int | None:
        """The first of `specs` whose daily counts include all that this spec reads."""
        fitting = (place for place, own in enumerate(self.specs) if _counted(spec) <= _counted(own))
        return next(fitting, None)

    def earliest(self, spec: FeatureSpec) -> int:
        """The earliest request whose features, by this spec, need nothing that was left out."""
        needs = [(self.since[action], spec.lookback_of(action)) for action in spec.actions]
        needs += [(self.counts_since, spec.stat_days * DAY_MS)] if spec.item_stats else []
        limits = (since + span + LONGEST_DAY_MS for since, span in needs if since != ALWAYS)
        return max([self.users_since, *limits])

    def lacks(self, spec: FeatureSpec) -> str | None:
        """What a model with this spec needs and the store does not hold."""
        sources: tuple[Source, ...] = ("users", "items")
        for source in sources:
            held = self.columns(source)
            for column, kinds in spec.columns(source).items():
                if not kinds <= held.get(column, set()):
                    return f'the column "{column}" of the {source}'
        for action in spec.actions:
            if action not in self.since:
                return f'the action "{action}"'
        if self.counted_for(spec) is None:
            return "the daily counts behind its item_stats"
        if self.earliest(spec) > self.watermark:
            return "enough of the past for its longest window"
        return None

    @cached_property
    def _row_hashes(self) -> Ints:
        return hash_ids(self.row_actions)

    @cached_property
    def _spans(self) -> tuple[Ints, Ints]:
        return np.array(self.row_spans, np.int64), np.array(self.event_spans, np.int64)


def _counted(spec: FeatureSpec) -> set[tuple[str, str | None, str]]:
    counters = spec.item_stats
    return {(spec.timezone, each.column, action) for each in counters for action in each.actions}


@dataclass(frozen=True)
class Generation:
    publication: Publication
    twins: Ints
    """Sorted prints of what was published though the logs do not cover its time, and so may have
    been posted too: a label's action just after midnight, or a posted version read back."""

    def live(self, posted: Ints) -> Ints:
        """The posted actions that still count."""
        earlier = posted[:, GENERATION] < self.publication.generation
        if not earlier.any():
            return posted
        replaced = self.publication.covers(posted)
        if len(self.twins) and (posted[:, TIME] <= self.publication.last_action).any():
            replaced |= self.has_twins(action_prints(posted))
        kept: Ints = posted[~(earlier & replaced)]
        return kept

    def has_twins(self, prints: Ints) -> Flags:
        found: Flags = self.twins.searchsorted(prints, "right") > self.twins.searchsorted(prints)
        return found
