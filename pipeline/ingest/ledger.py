"""What ingest remembers: which files it has read, and what became of their rows.

Each version of a clean table has a `Ledger`. The `Head` names the version of every table and is
written last, so the tables move together or not at all.
"""

import datetime as dt
from collections import Counter
from collections.abc import Mapping
from typing import Self

from ...features.errors import RanklineError
from ...models.records import Record
from ...models.storage import Folder
from ..delta import DataFile, Table, state_name
from .schema import Reading

REPEATED = "repeats the unique columns"
"""The reason for a row that `unique` sets aside."""


def clean_table(workspace: Folder, name: str) -> Table:
    return Table(workspace / "tables" / name)


class Head(Record):
    versions: dict[str, int] = {}
    retired: dict[str, int] = {}
    """The last versions of tables whose source the project no longer names."""
    horizon: dt.date | None = None
    """The latest day of the logs that any run has reached. Samples up to it may exist."""

    @classmethod
    def of(cls, workspace: Folder) -> Self:
        return cls.load(workspace / "tables", "head.json") or cls()

    def save(self, workspace: Folder) -> None:
        (workspace / "tables").write("head.json", self.encode())


class Seen(Record):
    """A source file as it was last listed."""

    stamp: str
    """Its size and time of change."""
    content: str
    """The key of its `Content`."""


class Content(Record):
    """The rows of a source file. Files with the same bytes are one content."""

    path: str
    pieces: tuple[int, int]
    """The first number of its pieces and the one after the last."""
    generation: int = 0
    """Counts the runs that found new files."""
    posted: bool = False
    """Written by the server, not by the source."""
    read: int = 0
    days: dict[dt.date, int] = {}
    """The rows that were not rejected for a fault."""
    faults: dict[str, int] = {}
    """The other rows, by reason."""
    columns: tuple[str, ...] = ()
    """Which of the wanted source columns it has."""

    @property
    def numbers(self) -> range:
        return range(*self.pieces)

    def without(self, days: Mapping[dt.date, int]) -> Self:
        """As if so many of each day's rows had never been in the file."""
        left = Counter(self.days) - Counter(days)
        gone = sum(self.days.values()) - left.total()
        return self.model_copy(update={"days": dict(left), "read": self.read - gone})


class Stored(Record):
    """A file of a clean table."""

    file: DataFile
    start: int = 0
    """Without time: the `origin` at which its run of the source's rows began."""
    days: dict[dt.date, tuple[int, int]] = {}
    """Each day's rows, and the sum of their hashes."""
    repeats: int = 0
    """Rows equal to an earlier one in the file."""
    memory: int = 0
    """Its bytes once read."""
    rejects: DataFile | None = None
    """For rows that `unique` set aside: their entries in the rejects table."""


class FileAccount(Record):
    path: str
    read: int
    rejected: int
    """For a fault; rows that `unique` sets aside are counted for the whole table only."""
    reasons: dict[str, int]
    """The commonest first."""
    days: tuple[dt.date, ...]


class Account(Record):
    """`read = kept + rejected`, over the files that the table now stands for."""

    files: int
    read: int
    kept: int
    rejected: int
    reasons: dict[str, int]
    """The commonest first."""
    repeats: int
    """Kept rows that equal another kept row in every stored column."""
    copies: int
    """Files left unread because they have the same bytes as another."""
    versions: int | None = None
    """For users and items: the rows of the table."""
    snapshot: bool = False
    """Users or items without `time`: the first snapshot holds for all earlier times."""


class Ledger(Record):
    reading: Reading
    path: str = ""
    """The source's `path` setting."""
    seen: dict[str, Seen] = {}
    contents: dict[str, Content] = {}
    pieces: int = 0
    """How many piece numbers have been given out."""
    kept: tuple[Stored, ...] = ()
    """By day and user; in a table without time, in the order of the source."""
    set_aside: tuple[Stored, ...] = ()
    """Rows that `unique` left out. They come back if the row that they repeat goes."""
    rejects: tuple[DataFile, ...] = ()
    repeats: int = 0

    @classmethod
    def of(cls, workspace: Folder, name: str, version: int) -> Self:
        folder = clean_table(workspace, name).folder
        if ledger := cls.load(folder, state_name(version)):
            return ledger
        raise RanklineError(
            f"{folder} has no version {version} any more. Only the current version, and those "
            "that kept models were trained on, outlast a vacuum."
        )

    def account(self) -> Account:
        reasons: Counter[str] = Counter()
        for content in self.contents.values():
            reasons.update(content.faults)
        reasons[REPEATED] = sum(stored.file.rows for stored in self.set_aside)
        rows = sum(stored.file.rows for stored in self.kept)
        versioned = self.reading.versioned
        # Most rows of a snapshot change nothing, so they outnumber the versions that they add.
        accepted = sum(sum(content.days.values()) for content in self.contents.values())
        return Account(
            files=len(self.contents),
            read=sum(content.read for content in self.contents.values()),
            kept=accepted if versioned else rows,
            rejected=reasons.total(),
            reasons=dict((+reasons).most_common()),
            repeats=self.repeats,
            copies=len(self.seen) - len({seen.content for seen in self.seen.values()}),
            versions=rows if versioned else None,
            snapshot=versioned and not self.reading.timed,
        )

    def file_accounts(self) -> list[FileAccount]:
        return [
            FileAccount(
                path=content.path,
                read=content.read,
                rejected=sum(content.faults.values()),
                reasons=dict(Counter(content.faults).most_common()),
                days=tuple(sorted(content.days)),
            )
            for content in sorted(self.contents.values(), key=lambda content: content.path)
        ]
