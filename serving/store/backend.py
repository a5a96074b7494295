"""What the online store needs from a database. Everything here is bytes; online.py gives it sense.

A database holds the published generations, each a blob per user and a few files, and what has been
posted since. A post goes into one journal, which replicas follow, and onto its user's own list.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from ...features.errors import RanklineError

JOURNAL_PAGE = 128
"""The most journal entries that one read returns."""


class StoreUnavailable(RanklineError):
    """The store cannot answer, so nothing may be scored or acknowledged."""


class Kind(IntEnum):
    ACTIONS = 0
    USERS = 1
    ITEMS = 2


class Post(NamedTuple):
    """One record, dropped if its `id` was posted before. 0 stands for no id and for no user.

    With no `content`, only the id is remembered.
    """

    id: int
    user: int
    content: bytes


class Entry(NamedTuple):
    """The records of one `append`, joined."""

    position: int
    kind: Kind
    content: bytes


class UserBytes(NamedTuple):
    published: bytes
    actions: bytes
    updates: bytes


@dataclass(frozen=True)
class Page:
    """One consistent read."""

    exists: bool
    """Whether the generation that was asked for is still whole."""
    users: list[UserBytes]
    journal: list[Entry]
    head: int
    """The position of the latest entry ever made."""


class Backend(Protocol):
    """Every method raises `StoreUnavailable` if the database fails. Threads may share one."""

    def read(self, generation: int, users: Sequence[int], after: int) -> Page:
        """The users' bytes, and the first journal entries past position `after`."""

    def append(
        self, kind: Kind, posts: Sequence[Post], names: dict[int, str], now: int
    ) -> list[bool]:
        """Stores all the posts or none, durably. Says which were new."""

    def names(self, hashes: Sequence[int]) -> list[str | None]: ...

    def latest(self) -> bytes | None:
        """The description of the newest committed generation."""

    def file(self, generation: int, name: str) -> bytes | None: ...

    def stage_users(self, generation: int, blobs: dict[int, bytes]) -> None: ...

    def stage_file(self, generation: int, name: str, content: bytes) -> None: ...

    def stage_names(self, names: dict[int, str]) -> None: ...

    def commit(self, generation: int, description: bytes) -> None: ...

    def keep_only(self, generation: int) -> None:
        """Drops every other generation, committed or not. Publishing starts with this."""

    def shorten(self, kind: Kind, changes: dict[int, tuple[int, bytes]]) -> None:
        """For each user, replaces that many leading bytes of the list; later posts stay."""

    def rewrite(self, entries: Sequence[Entry]) -> None:
        """Replaces journal entries; an empty one is removed."""

    def forget_ids(self, before: int) -> None: ...

    def report(self, replica: str, content: bytes | None) -> None:
        """Leaves a replica's metrics for the others to show; None removes them."""

    def reports(self) -> dict[str, bytes]: ...

    def close(self) -> None: ...
