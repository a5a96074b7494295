"""The gate's check that serving gives the features and scores that training saw.

A few users' last day is replayed as the endpoint would meet it: the logs are published up to that
day, its actions are posted, and its requests are ranked.
"""

import datetime as dt
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ..features.arrays import Ints, owners
from ..features.derived import with_serving_values
from ..features.downsample import select
from ..features.layout import Side
from ..features.samples import Fields, Samples
from ..features.spec import FeatureSpec, Kind
from ..features.times import day_start
from ..models.bundle import load_bundle
from ..models.model import Context
from ..models.registry import Registry
from ..pipeline.samples.table import SampleTable, Unit
from ..pipeline.tables import CleanTables, Range, hash_ranges, payload
from ..pipeline.timelines import read_actions
from ..serving.cache import ContextCache
from ..serving.config import ServeConfig
from ..serving.facts import Facts, Query
from ..serving.parsing import events_of
from ..serving.ranker import Ranker, Scored
from .endpoint_settings import settings_of
from .project import Project
from .publishing import scratch_store

_REQUESTS = 64
_ROWS = 1000
_TOLERANCE = 1e-4
"""On scores, relative above 1. Features must be equal."""
_IDS = ["user", "item", "request", "time"]


def replay_skew(
    project: Project, version: str, tables: CleanTables, samples: SampleTable
) -> str | None:
    """What differs between the stored samples and the serving code, or None if nothing does."""
    spec = samples.spec
    if not (days := [day for day, stored in samples.days().items() if stored.units]):
        return None
    unit = samples.units(days[-1], days[-1])[0]
    offline = with_serving_values(spec, samples.read(unit))
    users, logged = _logged_rows(tables, samples, unit, offline)
    requests = list(_requests(spec, offline, logged))
    if not requests:
        return None
    model = load_bundle(Registry(project.folder).bundle(version), "fp32")
    midnight = day_start(unit.day, spec.timezone) if spec.timed else 0
    eve = replace(tables, date=unit.day - dt.timedelta(1)) if spec.timed else tables
    earliest = min(query.time for query, _ in requests)
    with scratch_store(eve, spec, earliest, users) as store:
        if spec.timed:
            actions = read_actions(tables, spec, midnight, users=users)
            events = actions.select(["user", "item", "action", "time", "arrival"]).to_pylist()
            posted = events_of(events, settings_of(project))
            store.post_actions(posted.actions, posted.ids, posted.names)
        ranker = Ranker(version, model, Facts(store, store.current(), spec), ServeConfig())
        cache: ContextCache[Context] = ContextCache(2**27)
        for place, served in ranker.score([query for query, _ in requests], cache):
            query, rows = requests[place]
            expected = select(offline, np.isin(np.arange(offline.candidates), rows))
            if problem := _difference(ranker, served, expected):
                return f'For user "{query.user}" at time {query.time}, {problem}.'
    return None


def _logged_rows(
    tables: CleanTables, samples: SampleTable, unit: Unit, offline: Samples
) -> tuple[Range | None, pl.DataFrame]:
    """The impressions of the unit's first users, each with its `row` among the candidates."""
    spec = samples.spec
    context = {
        payload(kind, column): f"context:{column}" for column, kind in _context_kinds(spec).items()
    }
    if not spec.timed:
        first = int(offline.time[0])
        table = tables.read(
            "impressions", ["user", "item", "order", *context], rows=(first, first + _REQUESTS)
        )
        stored = pl.DataFrame({"order": offline.time}).with_row_index("row")
        return None, stored.join(pl.DataFrame(table).rename(context), on="order")
    stored = pl.DataFrame(samples.read_ids(unit)).with_row_index("row")
    stored = stored.with_columns(pl.col("time").dt.epoch("ms")).unique(_IDS, keep="none")
    halvings = (tables.days("impressions")[unit.day].rows // _ROWS).bit_length()
    while True:
        users = hash_ranges(1 << halvings)[0]
        table = tables.read(
            "impressions", [*_IDS, *context], users=users, first_day=unit.day, last_day=unit.day
        )
        logged = pl.DataFrame(table).rename(context).unique(_IDS, keep="none")
        if len(found := stored.join(logged, on=_IDS, nulls_equal=True)) or not halvings:
            return users, found
        halvings -= 1


def _context_kinds(spec: FeatureSpec) -> dict[str, Kind]:
    group = spec.context
    kinds: dict[str | None, Kind] = {each.column: "number" for each in group.numeric}
    kinds |= {each.column: "vector" for each in group.vectors}
    kinds |= {each.column: "text" for each in group.categorical + group.tags}
    return {column: kind for column, kind in kinds.items() if column}


def _requests(
    spec: FeatureSpec, offline: Samples, logged: pl.DataFrame
) -> Iterator[tuple[Query, Ints]]:
    rows = logged["row"].to_numpy()
    logged = logged.with_columns(
        sample=owners(offline.candidate_offsets)[rows], at=offline.time[rows]
    )
    groups = logged.sort("row").partition_by("sample", "at")
    for group in groups[:: -(-len(groups) // _REQUESTS) or 1]:
        contexts = [
            {name.partition(":")[2]: value for name, value in row.items() if ":" in name}
            for row in group.iter_rows(named=True)
        ]
        time = group["at"][0] if spec.timed else 0
        query = Query(group["user"][0], time, group["item"].to_list(), {}, contexts)
        yield query, group["row"].to_numpy().astype(np.int64)


def _difference(ranker: Ranker, served: Scored | Exception, offline: Samples) -> str | None:
    if isinstance(served, Exception):
        return f"serving fails: {served}"
    spec = ranker.model.spec
    online, seen = with_serving_values(spec, served.built.samples), int(offline.visible[0])
    pairs = [
        *_features(spec.layout.user, online.user, offline.user),
        *_features(spec.layout.candidate, online.candidate, offline.candidate),
        ("history", online.visible, offline.visible),
        ("history", online.long, offline.long),
        ("history", online.history[:seen], offline.history[:seen]),
        ("history", online.history_action[:seen], offline.history_action[:seen]),
        ("history", online.history_time[:seen], offline.history_time[:seen]),
    ]
    for name, left, right in pairs:
        if not np.array_equal(left, right, equal_nan=True):
            return f'serving and training build different values of "{name}"'
    expected = ranker.model.score(offline)
    gap = float((np.abs(served.predictions - expected) / np.maximum(np.abs(expected), 1)).max())
    return None if gap <= _TOLERANCE else f"the served score is {gap:.2g} from the offline one"


def _features(
    side: Side, left: Fields, right: Fields
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for kind in ("categorical", "numeric"):
        for place, feature in enumerate(getattr(side, kind)):
            yield feature.name, getattr(left, kind)[:, place], getattr(right, kind)[:, place]
    for feature, ours, theirs in zip(side.tags, left.tags, right.tags, strict=True):
        yield (
            feature.name,
            np.append(ours.offsets, ours.values),
            np.append(theirs.offsets, theirs.values),
        )
    yield ", ".join(feature.name for feature in side.vectors), left.vectors, right.vectors
