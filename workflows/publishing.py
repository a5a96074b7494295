"""Copies the facts that requests need from the clean tables to an online store."""

import datetime as dt
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ..features.arrays import Ints
from ..features.config import IMPRESSION
from ..features.ids import MISSING, combine, hash_ids
from ..features.progress import Progress, silent
from ..features.section import DAY_MS
from ..features.sorting import run_starts
from ..features.spec import LONGEST_DAY_MS, FeatureSpec
from ..features.statistics import DailyCounts
from ..features.times import ALWAYS, NO_DAY, day_end, day_start
from ..pipeline.tables import CleanTables, Range, hash_ranges, payload
from ..pipeline.timelines import daily_counts, integers, load_versions, read_actions
from ..serving.catalog import ITEMS
from ..serving.entities import entry
from ..serving.mapped import table_bytes
from ..serving.store import records
from ..serving.store.backend import Kind
from ..serving.store.online import OnlineStore
from ..serving.store.publication import Publication, Source
from ..serving.store.records import ACTION, ITEM, TIME, USER
from ..serving.tallies import counts_of, summed

_ROWS_AT_ONCE = 2_000_000


def plan_publication(tables: CleanTables, specs: Sequence[FeatureSpec], replay: int) -> Publication:
    """What to publish so that requests from `replay` ms before the logs' end on can be answered.

    Where specs define one label in different ways, the first holds.
    """
    zone, logs = specs[0].timezone, ("impressions", "events")
    days = {table: [day for day in tables.days(table) if day != NO_DAY] for table in logs}
    ends = {table: tables.end(table) or 0 for table in logs}
    marks = {table: day_end(tables.date, zone) if tables.date else ends[table] for table in logs}
    first = min((day_start(own[0], zone) for own in days.values() if own), default=None)
    horizon = ends["impressions"] - replay

    def kept_from(span: int) -> int:
        since = horizon - span - LONGEST_DAY_MS
        return ALWAYS if first is None or since <= first else since

    def spans(table: str) -> tuple[int, ...]:
        edges = ((day_start(day, zone), day_end(day, zone)) for day in days[table])
        return tuple(min(edge, marks[table]) for pair in edges for edge in pair)

    actions = dict.fromkeys(action for spec in specs for action in _actions(spec))
    labels = (name for spec in specs for name, label in spec.labels.items() if label.column)
    content = (
        [tables.days(table) for table in logs],
        [tables.versions.get(table) for table in ("users", "items")],
        [spec.fingerprint() for spec in specs],
        marks,
        replay,
    )
    return Publication(
        generation=0,
        key=hashlib.sha256(repr(content).encode()).hexdigest()[:16],
        date=max(days["impressions"], default=None),
        watermark=max(marks.values()),
        specs=tuple(specs),
        row_actions=tuple(dict.fromkeys([IMPRESSION, *labels])),
        row_spans=spans("impressions"),
        event_spans=spans("events"),
        since={name: kept_from(max(spec.lookback_of(name) for spec in specs)) for name in actions},
        counts_since=kept_from(max(spec.stat_days for spec in specs) * DAY_MS),
        users_since=ALWAYS if kept_from(0) == ALWAYS else horizon,
    )


def publish(
    store: OnlineStore,
    tables: CleanTables,
    plan: Publication,
    *,
    forget_ids_before: int = 0,
    users: Range | None = None,
    progress: Progress = silent,
) -> int:
    """Returns how many actions it wrote. With `users`, only they get timelines and profiles."""
    number = store.begin(forget_ids_before)
    # A version is joined as of each request, so one from after the logs' end cannot leak.
    whole = CleanTables.open(tables.folder, tables.versions)
    posted = (e.content for page in store.journal() for e in page if e.kind != Kind.ACTIONS)
    posted_prints = records.update_prints(records.updates(b"".join(posted)))

    def read_back(versions: pa.Table) -> Ints:
        prints = combine(integers(versions, "key"), integers(versions, "time"))
        found: Ints = prints[np.isin(prints, posted_prints)]
        return found

    items = _versions(whole, plan, "items", None)
    store.stage_file(number, ITEMS, table_bytes(items))
    for place, spec in enumerate(plan.specs):
        if plan.counted_for(spec) == place:
            counts = _counts(tables, whole, spec, plan.counts_since)
            store.stage_file(number, f"counts-{place}", table_bytes(counts))

    parts = [users] if users else _ranges(tables, min(plan.since.values(), default=ALWAYS))
    twins, named, written, last = [read_back(items)], np.zeros(0, np.int64), 0, ALWAYS
    for done, part in enumerate(parts):
        progress(done, len(parts))
        actions, names = _timelines(tables, plan, part)
        new = names.filter(~np.isin(integers(names, "item_hash"), named))
        store.stage_names(zip(new["item_hash"].to_pylist(), new["item"].to_pylist(), strict=True))
        named = np.concatenate([named, integers(new, "item_hash")])
        profiles = _versions(whole, plan, "users", part)
        twins += [read_back(profiles), records.action_prints(actions[~plan.covers(actions)])]
        written, last = written + len(actions), int(actions[:, TIME].max(initial=last))
        store.stage_users(number, _user_records(actions, profiles, plan.users_since))
    publication = plan.model_copy(update={"generation": number, "last_action": last})
    store.commit(publication, np.concatenate(twins))
    return written


