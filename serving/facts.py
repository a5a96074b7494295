"""One generation of the store, as one set of feature settings reads it.

A request costs one read: it brings the user's own facts, and whatever was posted about anybody
since the last read, which keeps the items and their counts here up to date.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import orjson

from ..features.arrays import Ints
from ..features.errors import UsageError
from ..features.fields import posted_fields
from ..features.ids import MISSING, hash_id, hash_ids
from ..features.request import Timeline, request_samples
from ..features.samples import Fields, Samples
from ..features.sorting import LATEST
from ..features.spec import FeatureSpec
from ..features.times import ALWAYS, day_of
from ..features.versions import Versions
from .catalog import Catalog
from .entities import newest, versions_of_rows
from .mapped import MappedFiles
from .messages import BadRequest
from .store import records
from .store.backend import Entry, Kind, StoreUnavailable, UserBytes
from .store.online import OnlineStore
from .store.publication import Generation
from .store.records import ACTION, ARRIVAL, ITEM, PUBLISHED_WIDTH, TIME, Row, Update, UserRecord
from .tallies import Tallies, counts_of

_NAMES_KEPT = 100_000
_PROFILES_KEPT = 4096


class Superseded(StoreUnavailable):
    """The store no longer holds the generation that was being read."""


@dataclass(frozen=True)
class Query:
    """A request with its ids as text. A user of None is anonymous."""

    user: str | None
    time: int
    items: Sequence[str | None]
    context: Mapping[str, object]
    item_contexts: Sequence[Mapping[str, object]] | None = None

    @cached_property
    def user_hash(self) -> int:
        return hash_id(self.user or "")

    @cached_property
    def _item_columns(self) -> set[str]:
        return set().union(*self.item_contexts or ())

    def column(self, name: str) -> list[object]:
        """A context column: one value for all items, or one for each."""
        shared = self.context.get(name)
        if self.item_contexts is None or name not in self._item_columns:
            return [shared]
        return [own.get(name, shared) for own in self.item_contexts]


@dataclass(frozen=True)
class Built:
    """A query's sample, with what `explain` needs to put it into words."""

    query: Query
    samples: Samples
    items: Ints
    profile: Row


