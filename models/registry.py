"""A workspace's model versions, and which of them take traffic. Imports nothing heavy.

Under `models/` in the workspace:

    claims/3              reserves the number for one training run
    versions/3/           the bundle, holdout scores and long records
    records/3.json        written last: the version exists once this does
    routing/0000000007.json    one file for each change; the highest holds
"""

import datetime as dt
from collections.abc import Callable, Iterator
from typing import Any

from ..features.errors import UsageError
from .records import CanaryRates, Evaluation, Quarantine, Routing, Training, Version
from .storage import Folder


class Registry:
    """Routing may be changed by anyone at any time; all other writes need the workspace's lock."""

    def __init__(self, workspace: Folder) -> None:
        self.workspace = workspace
        self.folder = workspace / "models"

    def versions(self) -> list[Version]:
        """The kept versions, oldest first."""
        found = (self.find(str(number)) for number in self._numbers("records"))
        return [record for record in found if record is not None]

    def find(self, version: str | None) -> Version | None:
        if version is None or not (version.isascii() and version.isdigit() and len(version) < 20):
            return None
        return Version.load(self.folder, f"records/{version}.json")

    def get(self, version: str) -> Version:
        """Raises `UsageError` if there is no such version."""
        if (record := self.find(version)) is not None:
            return record
        kept = ", ".join(map(str, self._numbers("records")))
        remedy = f"The kept versions are {kept}." if kept else "Train one with `rankline run`."
        raise UsageError(f'{self.workspace} has no model version "{version}". {remedy}')

    def champion(self) -> Version | None:
        return self.find(self.routing().champion)

    def chosen(self, version: str | None) -> Version:
        """The version that a user named, or else the champion."""
        if version is None and (version := self.routing().champion) is None:
            remedy = (
                "Name one with --version" if self.versions() else "Train one with `rankline run`"
            )
            raise UsageError(f"{self.workspace} has no champion model yet. {remedy}.")
        return self.get(version)

    def ancestry(self, version: str | None) -> Iterator[Version]:
        """A version, its parent and so on, for as long as they are kept."""
        while (record := self.find(version)) is not None:
            yield record
            version = record.parent

    def files(self, version: str) -> Folder:
        """Everything that is deleted with the version."""
        return self.folder / "versions" / version

    def bundle(self, version: str) -> Folder:
        return self.files(version) / "bundle"

    def claim(self, run: str) -> str:
        """The number for a new version. A run that was cut short gets its own number back."""
        while True:
            last = max(self._numbers("claims"), default=0)
            unfinished = last > 0 and self.find(str(last)) is None
            if unfinished and self.folder.read(f"claims/{last}") == run.encode():
                return str(last)
            if self.folder.create(f"claims/{last + 1}", run.encode()):
                return str(last + 1)

    def save(self, record: Version) -> None:
        self.folder.write(f"records/{record.version}.json", record.encode())

    def amend(self, version: str, **changes: Any) -> Version:
        """Adds metrics or a verdict to a record."""
        record = self.get(version).model_copy(update=changes)
        self.save(record)
        return record

    def training(self, version: str) -> Training:
        return Training.load(self.files(version), "training.json") or Training()

    def save_training(self, version: str, training: Training) -> None:
        self.files(version).write("training.json", training.encode())

    def evaluation(self, version: str) -> Evaluation | None:
        return Evaluation.load(self.files(version), "evaluation.json")

    def save_evaluation(self, version: str, evaluation: Evaluation) -> None:
        self.files(version).write("evaluation.json", evaluation.encode())

    def quarantine(self) -> Quarantine:
        return Quarantine.load(self.folder, "quarantine.json") or Quarantine()

    def save_quarantine(self, quarantine: Quarantine) -> None:
        self.folder.write("quarantine.json", quarantine.encode())

    def canary_rates(self) -> CanaryRates | None:
        """The last comparison of the present canary with the present champion."""
        rates, routing = CanaryRates.load(self.folder, "canary.json"), self.routing()
        if rates and (rates.champion, rates.canary) == (routing.champion, routing.canary):
            return rates
        return None

    def save_canary_rates(self, rates: CanaryRates) -> None:
        self.folder.write("canary.json", rates.encode())

    def routing(self) -> Routing:
        last = max(self._numbers("routing"), default=0)
        return Routing.load(self.folder, f"routing/{last:010d}.json") or Routing()

    def move(self, reason: str, change: Callable[[Routing], dict[str, Any]]) -> Routing:
        """Sets the fields that `change` returns, atomically. A lost race calls it again."""
        while True:
            old = self.routing()
            new = old.model_copy(update=change(old))
            if new == old:
                return old
            for version in new.needed - old.needed:
                self.get(version)
                if version in old.pruned:
                    raise UsageError(f"Version {version} was pruned. Choose a newer one.")
            if old.canary not in (None, new.canary, *new.served):
                # A canary that was withdrawn must not be deployed when its day is run again.
                new = new.model_copy(update={"served": (*new.served, old.canary)})
            now = dt.datetime.now(dt.UTC)
            stamp = {"sequence": old.sequence + 1, "reason": reason, "moved": now}
            new = new.model_copy(update=stamp)
            if self.folder.create(f"routing/{new.sequence:010d}.json", new.encode()):
                return new

    def promote(self, version: str, reason: str = "promoted") -> Routing:
        """Makes a version the champion, which ends its own time as canary or shadow."""

        def change(old: Routing) -> dict[str, Any]:
            if old.champion == version:
                return {}
            earlier = (*old.earlier, old.champion) if old.champion else ()
            return _crowned(old, version, tuple(name for name in earlier if name != version))

        return self.move(reason, change)

    def rollback(self) -> Routing:
        """Returns to the champion before this one. Done again, it goes further back."""

        def change(old: Routing) -> dict[str, Any]:
            if old.previous is None:
                raise UsageError(
                    "There is no earlier champion to roll back to. "
                    "Choose a version from `rankline status` and use `rankline promote`."
                )
            return _crowned(old, old.previous, old.earlier[:-1])

        return self.move("rolled back", change)

    def set_canary(self, version: str | None, share: float = 0.0, reason: str = "") -> Routing:
        """Gives a version a share of the users. None, or a share of 0, ends the canary."""
        if not 0 <= share <= 1:
            raise UsageError(f"The canary's share is {share}; give one from 0 to 1, such as 0.05.")

        def change(old: Routing) -> dict[str, Any]:
            if version is None or share == 0:
                return {"canary": None, "share": 0.0}
            _require_other_champion(old, version)
            return {"canary": version, "share": share}

        return self.move(reason or "canary changed", change)

    def set_shadow(self, version: str | None) -> Routing:
        """Has a version score requests without answering them. None ends that."""

        def change(old: Routing) -> dict[str, Any]:
            if version is not None:
                _require_other_champion(old, version)
            return {"shadow": version}

        return self.move("shadow changed", change)

    def prune(self, keep: int) -> list[str]:
        """Deletes all but the newest `keep` versions and those that routing needs."""
        records = {record.version: record for record in self.versions()}
        claimed = [str(number) for number in self._numbers("claims")]

        def change(old: Routing) -> dict[str, Any]:
            kept = {*list(records)[-keep:], *old.needed} - set(old.pruned)
            # A refit's parent is what the gate measured, and where the next run may have to start.
            kept |= {
                r.parent for r in records.values() if r.version in kept and r.refit and r.parent
            }
            # The newest claim holds the count, and the checkpoints of a run that may be resumed.
            going = tuple(v for v in claimed if v not in kept and v != claimed[-1])
            if not going:
                return {}
            return {
                "pruned": going,
                "earlier": tuple(name for name in old.earlier if name in kept),
                "served": tuple(name for name in old.served if name in kept),
            }

        # Routing gives them up first, so that a racing promotion either wins or is refused.
        going = [version for version in self.move("pruned", change).pruned if version in claimed]
        for version in going:
            self.folder.delete(f"records/{version}.json")
            self.files(version).clear()
            self.folder.delete(f"claims/{version}")
        return [version for version in going if version in records]

    def _numbers(self, name: str) -> list[int]:
        stems = (file.removesuffix(".json") for file in (self.folder / name).files())
        return sorted(int(stem) for stem in stems if stem.isdigit())


def _crowned(old: Routing, version: str, earlier: tuple[str, ...]) -> dict[str, Any]:
    changes: dict[str, Any] = {
        "champion": version,
        "earlier": earlier,
        "served": tuple(dict.fromkeys((*old.served, version))),
    }
    if old.canary == version:
        changes |= {"canary": None, "share": 0.0}
    if old.shadow == version:
        changes["shadow"] = None
    return changes


def _require_other_champion(routing: Routing, version: str) -> None:
    if routing.champion is None:
        raise UsageError(f"There is no champion yet. Use `rankline promote {version}` first.")
    if routing.champion == version:
        raise UsageError(f"Version {version} is the champion. Choose another version.")
