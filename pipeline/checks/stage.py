"""What the checks before and after sample building share: scan, judge, store."""

import datetime as dt
from collections.abc import Iterable, Sequence

from ...features.errors import UsageError
from ...features.progress import Progress
from ...features.times import NO_DAY
from ...models.storage import Folder
from ..tasks import TaskRunner
from .config import ChecksConfig
from .measures import Measure, judge
from .profiles import Profile
from .results import Check, Finding, Results, Stage, refused_days
from .scan import Subject, digest, scan


class StageRun:
    """`inputs` is whatever decides the results, besides the subjects' rows and the settings."""

    def __init__(
        self,
        workspace: Folder,
        stage: Stage,
        subjects: Sequence[Subject],
        config: ChecksConfig,
        run: TaskRunner,
        inputs: object,
    ) -> None:
        self._workspace, self._stage, self._subjects = workspace, stage, subjects
        self._run, self._accepted = run, {*config.accept_days, *config.skip_days}
        self._last_day = max(subjects[0].digests(), default=NO_DAY)
        self._refused = refused_days(workspace)
        # A day that has stopped a run once does not stop those for later days.
        behind = {day for day, last in self._refused.items() if last < self._last_day}
        skipped = (*config.skip_days, *sorted(behind - self._accepted))
        self.config = config.model_copy(update={"skip_days": skipped})
        """The settings, with the days that have been set aside among `skip_days`."""
        contents = [(each.name, each.rules, each.digests()) for each in subjects]
        self._key = digest(contents, config, sorted(config.model_fields_set), inputs)
        self._rows = 0
        self._findings: list[Finding] = []

    def known(self) -> Results | None:
        """The last results, if nothing has changed since."""
        stored = Results.stored(self._workspace, self._stage)
        return stored if stored and stored.key == self._key else None

    def scan(self, progress: Progress) -> dict[str, dict[dt.date, Profile]]:
        """Checks the rows, and returns the profile of each table's days."""
        tables = scan(self._workspace, self._stage, self._subjects, self._run, progress)
        days = [day for table in tables.values() for day in table.values()]
        self._rows = sum(day.profile.rows for day in days)
        self._findings = [finding for day in days for finding in day.findings]
        return {
            name: {date: day.profile for date, day in table.items()}
            for name, table in tables.items()
        }

    def conclude(
        self,
        measures: Sequence[Measure],
        checks: Iterable[Check] = (),
        findings: Iterable[Finding] = (),
    ) -> Results:
        """Judges the measures and stores the results, with any other checks and their findings."""
        judged = self._run(judge, [measures])[0] if measures else []
        found = (*findings, *self._findings, *judged)
        excused = {*self._accepted, *self.config.skip_days}
        failing = {each.day for each in found if each.day} - self._accepted
        stored = Results.stored(self._workspace, self._stage)
        # A run for an earlier date learns nothing about the days that it hides.
        refused = {d: v for d, v in stored.refused.items() if d > self._last_day} if stored else {}
        refused |= {day: self._refused.get(day, self._last_day) for day in sorted(failing)}
        rules = [rule for each in self._subjects for rule in (*each.rules, *each.own)]
        every = (*(rule.check for rule in rules), *(each.check for each in measures), *checks)
        results = Results(
            key=self._key,
            rows=self._rows,
            checks=tuple(dict.fromkeys(every)),
            findings=tuple(
                each.model_copy(update={"accepted": True}) if each.day in excused else each
                for each in found
            ),
            refused=refused,
        )
        results.save(self._workspace, self._stage)
        return results


def unknown_name(key: str, name: str, kind: str, choices: Iterable[str]) -> UsageError:
    listed = ", ".join(dict.fromkeys(choices))
    return UsageError(f'checks.{key}: the project has no {kind} "{name}". Choose from {listed}.')
