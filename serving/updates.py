"""Posted changes to users and items. They go to the store, and to files that ingest reads."""

import secrets

import numpy as np
import orjson

from ..features.ids import hash_ids
from ..features.text import text_of
from .entities import newest, posted_row, source_values
from .facts import Facts
from .messages import BadRequest, ItemUpdates, UserUpdates
from .parsing import past_times
from .settings import Settings
from .store.backend import Kind, StoreUnavailable
from .store.online import OnlineStore, now
from .store.publication import Source
from .store.records import Update


def post_updates(
    request: ItemUpdates | UserUpdates, facts: Facts, store: OnlineStore, settings: Settings
) -> int:
    """Each change makes a whole version, from the one that held at its time."""
    source: Source
    if isinstance(request, ItemUpdates):
        source, kind, current = "items", Kind.ITEMS, facts.item_rows
        changes = [
            (text_of(each["item"]), each["values"], each.get("time")) for each in request.items
        ]
    else:
        source, kind, current = "users", Kind.USERS, facts.user_rows
        changes = [
            (text_of(each["user"]), each["values"], each.get("time")) for each in request.users
        ]
    if not changes:
        return 0
    ids, values, given = zip(*changes, strict=True)
    keys = hash_ids(ids)
    times = past_times(given, source + ".{}.time", settings.timezone)
    facts.catch_up()
    rows, posted = current(keys, np.array(times, np.int64)), []
    made: dict[int, list[Update]] = {}
    for place, (key, time, row) in enumerate(zip(keys.tolist(), times, rows, strict=True)):
        try:
            if not values[place]:
                raise ValueError("names no column")
            changed = posted_row(facts.generation.publication, source, values[place])
        except ValueError as error:
            raise BadRequest(f"{source}.{place}.values", str(error)) from None
        earlier = newest(made.setdefault(key, []), time)
        posted.append(Update(key, time, (earlier.row if earlier else row) | changed))
        made[key].append(posted[-1])

    # Of several with one time, the last holds; a file must not leave that to its row order.
    last = {(id_, each.time): each for id_, each in zip(ids, posted, strict=True)}
    lines = (
        orjson.dumps({"key": id_, "time": time, "values": source_values(each.row)}) + b"\n"
        for (id_, time), each in last.items()
    )
    folder = settings.workspace / "posted" / source
    try:
        folder.write(f"{now()}-{secrets.token_hex(4)}.jsonl", b"".join(lines))
    except Exception as error:
        raise StoreUnavailable(f"The update could not be written to {folder}.") from error
    store.post_updates(kind, list(last.values()))
    return len(posted)
