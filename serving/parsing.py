"""Turns the values in a request into ids and times, by the rules that ingest uses for logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..features.arrays import Ints
from ..features.ids import hash_ids
from ..features.section import DAY_MS
from ..features.text import text_of
from ..features.time_text import parse_times
from .facts import Query
from .messages import BadRequest, Event, Id, Time, UserlessRankRequest
from .settings import Settings
from .store.online import now
from .store.records import ACTION, ARRIVAL, ITEM, POSTED_WIDTH, TIME, USER

_PLAIN_MILLISECONDS = range(10**11, 10**13)
_NO_CONTEXT: Mapping[str, object] = {}


@dataclass(frozen=True)
class PostedEvents:
    actions: Ints
    ids: Ints
    names: dict[int, str]


def query_of(request: UserlessRankRequest, settings: Settings) -> Query:
    items: list[str | None] = []
    contexts: list[Mapping[str, object]] = []
    for each in request.items:
        if isinstance(each, dict):
            items.append(text_of(each.get("item")))
            contexts.append(each.get("context", _NO_CONTEXT))
        else:
            items.append(text_of(each))
            contexts.append(_NO_CONTEXT)
    if settings.has_items and None in items:
        raise BadRequest(f"items.{items.index(None)}.item", "Field required")
    (time,) = times_of([request.time], "time", settings.timezone, now())
    return Query(_user(request.user, settings), time, items, request.context, contexts)


def events_of(events: Sequence[Event], settings: Settings) -> PostedEvents:
    zone, users = settings.timezone, [_user(event["user"], settings) for event in events]
    kinds, items, ids = (
        [text_of(event.get(field)) for event in events] for field in ("action", "item", "id")
    )
    # A call costs more than a few events' hashes do, and so does a null, which hashes as "".
    hashes = hash_ids([text or "" for text in (*users, *kinds, *items, *ids)]).reshape(4, -1)
    actions = np.zeros((len(events), POSTED_WIDTH), np.int64)
    actions[:, USER], actions[:, ACTION], actions[:, ITEM], id_hashes = hashes
    actions[:, TIME] = past_times([event.get("time") for event in events], "events.{}.time", zone)
    arrivals = times_of(
        [event.get("arrival") for event in events], "events.{}.arrival", zone, -(2**62)
    )
    actions[:, ARRIVAL] = np.maximum(actions[:, TIME], np.array(arrivals, np.int64))
    names = {key: item for key, item in zip(actions[:, ITEM].tolist(), items, strict=True) if item}
    return PostedEvents(actions, id_hashes, names)


def past_times(values: Sequence[Time | None], field: str, zone: str) -> list[int]:
    """Left out, a moment ago, so that a request in this same millisecond sees it."""
    present = now()
    times = times_of(values, field, zone, present - 1)
    # A day leaves room for any clock or zone that is merely set wrong.
    if max(times, default=0) > present + DAY_MS:
        place = times.index(max(times))
        raise BadRequest(field.format(place), f"{values[place]} is in the future")
    return times


def times_of(values: Sequence[Time | None], field: str, zone: str, default: int) -> list[int]:
    """`field` has a `{}` for the place of a value that is not a time."""
    times = [default] * len(values)
    others: dict[int, str] = {}
    for place, value in enumerate(values):
        if isinstance(value, int) and value in _PLAIN_MILLISECONDS:
            times[place] = value
        elif value is not None:
            others[place] = str(value)
    if others:
        parsed = parse_times(pa.array(others.values(), pa.string()), zone).to_pylist()
        for place, time in zip(others, parsed, strict=True):
            if time is None or time < 0:
                message = f'"{others[place][:80]}" is not epoch milliseconds or an ISO 8601 time'
                raise BadRequest(field.format(place), f"{message} since 1970")
            times[place] = time
    return times


def _user(value: Id | None, settings: Settings) -> str | None:
    return None if (user := text_of(value)) in settings.anonymous else user
