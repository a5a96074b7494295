"""Builds and writes the samples of one range of users, for every day of a batch."""

import datetime as dt
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...features import packing
from ...features.arrays import Ints, offsets_of, ranges
from ...features.draft import Draft
from ...features.ids import MISSING, hash_id
from ...features.kernel import Moments, Timelines, count_past, cut_history
from ...features.sorting import (
    LATEST,
    SortedKeys,
    distinct,
    order_by,
    renumber,
    run_offsets,
    run_starts,
)
from ...features.times import day_end, day_start
from ..delta import DataFile, Table
from ..tables import Range
from ..timelines import integers, load_versions, read_actions
from .candidates import read_candidates
from .catalog import Catalog
from .plan import Plan
from .summaries import Summary
from .table import Unit

UNIT_COST = 1 << 20
"""A unit is split past this many history tokens plus 16 for each candidate."""

_loaded: dict[str, Catalog] = {}
"""The catalog of the batch that this worker last had a task of."""


@dataclass(frozen=True)
class Batch:
    plan: Plan
    days: tuple[dt.date, ...]
    summaries: tuple[Summary, ...]
    table: Table
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def catalog(self) -> Catalog:
        if self.name not in _loaded:
            _loaded.clear()
            _loaded[self.name] = Catalog.load(self.plan, self.summaries, self.days)
        return _loaded[self.name]


def build_bucket(batch: Batch, part: Range) -> list[tuple[DataFile, list[Unit]]]:
    """Writes one file for each day on which the range has rows."""
    bucket, written = _Bucket(batch, part), []
    for place, day in enumerate(batch.days):
        blocks = [bucket.block(first, stop) for first, stop in bucket.units(place)]
        if blocks:
            file = batch.table.write(
                (block.row() for block, _ in blocks),
                packing.SCHEMA,
                {"day": day.isoformat()},
                compression="zstd",
                compression_level=1,
                use_dictionary=False,
            )
            units = [
                Unit(day, file.path, row_group, *sizes, block.checksum())
                for row_group, (block, sizes) in enumerate(blocks)
            ]
            written.append((file, units))
    return written