@contextmanager
def scratch_store(
    tables: CleanTables, spec: FeatureSpec, earliest: int, users: Range | None = None
) -> Iterator[OnlineStore]:
    """A store of its own, from the logs alone, for requests from `earliest` on."""
    replay = max((tables.end("impressions") or 0) - earliest, 0)
    with tempfile.TemporaryDirectory(prefix="rankline-") as folder:
        store = OnlineStore.embedded(Path(folder))
        with closing(store.backend):
            publish(store, tables, plan_publication(tables, [spec], replay), users=users)
            yield store


def _actions(spec: FeatureSpec) -> list[str]:
    counted = [action for each in spec.item_stats for action in each.actions]
    return [*spec.actions, *counted] if spec.timed else []


def _ranges(tables: CleanTables, since: int) -> list[Range]:
    """Few enough users at a time that their rows fit in memory."""
    first = NO_DAY if since == ALWAYS else dt.date(1970, 1, 1) + dt.timedelta(milliseconds=since)
    logged = (tables.days(table).items() for table in ("impressions", "events"))
    rows = sum(each.rows for days in logged for day, each in days if day >= first and day != NO_DAY)
    rows += sum(each.rows for each in tables.days("users").values())
    return hash_ranges(1 << (rows // _ROWS_AT_ONCE).bit_length())


def _versions(
    tables: CleanTables, plan: Publication, source: Source, part: Range | None
) -> pa.Table:
    names = {"key_hash": "key", "time": "time"}
    for column, kinds in plan.columns(source).items():
        names |= {payload(kind, column): entry(kind, column) for kind in sorted(kinds)}
    table = tables.read(source, list(names), users=part).rename_columns(list(names.values()))
    return table.sort_by([("key", "ascending"), ("time", "ascending")])


def _counts(tables: CleanTables, whole: CleanTables, spec: FeatureSpec, since: int) -> pa.Table:
    total = summed([])
    if not (spec.item_stats and spec.timed):
        return total
    catalog = load_versions(whole, spec, "items")
    starts = {action: since for each in spec.item_stats for action in each.actions}
    for part in _ranges(tables, since):
        actions = read_actions(tables, spec, starts, users=part, columns=["item_hash"])
        counts: list[DailyCounts] = [counts_of(total), daily_counts(actions, spec, catalog)]
        total = summed(counts)
    return total


def _timelines(tables: CleanTables, plan: Publication, part: Range) -> tuple[Ints, pa.Table]:
    """The users' actions as the store lays them out, and the ids of the items in histories."""
    found, left = [np.zeros((0, records.POSTED_WIDTH), np.int64)], dict(plan.since)
    names = [pa.schema({"item_hash": pa.int64(), "item": pa.string()}).empty_table()]
    history = hash_ids([action for spec in plan.specs for action in spec.history_actions])
    for spec in plan.specs:
        if not (starts := {name: left.pop(name) for name in _actions(spec) if name in left}):
            continue
        rows = read_actions(
            tables, spec, starts, users=part, columns=["user", "user_hash", "item", "item_hash"]
        )
        actions = np.zeros((len(rows), records.POSTED_WIDTH), np.int64)
        for place, name in enumerate(("time", "action_hash", "item_hash", "arrival", "user_hash")):
            actions[:, place] = integers(rows, name)
        actions[np.asarray(rows["user"].is_null()), USER] = MISSING
        found.append(actions)
        tokens = np.isin(actions[:, ACTION], history) & (actions[:, ITEM] != MISSING)
        names.append(rows.select(["item_hash", "item"]).filter(tokens))
    distinct = pa.concat_tables(names).group_by(["item_hash", "item"]).aggregate([])
    return np.concatenate(found), distinct


def _user_records(actions: Ints, profiles: pa.Table, since: int) -> Iterator[tuple[int, bytes]]:
    order = np.argsort(actions[:, USER], kind="stable")
    actions = actions[order[actions[order, USER] != MISSING]]
    # A version that another had replaced by `since` is of use to no request.
    keys, times = integers(profiles, "key"), integers(profiles, "time")
    useful = np.ones(len(keys), np.bool_)
    useful[:-1] = run_starts(keys)[1:] | (times[1:] > since)
    values = profiles.drop_columns(["key", "time"]).filter(useful)
    lines = [b"{}"] * int(useful.sum())
    if values.num_columns:
        lines = pl.DataFrame(values).write_ndjson().encode().splitlines()
    return records.user_records(actions, keys[useful], times[useful], lines)
