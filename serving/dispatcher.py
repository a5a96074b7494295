"""Sends each request of a batch to its version, and keeps count of how that went."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..features.errors import RanklineError
from ..models.model import Context
from .cache import ContextCache
from .canary import in_canary
from .config import ServeConfig
from .explain import explain
from .facts import Query, Superseded
from .fleet import Fleet, Roles
from .messages import BadRequest, Ranking
from .metrics import Metrics
from .ranker import Ranker, Scored
from .request_log import RequestLog
from .store.backend import StoreUnavailable

log = logging.getLogger("rankline.serving")


class NotReady(RanklineError):
    """No version is warm."""


@dataclass(frozen=True)
class Job:
    query: Query
    top_k: int | None = None
    explain: bool = False


class Dispatcher:
    """Runs on the one thread that scores. `idle` says whether no request is waiting for it."""

    def __init__(
        self,
        config: ServeConfig,
        fleet: Fleet,
        metrics: Metrics,
        request_log: RequestLog,
        idle: Callable[[], bool],
    ) -> None:
        self._config, self._fleet, self._metrics = config, fleet, metrics
        self._log, self._idle = request_log, idle
        self.cache: ContextCache[Context] = ContextCache(config.cache_mb * 2**20)

    def roles(self) -> Roles:
        if (roles := self._fleet.roles) is None:
            raise NotReady(str(self._fleet.problem))
        return roles

    def answer(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Ranking | Exception]]:
        waiting = dict(enumerate(jobs))
        try:
            yield from self._answers(waiting)
        except Superseded:
            # Two publications came quicker than this replica could follow them.
            self._fleet.refresh()
            yield from self._answers(waiting)

    def _answers(self, waiting: dict[int, Job]) -> Iterator[tuple[int, Ranking | Exception]]:
        """Takes each job out of `waiting` as it is answered."""
        roles, answered = self.roles(), []
        groups = [(roles.champion, waiting)]
        if (canary := roles.canary) and not roles.watch.breach:
            chosen = {
                place: job
                for place, job in waiting.items()
                if in_canary(job.query.user_hash, canary.version, roles.share)
            }
            groups.insert(0, (canary, chosen))
        for ranker, jobs in groups:
            for place, outcome, seconds in self._timed(ranker, jobs):
                if isinstance(outcome, Scored):
                    job = waiting[place]
                    why = explain(ranker.facts, outcome.built) if job.explain else None
                    del waiting[place]
                    yield place, ranker.ranking(outcome, job.top_k, why)
                    answered.append((ranker, outcome))
                    (roles.watch.saw_answer if ranker is canary else roles.watch.saw_champion)(
                        seconds
                    )
                elif ranker is not canary:
                    del waiting[place]
                    yield place, outcome
                elif not isinstance(outcome, BadRequest):
                    # The job stays, and the champion answers it.
                    roles.watch.saw_failure()
                    log.error("Canary %s failed a request.", ranker.version, exc_info=outcome)
        self._follow_up(roles, answered)

    def _timed(
        self, ranker: Ranker, jobs: dict[int, Job]
    ) -> Iterator[tuple[int, Scored | Exception, float]]:
        places, queries = list(jobs), [job.query for job in jobs.values()]
        left, started = set(range(len(places))), time.perf_counter()
        outcomes = ranker.score(queries, self.cache, self._metrics)
        while left:
            try:
                index, outcome = next(outcomes)
            except StoreUnavailable:
                raise
            except Exception as error:
                index, outcome, outcomes = (
                    min(left),
                    error,
                    iter([(i, error) for i in sorted(left)[1:]]),
                )
            left.remove(index)
            if not isinstance(outcome, Scored | BadRequest):
                self._metrics.errors.labels(ranker.version, "score").inc()
            # A batch's time is shared among its requests, so that load does not look like slowness.
            yield (
                places[index],
                outcome,
                (time.perf_counter() - started) / (len(places) - len(left)),
            )

    def _follow_up(self, roles: Roles, answered: list[tuple[Ranker, Scored]]) -> None:
        """What can wait until the answers have gone."""
        for ranker, scored in answered:
            self._measure(ranker, scored)
            logged = random.random() < self._config.log_share
            if logged:
                self._log.add(ranker, scored)
            if shadow := roles.shadow:
                result = "skipped"
                if self._idle():
                    ((_, outcome, seconds),) = self._timed(shadow, {0: Job(scored.built.query)})
                    result = "scored" if isinstance(outcome, Scored) else "failed"
                    if isinstance(outcome, Scored):
                        self._measure(shadow, outcome)
                        self._metrics.seconds.labels(shadow.version, "shadow").observe(seconds)
                        if logged:
                            self._log.add(shadow, outcome, shadow=True)
                self._metrics.shadowed.labels(shadow.version, result).inc()

    def _measure(self, ranker: Ranker, scored: Scored) -> None:
        metrics, spec, built = self._metrics, ranker.model.spec, scored.built
        metrics.scores.observe(ranker.version, scored.scores)
        ids = (("user", spec.user, built.samples.user_hash), ("item", spec.item, built.items))
        for kind, group, hashes in ids:
            for feature in (each.name for each in group.categorical if each.column is None):
                known = int(np.count_nonzero(ranker.model.knows(feature, hashes)))
                metrics.ids.labels(ranker.version, kind).inc(len(hashes))
                metrics.unknown_ids.labels(ranker.version, kind).inc(len(hashes) - known)
