"""One replica, without HTTP or Ray: a thread that scores, two that write, one that follows."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ..features.arrays import offsets_of
from ..features.times import ALWAYS
from . import metrics as prometheus
from .batcher import Batcher
from .config import Autoscaling
from .dispatcher import Dispatcher, Job
from .fleet import Fleet
from .messages import (
    Accepted,
    BadRequest,
    Events,
    Health,
    ItemUpdates,
    Ranking,
    UserlessRankRequest,
    UserUpdates,
)
from .parsing import PostedEvents, events_of, query_of
from .request_log import RequestLog
from .settings import Settings
from .store.backend import StoreUnavailable
from .updates import post_updates

log = logging.getLogger("rankline.serving")

_ROWS_PER_REQUEST = 1000
"""A large request takes the room of one ordinary request for each of these."""


class Endpoint:
    """Answers 503 until `fleet.refresh` has loaded a version; `follow` goes on calling it."""

    def __init__(self, settings: Settings) -> None:
        self.settings, config = settings, settings.config
        self.metrics = prometheus.Metrics()
        self.store = settings.open_store()
        self.fleet = Fleet(settings, self.store, self.metrics)
        self.request_log = RequestLog(settings.workspace)
        self._dispatcher: Dispatcher = Dispatcher(
            config, self.fleet, self.metrics, self.request_log, lambda: self._scorer.idle
        )
        self._scorer = Batcher("score", self._dispatcher.answer, config.max_pending)
        self._writer = Batcher("events", self._store_events, config.max_pending)
        self._updater = Batcher("updates", self._store_updates, config.max_pending)
        self._replica = secrets.token_hex(4)
        self._has_peers = isinstance(config.replicas, Autoscaling) or config.replicas > 1
        self._closed = threading.Event()
        self._follower = threading.Thread(target=self._follow, name="follow", daemon=True)

    def follow(self) -> None:
        self._follower.start()

    def close(self) -> None:
        self._closed.set()
        if self._follower.is_alive():
            self._follower.join()
        for batcher in (self._scorer, self._writer, self._updater):
            batcher.close()
        self.request_log.flush()
        with suppress(StoreUnavailable):
            if self._has_peers:
                self.store.backend.report(self._replica, None)
        self.store.backend.close()

    async def rank(self, request: UserlessRankRequest) -> Ranking:
        query = query_of(request, self.settings)
        if not query.items:
            return {"version": self.health()["version"], "items": []}
        job = Job(query, request.top_k, request.explain)
        return await self._scorer.submit(job, 1 + len(query.items) // _ROWS_PER_REQUEST)

    async def add_events(self, request: Events) -> Accepted:
        events = events_of(request.events, self.settings)
        accepted = await self._writer.submit(events, 1 + len(events.ids) // _ROWS_PER_REQUEST)
        self.metrics.events.inc(accepted)
        return {"accepted": accepted}

    async def update(self, request: ItemUpdates | UserUpdates) -> Accepted:
        return {"accepted": await self._updater.submit(request)}

    def health(self) -> Health:
        return {"version": self._dispatcher.roles().champion.version}

    def count(self, route: str, status: int, version: str | None, seconds: float) -> None:
        """An answer that names no version counts for the champion."""
        roles = self.fleet.roles
        version = version or (roles.champion.version if roles else "")
        self.metrics.requests.labels(version, route, status).inc()
        self.metrics.seconds.labels(version, route).observe(seconds)
        if status == 503:
            self.metrics.errors.labels(version, "unavailable").inc()

    def metrics_text(self) -> bytes:
        snapshots = {}
        with suppress(StoreUnavailable):
            for replica, snapshot in (
                self.store.backend.reports() if self._has_peers else {}
            ).items():
                if prometheus.is_recent(snapshot):
                    snapshots[replica] = snapshot
                else:
                    self.store.backend.report(replica, None)
        return prometheus.exposition({**snapshots, self._replica: self._snapshot()})

    def report(self) -> None:
        """Writes out the logged requests, and leaves the metrics for other replicas to show."""
        self.request_log.flush()
        if self._has_peers:
            self.store.backend.report(self._replica, self._snapshot())

    def _snapshot(self) -> bytes:
        metrics, roles = self.metrics, self.fleet.roles
        metrics.cache_bytes.set(self._dispatcher.cache.nbytes)
        metrics.feature_age.clear()
        for ranker in roles.named().values() if roles else ():
            facts = ranker.facts
            times = {
                "published": facts.generation.publication.watermark,
                "posted": facts.newest_action,
            }
            for kind, newest in times.items():
                if newest != ALWAYS:
                    metrics.feature_age.labels(ranker.version, kind).set(
                        time.time() - newest / 1000
                    )
        return metrics.snapshot()

    def _store_events(self, posts: Sequence[PostedEvents]) -> Iterator[tuple[int, int]]:
        """Concurrent requests share one write to the disk."""
        new = self.store.post_actions(
            np.concatenate([each.actions for each in posts]),
            np.concatenate([each.ids for each in posts]),
            {key: name for each in posts for key, name in each.names.items()},
        )
        edges = offsets_of(np.array([len(each.ids) for each in posts])).tolist()
        return ((place, sum(new[edges[place] : edges[place + 1]])) for place in range(len(posts)))

    def _store_updates(
        self, requests: Sequence[ItemUpdates | UserUpdates]
    ) -> Iterator[tuple[int, int | Exception]]:
        for place, request in enumerate(requests):
            facts = self._dispatcher.roles().champion.facts
            try:
                yield place, post_updates(request, facts, self.store, self.settings)
            except BadRequest as error:
                yield place, error

    def _follow(self) -> None:
        reported, last_problem = time.monotonic(), ""
        # Each look at an S3 workspace is a paid request.
        while not self._closed.wait(0.2 if self.settings.workspace.local else 2.0):
            try:
                if time.monotonic() - reported > prometheus.REPORT_SECONDS:
                    reported = time.monotonic()
                    self.report()
                self.fleet.refresh()
                last_problem = ""
            except Exception as error:
                self.fleet.problem = error
                if str(error) != last_problem:
                    log.error("Serving goes on as it was: %s", last_problem := str(error))
