"""The online store: the published logs, and what was posted since. It keeps facts, not features.

Publishing writes a new generation beside the old and then switches to it in one step. The old one,
and the posts that the new one replaces, stay until the next publication, so that a replica can go
on answering from them while it loads the new one.
"""

import itertools
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson

from ...features.arrays import Ints
from ...models.storage import Folder
from .backend import Backend, Entry, Kind, Post, StoreUnavailable
from .embedded import EmbeddedBackend
from .publication import Generation, Publication
from .records import (
    GENERATION,
    ITEM,
    TIME,
    USER,
    Update,
    UserRecord,
    action_prints,
    posted_actions,
    update_prints,
    updates,
)

_WRITE_BYTES = 4 * 2**20
_WRITE_ROWS = 2000
_TWINS = "twins"


def now() -> int:
    return time.time_ns() // 1_000_000


class OnlineStore:
    """`scratch` is a folder on this machine for the files that its replicas map into memory."""

    def __init__(self, backend: Backend, scratch: Path) -> None:
        self.backend, self.scratch = backend, scratch
        self._known: tuple[bytes, Generation] | None = None

    @staticmethod
    def embedded(folder: Path) -> "OnlineStore":
        return OnlineStore(EmbeddedBackend(folder), folder / "mapped")

    @staticmethod
    def redis(url: str, workspace: Folder, cache: Path) -> "OnlineStore":
        """Workspaces may share a server: each keeps a random name for its keys."""
        from .remote import RedisBackend

        if "name" not in (folder := workspace / "serving").files():
            folder.create("name", secrets.token_hex(8).encode())
        name = folder.read("name").decode()
        return OnlineStore(RedisBackend(url, name), cache / name)

    def latest(self) -> Generation | None:
        if (description := self.backend.latest()) is None:
            return None
        known = self._known
        if known is None or known[0] != description:
            if (found := orjson.loads(description).get("format")) != 1:
                raise StoreUnavailable(
                    f"The online store has format {found}, and this release reads format 1. "
                    "Use the release that wrote it, or a new store."
                )
            publication = Publication.model_validate_json(description)
            twins = np.frombuffer(self.file(publication.generation, _TWINS), np.int64)
            known = self._known = description, Generation(publication, twins)
        return known[1]

    def current(self) -> Generation:
        if (generation := self.latest()) is None:
            raise StoreUnavailable("The online store is empty. Publish with `rankline run`.")
        return generation

    def file(self, generation: int, name: str) -> bytes:
        parts: list[bytes] = []
        while not parts or len(parts[-1]) == _WRITE_BYTES:
            if (part := self.backend.file(generation, f"{name}/{len(parts)}")) is None:
                raise StoreUnavailable("The online store changed while it was being read.")
            parts.append(part)
        return b"".join(parts)

    def journal(self, after: int = 0) -> Iterator[list[Entry]]:
        """What was posted past a position, a page at a time."""
        while entries := self.backend.read(0, (), after).journal:
            yield entries
            after = entries[-1].position

    def post_actions(self, actions: Ints, ids: Ints, names: dict[int, str]) -> list[bool]:
        """Stores the actions durably, and says which of them did not repeat an id."""
        current = self.current()
        actions[:, GENERATION] = current.publication.generation
        logged = self._logged(current, actions)
        posts = [
            Post(id_, user, b"" if place in logged else actions[place].tobytes())
            for place, (id_, user) in enumerate(
                zip(ids.tolist(), actions[:, USER].tolist(), strict=True)
            )
        ]
        return self.backend.append(Kind.ACTIONS, posts, names, now())

    def post_updates(self, kind: Kind, posted: Sequence[Update]) -> None:
        posts = [Post(0, each.key if kind == Kind.USERS else 0, each.encode()) for each in posted]
        self.backend.append(kind, posts, {}, now())

    def _logged(self, current: Generation, actions: Ints) -> set[int]:
        """The places of late actions that the published logs hold already."""
        publication = current.publication
        late = np.flatnonzero(actions[:, TIME] <= publication.last_action)
        if not len(late):
            return set()
        users = np.unique(actions[late, USER]).tolist()
        page = self.backend.read(publication.generation, users, after=2**53)
        logs = {
            user: UserRecord.decode(found.published).actions[:, : ITEM + 1]
            for user, found in zip(users, page.users, strict=True)
        }
        twins = late[current.has_twins(action_prints(actions[late]))]
        return set(twins.tolist()) | {
            place
            for place in late.tolist()
            if (logs[int(actions[place, USER])] == actions[place, : ITEM + 1]).all(axis=1).any()
        }

    def begin(self, forget_ids_before: int) -> int:
        """Clears what the current generation replaced, and gives the number of the next one.

        One process at a time may publish. Doing this again after a crash is safe.
        """
        current = self.latest()
        number = current.publication.generation if current else 0
        self.backend.keep_only(number)
        self.backend.forget_ids(forget_ids_before)
        if current is not None:
            self._sweep(current)
        return number + 1

    def stage_users(self, generation: int, records: Iterable[tuple[int, bytes]]) -> None:
        batch, size = {}, 0
        for user, content in records:
            batch[user], size = content, size + len(content)
            if size >= _WRITE_BYTES or len(batch) >= _WRITE_ROWS:
                self.backend.stage_users(generation, batch)
                batch, size = {}, 0
        if batch:
            self.backend.stage_users(generation, batch)

    def stage_names(self, names: Iterable[tuple[int, str]]) -> None:
        remaining = iter(names)
        while batch := dict(itertools.islice(remaining, _WRITE_ROWS)):
            self.backend.stage_names(batch)

    def stage_file(self, generation: int, name: str, content: bytes) -> None:
        for part, start in enumerate(range(0, len(content) + 1, _WRITE_BYTES)):
            piece = content[start : start + _WRITE_BYTES]
            self.backend.stage_file(generation, f"{name}/{part}", piece)

    def commit(self, publication: Publication, twins: Ints) -> None:
        self.stage_file(publication.generation, _TWINS, np.unique(twins).tobytes())
        self.backend.commit(publication.generation, publication.model_dump_json().encode())

    def _sweep(self, current: Generation) -> None:
        def kept(kind: Kind, content: bytes) -> bytes:
            if kind == Kind.ACTIONS:
                return current.live(posted_actions(content)).tobytes()
            published = current.has_twins(update_prints(updates(content)))
            return b"".join(itertools.compress(content.splitlines(keepends=True), ~published))

        swept: set[int] = set()
        for entries in self.journal():
            changed, users = [], set()
            for entry in entries:
                if (content := kept(entry.kind, entry.content)) != entry.content:
                    changed.append(entry._replace(content=content))
                    users |= _users_of(entry) - swept
            # Users first: only the journal tells a later run which of them are left to do.
            remaining = iter(users)
            while some := list(itertools.islice(remaining, 200)):
                found = self.backend.read(0, some, after=2**53).users
                for kind, lists in (
                    (Kind.ACTIONS, [each.actions for each in found]),
                    (Kind.USERS, [each.updates for each in found]),
                ):
                    owned = zip(some, lists, strict=True)
                    changes = {user: (len(own), kept(kind, own)) for user, own in owned if own}
                    self.backend.shorten(kind, changes)
            swept |= users
            self.backend.rewrite(changed)


def _users_of(entry: Entry) -> set[int]:
    if entry.kind == Kind.ACTIONS:
        return set(posted_actions(entry.content)[:, USER].tolist())
    return {each.key for each in updates(entry.content)} if entry.kind == Kind.USERS else set()
