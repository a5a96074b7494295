"""Guesses which table is which source, and which columns are its ids and times."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...features.errors import UsageError
from ..ingest.raw import missing_column, plain_name
from .profiles import Profile, TableProfile

# Each list has its likeliest word first.
_WORDS = {
    "user": "user u customer household member visitor account client shopper buyer reviewer viewer "
    "person player device",
    "item": "item i product video movie article sku ad song track content post listing book news "
    "goods game offer job recipe restaurant asin",
    "request": "request req slate basket query search impression pageview",
}
_ACTION_NAMES = (
    "action",
    "event",
    "event_type",
    "event_name",
    "action_type",
    "type",
    "behavior",
    "behavior_type",
    "behaviour",
    "interaction",
    "interaction_type",
    "kind",
)
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "day", "dt", "when", "epoch"}
_ARRIVAL_WORDS = {"arrival", "arrived", "received", "ingested", "logged", "loaded"}
_VERSION_WORDS = {"updated", "update", "modified", "valid", "effective", "snapshot", "asof", "as"}
_SHOWN_WORDS = ("impression", "shown", "exposure", "display", "log", "view", "train")


@dataclass(frozen=True)
class Cast:
    """A table, and its column for each key of a source."""

    table: TableProfile
    roles: dict[str, str]

    def others(self) -> list[Profile]:
        return [
            each for name, each in self.table.columns.items() if name not in self.roles.values()
        ]


def cast_sources(tables: Sequence[TableProfile], given: Mapping[str, str]) -> dict[str, Cast]:
    """`given` has the impressions' user, item, time or request column where the user named it."""
    logs = [Cast(table, _log_roles(table, given)) for table in tables]
    shown = max(logs, key=_likeness_to_impressions)
    for role, name in given.items():
        if role not in shown.roles:
            raise missing_column(shown.table.path, name, list(shown.table.columns), f"--{role}")
    casts = {
        "impressions": Cast(shown.table, {k: v for k, v in shown.roles.items() if k != "action"})
    }
    rest = [each for each in logs if each is not shown]
    joinable = {"user", "item", "time"}
    events = [each for each in rest if each.roles.keys() >= joinable | {"action"}]
    if events and shown.roles.keys() >= joinable:
        casts["events"] = chosen = max(events, key=lambda each: each.table.size)
        if "request" not in shown.roles:
            chosen.roles.pop("request", None)
    for role in ("user", "item"):
        used = [cast.table for cast in casts.values()]
        free = [table for table in tables if not any(table is each for each in used)]
        found = [_entities(table, shown, role) for table in free] if role in shown.roles else []
        # Tables of statistics are summed over all days, so they know the future.
        if choices := [each for each in found if each and "stat" not in each.table.name]:
            casts[f"{role}s"] = max(choices, key=lambda each: len(each.table.columns))
    return casts


def action_column(table: TableProfile) -> Profile | None:
    named = {"_".join(each.words): each for each in table.columns.values()}
    columns = (named[name] for name in _ACTION_NAMES if name in named)
    return next((each for each in columns if 0 < len(each.distinct) <= 50), None)


def _log_roles(table: TableProfile, given: Mapping[str, str]) -> dict[str, str]:
    spelt = {plain_name(name): name for name in table.columns}
    roles = {
        role: spelt[plain_name(name)] for role, name in given.items() if plain_name(name) in spelt
    }
    for role in _WORDS:
        free = [each for name, each in table.columns.items() if name not in roles.values()]
        if role not in given and (column := _id_column(free, role)):
            roles[role] = column.name
    if "request" in roles and "request" not in given and not _is_request(table, roles):
        del roles["request"]
    times = [
        each
        for name, each in table.columns.items()
        if name not in roles.values() and _is_time(each)
    ]
    if times and "time" not in given:
        # The finest of the times that are not about the row's delivery.
        roles["time"] = max(
            times, key=lambda c: (not _ARRIVAL_WORDS & set(c.words), len(c.distinct))
        ).name
    if action := action_column(table):
        roles["action"] = action.name
    return {
        role: roles[role] for role in ("user", "item", "time", "request", "action") if role in roles
    }


def _id_column(columns: Iterable[Profile], role: str) -> Profile | None:
    names = {"".join(each.words): each for each in columns if len(each.text)}
    spellings = (
        word + ending
        for word in _WORDS[role].split()
        for ending in ("id", "", "key", "uuid", "no", "code")
        if len(word) > 1 or ending == "id"
    )
    found = (names[each] for each in spellings if each in names)
    # A column called `device` or `search` with a handful of values is a category, not an id.
    return next(
        (
            each
            for each in found
            if each.name.lower().endswith(("id", role)) or len(each.distinct) > 20
        ),
        None,
    )


def _is_time(column: Profile) -> bool:
    # A count or an amount can be as large as an epoch time.
    named = bool(_TIME_WORDS & set(column.words)) or "time" in column.name.lower()
    return (named or column.numbers is None) and column.is_time


def _is_request(table: TableProfile, roles: Mapping[str, str]) -> bool:
    """Several rows share each value, and all of them are one user's."""
    if "user" not in roles:
        return False
    request, user = (table.columns[roles[role]] for role in ("request", "user"))
    pairs = pa.table({"request": request.values, "user": user.values}).drop_null()
    distinct = len(pairs.group_by(["request", "user"]).aggregate([]))
    return request.uniqueness < 1 and distinct <= 1.01 * len(request.distinct)


def _likeness_to_impressions(cast: Cast) -> tuple[int, bool, bool, bool, int]:
    ids = len(cast.roles.keys() & {"user", "item", "time"})
    name = cast.table.name
    named = any(word in name for word in _SHOWN_WORDS[:4])
    logged = any(word in name for word in _SHOWN_WORDS)
    return ids, named, "action" not in cast.roles, logged, cast.table.size


def _entities(table: TableProfile, shown: Cast, role: str) -> Cast | None:
    """The table as users or items, if it has one row for each of those ids or each version."""
    ids = shown.table.columns[shown.roles[role]]
    same = [each for each in table.columns.values() if "".join(each.words) == "".join(ids.words)]
    key = next(iter(same), None) or _id_column(table.columns.values(), role)
    if key is None and any(word in table.name for word in _WORDS[role].split() if len(word) > 2):
        key = next(
            (each for each in table.columns.values() if each.words in (["id"], ["key"])), None
        )
    if key is None or not len(key.text):
        return None
    if not same and not pc.any(pc.is_in(ids.distinct, key.distinct)).as_py():
        return None
    times = [
        each for each in table.columns.values() if _VERSION_WORDS & set(each.words) and each.is_time
    ]
    if times and "time" in shown.roles:
        return Cast(table, {"key": key.name, "time": times[0].name})
    return Cast(table, {"key": key.name}) if key.uniqueness > 0.95 else None


def time_format_of(cast: Cast) -> str | None:
    """The pattern that the source's time needs, if any. Day and month are never guessed."""
    if "time" not in cast.roles:
        return None
    column = cast.table.columns[cast.roles["time"]]
    if len(formats := column.time_formats) > 1:
        raise UsageError(
            f'{cast.table.path}: column "{column.name}": {column.probe[0]} could have the day or '
            f"the month first.\nAdd --time-format {' or '.join(map(repr, formats))}."
        )
    return formats[0] if formats else None