class _Bucket:
    """The kernel's results for all the candidates, and where they part into samples."""

    def __init__(self, batch: Batch, part: Range) -> None:
        plan, spec = batch.plan, batch.plan.spec
        self.batch, self.spec, self.catalog = batch, spec, batch.catalog()
        self.candidates = read_candidates(plan, batch.days, part, self.catalog)
        rows = self.rows = self.candidates.rows
        self.day_offsets = np.searchsorted(rows.day, np.arange(len(batch.days) + 1))

        offsets = run_offsets(rows.day, rows.user, rows.time)
        heads, users = offsets[:-1], SortedKeys(distinct(rows.user))
        user, day, time = rows.user[heads], rows.day[heads], rows.time[heads]
        moments = Moments(
            offsets, users.find(user), time, self._midnights(day, time), len(users.key)
        )
        timelines = self._timelines(users, part)
        as_of = rows.time if spec.timed else np.full(len(rows.time), LATEST)
        self.item_row = self.catalog.versions.rows(rows.item, as_of)
        self.counts = count_past(spec, timelines, moments, self.item_row, self.catalog.categories)
        self._fill_statistics()
        self.cuts = cut_history(spec, timelines, moments)
        self.visible = np.repeat(self.cuts.visible, np.diff(offsets))

        self.users = load_versions(plan.tables, spec, "users", users=part if spec.timed else None)
        user_row = self.users.rows(user, as_of[heads])
        starts = run_starts(day, self.cuts.era, user_row) | (not spec.timed)
        self.offsets = _capped(np.append(heads[starts], len(rows.time)), spec.max_candidates)
        # A sample's last candidate sees the most, so its moment gives the sample's tokens.
        self.moment = np.searchsorted(offsets, self.offsets[1:] - 1, side="right") - 1
        self.user_row = user_row[self.moment]

        ids, version = self.candidates.ids, self.candidates.version
        self.user_text = _texts(ids["user"], rows.source[self.offsets[:-1]])
        self.runs = run_offsets(rows.user, rows.request, version[rows.source])
        self.run_texts = [
            _texts(ids[name], rows.source[self.runs[:-1]]) for name in ("request", "version")
        ]

    def _midnights(self, day: Ints, time: Ints) -> Ints:
        """The start of each request's day, which may be the eve of its row's."""
        plan, zone = self.batch.plan, self.spec.timezone
        if not self.spec.timed:
            return np.zeros(len(day), np.int64)
        own = np.array([day_start(each, zone) for each in self.batch.days])[day]
        eves = np.array([day_start(plan.first_request_day(each), zone) for each in self.batch.days])
        return np.where(time < own, eves[day], own)

    def _timelines(self, users: SortedKeys, part: Range) -> Timelines:
        plan, spec, days = self.batch.plan, self.spec, self.batch.days
        if not spec.actions:
            empty = np.zeros(0, np.int64)
            return Timelines(np.zeros(len(users.key) + 1, np.int64), empty, None, empty, empty)
        start = day_start(plan.first_request_day(days[0]), spec.timezone)
        table = read_actions(
            plan.tables,
            spec,
            {action: start - spec.lookback_of(action) for action in spec.actions},
            day_end(days[-1], spec.timezone),
            users=part,
            columns=["user_hash", "item_hash"],
        )
        user = users.find(integers(table, "user_hash"))
        if np.count_nonzero(user < 0) > len(user) // 4:
            table, user = table.filter(user >= 0), user[user >= 0]
        time, hashes = integers(table, "time"), integers(table, "action_hash")
        row = self.catalog.versions.rows(integers(table, "item_hash"), time)
        action = np.zeros(len(time), np.int64)
        for place, name in enumerate(spec.actions[1:], 1):
            np.putmask(action, hashes == hash_id(name), place)
        tie = action << 32
        history = np.flatnonzero(action < len(spec.history_actions))
        tie[history] |= self.catalog.rank[row[history]]
        order, offsets = order_by(user, len(users.key), time, tie)
        logs = [name for name in ("impressions", "events") if plan.tables.has(name)]
        late = any(plan.tables.reading(name).column("arrival") for name in logs)
        known = integers(table, "arrival")[order] if late else None
        return Timelines(offsets, time[order], known, action[order], row[order])

    def _fill_statistics(self) -> None:
        if not self.spec.item_stats:
            return
        catalog, spec = self.catalog, self.spec
        for day, (first, stop) in zip(self.batch.days, pairwise(self.day_offsets), strict=True):
            rows, times = self.item_row[first:stop], self.rows.time[first:stop]
            found = catalog.statistics[day].lookup(spec, catalog.categories, rows, times)
            if len(early := np.flatnonzero(times < day_start(day, spec.timezone))):
                eve = catalog.statistics[self.batch.plan.first_request_day(day)]
                found[:, early] = eve.lookup(spec, catalog.categories, rows[early], times[early])
            self.counts[-len(found) :, first:stop] = found

    def units(self, place: int) -> Iterator[tuple[int, int]]:
        """The first sample of each of a day's units, and the one after its last."""
        plan, day = self.batch.plan, self.batch.days[place]
        first, stop = np.searchsorted(self.offsets, self.day_offsets[place : place + 2])
        heads, moments = self.offsets[first:stop], self.moment[first:stop]
        if self.spec.timed:
            bits = plan.unit_slices(day).bit_length() - 1
            share = self.rows.user[heads] >> (64 - bits) if bits else heads * 0
        else:
            share = self.rows.time[heads] // plan.unit_rows(plan.days["impressions"][day].rows)
        cost = self.cuts.stop[moments] - self.cuts.first[moments]
        spent = offsets_of(cost + 16 * np.diff(self.offsets[first : stop + 1]))[:-1]
        runs = run_offsets(share)
        spent -= np.repeat(spent[runs[:-1]], np.diff(runs))
        return pairwise((first + run_offsets(share, spent // UNIT_COST)).tolist())

    def block(
        self, first: int, stop: int
    ) -> tuple[packing.Block, tuple[int, int, int, tuple[int, ...]]]:
        """The block of some samples, and its samples, candidates, tokens and known labels."""
        rows, cuts, history = self.rows, self.cuts, self.cuts.history
        offsets, moments = self.offsets[first : stop + 1], self.moment[first:stop]
        own = slice(offsets[0], offsets[-1])
        source, size = rows.source[own], int(offsets[-1] - offsets[0])
        history_offsets, tokens = cuts.tokens(moments, rows.time[offsets[1:] - 1])
        named = np.concatenate([self.item_row[own], history.row[tokens]])
        items, numbers = renumber(named, len(self.catalog.rank))
        user_hash, user_text = rows.user[offsets[:-1]], self.user_text[first:stop]
        user_id = np.where(np.asarray(user_text.is_valid()), user_hash, MISSING)
        draft = Draft(
            user_hash=user_hash,
            cut=cuts.cut[moments],
            long=cuts.long[moments],
            user=self.users.at(self.spec.user, self.user_row[first:stop], user_id),
            categories=self.catalog.categories.take(items, axis=0),
            details=self.catalog.details.take(items[: numbers[:size].max() + 1]),
            history_offsets=history_offsets,
            history_time=history.time[tokens],
            history_action=history.action[tokens],
            history_row=numbers[size:],
            candidate_offsets=offsets,
            time=rows.time[own],
            visible=self.visible[own],
            row=numbers[:size],
            context=self.candidates.context.take(source),
            counts=self.counts[:, own],
            labels=rows.labels[own],
            weight=self.candidates.weight[source],
            request=rows.request[own],
            shown=rows.shown[own],
            repeat=self.candidates.repeat[own],
        )
        low, high = np.searchsorted(self.runs, [own.start + 1, own.stop]).tolist()
        arrays = packing.pack(draft, self.runs[low - 1 : high + 1].clip(own.start, own.stop))
        run_texts = (texts[low - 1 : high] for texts in self.run_texts)
        known = tuple(size - int(np.count_nonzero(np.isnan(each))) for each in draft.labels.T)
        block = packing.Block(arrays, user_text, self.catalog.text.take(items), *run_texts)
        return block, (stop - first, size, len(tokens), known)


def _capped(offsets: Ints, limit: int) -> Ints:
    """The offsets with every run longer than `limit` split."""
    pieces = -(-np.diff(offsets) // limit)
    _, steps = ranges(np.zeros(len(pieces), np.int64), pieces)
    return np.append(np.repeat(offsets[:-1], pieces) + steps * limit, offsets[-1])


def _texts(column: pa.ChunkedArray, rows: Ints) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(rows), pa.string())
    return column.take(rows).combine_chunks()
