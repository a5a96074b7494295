"""The record of each run, kept as one JSON file under `runs/` in the workspace."""

import datetime as dt
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..features.errors import RanklineError
from ..models.storage import Folder

FORMAT = 1
State = Literal["done", "skipped", "failed", "refused"]


@dataclass(frozen=True)
class StepRecord:
    name: str
    state: State
    seconds: float = 0.0
    rows: int | None = None
    summary: str = ""
    outputs: dict[str, Any] = field(default_factory=dict)


@dataclass
class RunRecord:
    """Saved after every step, so a run that is under way shows what it has finished."""

    id: str
    workflow: str
    date: str | None
    """The `--date`, or else the last day of the logs once that is known."""
    started: str
    until: str | None = None
    state: Literal["running", "done", "failed", "refused"] = "running"
    error: str | None = None
    steps: list[StepRecord] = field(default_factory=list)


class Runs:
    def __init__(self, workspace: Folder) -> None:
        self._folder = workspace / "runs"

    def all(self) -> list[RunRecord]:
        """Oldest first."""
        return [self._read(name) for name in self._names()]

    def latest(self) -> RunRecord | None:
        names = self._names()
        return self._read(names[-1]) if names else None

    def begin(self, workflow: str, date: dt.date | None, until: str | None = None) -> RunRecord:
        """Call with the workspace's lock held: a run still marked as running is then dead."""
        last = self.latest()
        if last and last.state == "running":
            last.state, last.error = "failed", "The run was killed."
            self.save(last)
        run = RunRecord(
            id=f"{int(last.id) + 1 if last else 1:08}",
            workflow=workflow,
            date=date.isoformat() if date else None,
            started=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
            until=until,
        )
        self.save(run)
        return run

    def save(self, run: RunRecord) -> None:
        self._folder.write(f"{run.id}.json", json.dumps({"format": FORMAT, **asdict(run)}).encode())

    def _names(self) -> list[str]:
        return [name for name in self._folder.files() if name.endswith(".json")]

    def _read(self, name: str) -> RunRecord:
        content = json.loads(self._folder.read(name))
        if (found := content.pop("format")) != FORMAT:
            raise RanklineError(
                f"{self._folder / name} has format {found}; this Rankline reads {FORMAT}. "
                "Upgrade Rankline."
            )
        return RunRecord(**content | {"steps": [StepRecord(**step) for step in content["steps"]]})
