"""Decides which day to run, and when."""

import datetime as dt
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from croniter import croniter
from obstore.exceptions import BaseError as StorageError

from .failures import explained
from .project import Project
from .runs import Runs, StepRecord
from .terminal import console, errors

_DAY = dt.timedelta(days=1)
_REFUSED = 3


class Clock:
    def now(self) -> dt.datetime:
        return dt.datetime.now(dt.UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Scheduler:
    """Each firing of the cron line makes the day before it due."""

    project: Project
    workflow: str
    run: Callable[[dt.date | None, str | None], int]
    """Runs the workflow for a day, up to a step or whole, and returns the exit status."""
    settle: float
    """Seconds without a new file after which a day that has rows counts as complete."""
    patience: float
    """Seconds after its firing at which a day is run with whatever has come."""
    clock: Clock

    def forever(self) -> None:
        while True:
            try:
                failed = self.catch_up() not in (0, _REFUSED)
                idle = failed or not self.due()
            except (OSError, StorageError) as error:
                errors.print(str(explained(error)))
                failed = idle = True
            now = self.clock.now()
            if failed:
                wake = now + dt.timedelta(seconds=max(self.settle, 60))
            else:
                wake = self._next(now + dt.timedelta(seconds=1))
            if idle:
                console.print(f"Next run at {wake.astimezone(self._zone):%Y-%m-%d %H:%M %Z}.")
                # In short naps, because a laptop's suspension stops a long one's count.
                while (left := (wake - self.clock.now()).total_seconds()) > 0:
                    self.clock.sleep(min(left, 60))

    def catch_up(self) -> int:
        """Runs the due days in order. A failure ends it, so that the day is tried again."""
        worst = 0
        for day in self.due():
            status = self._await_logs(day) or self.run(day, None)
            if status not in (0, _REFUSED):
                return status
            worst = worst or status
        return worst

    def due(self) -> list[dt.date]:
        """The days after the last one that ran to an answer; at first, only the latest."""
        now = self.clock.now().astimezone(self._zone) + dt.timedelta(microseconds=1)
        fired: dt.datetime = croniter(self.project.schedule, now).get_prev(dt.datetime)
        latest = fired.date() - _DAY
        first = max(self._finished_days(), default=latest - _DAY) + _DAY
        days = (first + _DAY * offset for offset in range((latest - first).days + 1))
        return [day for day in days if self._next(self._end(day)).date() == day + _DAY]

    @property
    def _zone(self) -> ZoneInfo:
        return ZoneInfo(self.project.timezone)

    def _end(self, day: dt.date) -> dt.datetime:
        return dt.datetime.combine(day + _DAY, dt.time(), self._zone)

    def _next(self, start: dt.datetime) -> dt.datetime:
        """The first firing at or after `start`."""
        before = start.astimezone(self._zone) - dt.timedelta(milliseconds=1)
        firing: dt.datetime = croniter(self.project.schedule, before).get_next(dt.datetime)
        return firing

    def _finished_days(self) -> Iterator[dt.date]:
        for run in Runs(self.project.folder).all():
            answered = run.state in ("done", "refused") and run.until is None
            if answered and run.workflow == self.workflow and run.date:
                day = dt.date.fromisoformat(run.date)
                # A run by hand that began before the day's end saw only a part of it.
                if dt.datetime.fromisoformat(run.started) >= self._end(day):
                    yield day

    def _await_logs(self, day: dt.date) -> int:
        """Ingests until the day's logs are complete or patience ends; returns ingest's status."""
        deadline = self._next(self._end(day)) + dt.timedelta(seconds=self.patience)
        looked = False
        while self.clock.now() < deadline:
            if status := self.run(None, "ingest"):
                # Only the day's own run can record a refusal, which then lets later days go on.
                return 0 if status == _REFUSED else status
            ingest = self._last_ingest()
            ends: Mapping[str, int | None] = ingest.outputs["ends"]
            logs = ["impressions", *(["events"] if self.project.sources.events else [])]
            reached = min(ends.get(source) or 0 for source in logs) / 1000
            quiet = looked and ingest.state == "skipped"
            if reached >= self._end(day - _DAY if quiet else day).timestamp():
                break
            console.print(f"Waiting for the logs of {day} to be complete.")
            self.clock.sleep(
                min(self.settle, max((deadline - self.clock.now()).total_seconds(), 0))
            )
            looked = True
        return 0

    def _last_ingest(self) -> StepRecord:
        """Another run may have begun since the scheduler's own."""
        runs = reversed(Runs(self.project.folder).all())
        return next(step for run in runs for step in run.steps if "ends" in step.outputs)