class Facts:
    """Raises `UsageError` if the generation does not cover the spec. Threads may share one."""

    def __init__(self, store: OnlineStore, generation: Generation, spec: FeatureSpec) -> None:
        self.generation, self.spec = generation, spec
        publication = generation.publication
        if lacking := publication.lacks(spec):
            raise UsageError(f"The online store lacks {lacking}. Publish with `rankline run`.")
        self._store, self._earliest = store, publication.earliest(spec)
        files = MappedFiles(store, publication)
        self._catalog = Catalog(files, spec)
        counts = counts_of(files.table(f"counts-{publication.counted_for(spec)}"))
        self._tallies = Tallies(spec, self._catalog, counts)
        self.context_columns = [c.column for _, kind in spec.context for c in kind if c.column]
        self._position = self._items_position = 0
        self._names: dict[int, str] = {}
        self._profile = lru_cache(_PROFILES_KEPT)(self._decoded_profile)
        self._lock = threading.Lock()
        self.newest_action = ALWAYS
        """The time of the latest posted action."""
        self.catch_up()

    def catch_up(self) -> None:
        with self._lock:
            self._read(())

    def build(self, queries: Sequence[Query]) -> list[Built | BadRequest]:
        with self._lock:
            found = self._read([query.user_hash for query in queries])
            outcomes: list[Built | BadRequest] = []
            for query, user in zip(queries, found, strict=True):
                try:
                    outcomes.append(self._built(query, user))
                except BadRequest as error:
                    outcomes.append(error)
            return outcomes

    def item_rows(self, keys: Ints, times: Ints) -> list[Row]:
        with self._lock:
            return self._catalog.rows(keys, times)

    def user_rows(self, keys: Ints, times: Ints) -> list[Row]:
        with self._lock:
            found = self._read(keys.tolist())
        return [
            self._profile_of(key, UserRecord.decode(user.published), user.updates, time)[0]
            for key, user, time in zip(keys.tolist(), found, times.tolist(), strict=True)
        ]

    def names(self, items: Ints) -> list[str]:
        """The ids of items that actions name. Those asked for lately cost no read."""
        hashes, known = items.tolist(), self._names
        if len(known) > _NAMES_KEPT:
            known = self._names = {}
        if unknown := list({each for each in hashes if each not in known}):
            found = self._store.backend.names(unknown)
            known.update(zip(unknown, (name or "" for name in found), strict=True))
        return [known[each] for each in hashes]

    def _read(self, users: Sequence[int]) -> list[UserBytes]:
        backend, number = self._store.backend, self.generation.publication.generation
        page = first = backend.read(number, users, self._position)
        while True:
            if not page.exists or page.head < self._position:
                raise Superseded("The online store was replaced or emptied. Try again.")
            if page.journal:
                self._absorb(page.journal)
            else:
                self._position = page.head
            if self._position >= first.head:
                return first.users
            page = backend.read(number, (), self._position)

    def _absorb(self, entries: list[Entry]) -> None:
        unread = (e for e in entries if e.kind == Kind.ITEMS and e.position > self._items_position)
        if posted := records.updates(b"".join(entry.content for entry in unread)):
            past = [each for each in posted if each.time <= self.newest_action]
            before = self._counted_under(past)
            self._catalog.add(posted)
            self._items_position = entries[-1].position
            # A change in an item's past moves actions that were counted under its old category.
            if not np.array_equal(before, self._counted_under(past)):
                self._tallies, self._position = self._tallies.cleared(), 0
                return
        content = b"".join(entry.content for entry in entries if entry.kind == Kind.ACTIONS)
        actions = self.generation.live(records.posted_actions(content))
        self._tallies.add(actions)
        self.newest_action = int(actions[:, TIME].max(initial=self.newest_action))
        self._position = entries[-1].position

    def _counted_under(self, versions: list[Update]) -> Ints:
        """The categories of item statistics that these items have at these times."""
        keys, times = records.keys_and_times(versions)
        catalog = self._catalog.covering(keys)
        places = [self.spec.catalog_position(each) for each in self.spec.stat_columns if each]
        return catalog.fields.categorical[catalog.rows(keys, times)][:, places]

    def _built(self, query: Query, user: UserBytes) -> Built:
        spec, record = self.spec, UserRecord.decode(user.published)
        if query.time < self._earliest:
            raise BadRequest(
                "time",
                f"the online store holds no features from before {self._earliest}. "
                "Send a later time, or raise serve.replay and publish again.",
            )
        actions = record.actions
        if user.actions:
            posted = self.generation.live(records.posted_actions(user.actions))
            actions = np.concatenate([actions, posted[:, :PUBLISHED_WIDTH]])
        columns = np.ascontiguousarray(actions.T)
        acted_on = columns[ITEM]
        timeline = Timeline(
            time=columns[TIME],
            action=columns[ACTION],
            item=acted_on,
            item_text=lambda positions: self.names(acted_on[positions]),
            arrival=columns[ARRIVAL],
        )
        items = hash_ids(query.items)
        as_of = query.time if spec.timed else LATEST
        profile, users = self._profile_of(query.user_hash, record, user.updates, as_of)
        samples = request_samples(
            spec,
            user=query.user,
            time=query.time,
            items=items,
            context=self._context(query),
            timeline=timeline,
            users=users,
            catalog=self._catalog.covering(items, acted_on),
            statistics=self._tallies.on(day_of(query.time, spec.timezone)),
        )
        return Built(query, samples, items, profile)

    def _context(self, query: Query) -> Fields:
        group, size = self.spec.context, len(query.items)
        columns = {name: query.column(name) for name in self.context_columns}
        # A shared category or number is read once and spread over the rows; a list cannot be.
        for each in group.tags + group.vectors:
            if each.column and len(columns[each.column]) < size:
                columns[each.column] *= size
        try:
            return posted_fields(group, size, columns)
        except ValueError as error:
            raise BadRequest("context", str(error)) from None

    def _profile_of(
        self, key: int, record: UserRecord, updates: bytes, time: int
    ) -> tuple[Row, Versions]:
        place = int(record.version_times.searchsorted(time, "right")) - 1
        line = record.versions.split(b"\n")[place] if place >= 0 else b"{}"
        posted = newest(records.updates(updates), time) if updates else None
        if posted and (place < 0 or posted.time >= record.version_times[place]):
            line = orjson.dumps(posted.row)
        row, versions = self._profile(line)
        return row, Versions(np.array([key], np.int64), versions.time, versions.fields)

    def _decoded_profile(self, line: bytes) -> tuple[Row, Versions]:
        row = orjson.loads(line)
        return row, versions_of_rows(self.spec.user, [Update(MISSING, ALWAYS, row)])
