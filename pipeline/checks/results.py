"""What a stage of checks found, as kept under `checks/` in the workspace. Imports nothing heavy."""

import datetime as dt
from collections.abc import Iterable
from typing import Literal, Self, get_args

from ...features.errors import Refused
from ...models.records import Record
from ...models.storage import Folder
from .config import ChecksConfig

Stage = Literal["tables", "samples"]
_SHOWN = 12


class Check(Record):
    """One thing that was checked."""

    name: str
    table: str
    subject: str = ""
    """A column, feature or label."""
    limit: str = ""
    """What was required, in words."""


class Finding(Record):
    """One failure of a check."""

    check: Check
    detail: str
    day: dt.date | None = None
    remedy: str = ""
    """The way out, if there is one besides correcting the logs or setting the day aside."""
    accepted: bool = False
    """It stops no run: the project file lets it pass, or its day has been set aside."""

    def __str__(self) -> str:
        check = self.check
        subject = f', "{check.subject}"' if check.subject else ""
        day = f" on {self.day}" if self.day else ""
        return f"{check.name}: {check.table}{subject}{day}: {self.detail}"


class Results(Record):
    key: str
    """Equal for two runs with the same data and settings."""
    rows: int
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]
    refused: dict[dt.date, dt.date]
    """The days that stopped a run and still fail, each with the logs' last day at that time."""

    @classmethod
    def stored(cls, workspace: Folder, stage: Stage) -> Self | None:
        return cls.load(workspace / "checks", f"{stage}.json")

    def save(self, workspace: Folder, stage: Stage) -> None:
        (workspace / "checks").write(f"{stage}.json", self.encode())

    @property
    def passed(self) -> bool:
        return all(finding.accepted for finding in self.findings)

    @property
    def summary(self) -> str:
        summary = f"{len(self.checks)} checks on {self.rows:,} rows"
        if count := sum(finding.accepted for finding in self.findings):
            summary += f"; known failures: {count}"
        if days := _listed(self.refused):
            summary += f"; kept out of training: {days}"
        return summary

    def require_passed(self) -> None:
        """Raises `Refused`, naming each failed check, what it failed on, and the ways out."""
        failed = [finding for finding in self.findings if not finding.accepted]
        if not failed:
            return
        lines = ["The data did not pass its checks:", *(f"  {each}" for each in failed[:_SHOWN])]
        if len(failed) > _SHOWN:
            lines.append(f"  And {len(failed) - _SHOWN} more, which `rankline report` lists.")
        if days := _listed(finding.day for finding in failed):
            lines.append(
                "Correct the logs and run again. Or add to `checks` in the project file "
                f"`accept_days: [{days}]` if those rows are sound, or `skip_days: [{days}]` to "
                "train without them. Left alone, they are skipped once a newer day passes."
            )
        remedies = dict.fromkeys(finding.remedy for finding in failed[:_SHOWN] if finding.remedy)
        raise Refused("\n".join([*lines, *remedies]))


def refused_days(workspace: Folder) -> dict[dt.date, dt.date]:
    """`Results.refused` of both stages."""
    stages = filter(None, (Results.stored(workspace, stage) for stage in get_args(Stage)))
    pairs = [pair for results in stages for pair in results.refused.items()]
    return dict(sorted(pairs, reverse=True))


def skipped_days(workspace: Folder, config: ChecksConfig) -> frozenset[dt.date]:
    """The days to keep out of training and holdout."""
    return frozenset((refused_days(workspace).keys() - config.accept_days) | {*config.skip_days})


def _listed(days: Iterable[dt.date | None]) -> str:
    ordered = sorted({str(day) for day in days if day})
    return ", ".join(ordered if len(ordered) <= _SHOWN else [*ordered[:_SHOWN], "..."])
