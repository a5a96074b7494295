"""Scores queries with one warm version, and orders the items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..features.arrays import Doubles, Floats
from ..features.downsample import select
from ..features.errors import RanklineError, UsageError
from ..features.ids import MISSING
from ..features.samples import Samples
from ..models.model import Context, Model
from .cache import ContextCache
from .config import ServeConfig
from .explain import Explanation
from .facts import Built, Facts, Query
from .messages import RankedItem, Ranking
from .metrics import Metrics

_BATCH_CANDIDATES = 512
"""Past about this many, a batch costs as much as its requests apart and only delays the first."""
_SLICE_CANDIDATES = 2048
"""A larger request is scored in slices, which bounds the memory of attention."""


@dataclass(frozen=True)
class Scored:
    built: Built
    predictions: Floats
    """[candidates, tasks]"""
    scores: Doubles


class Ranker:
    """One thread at a time may score."""

    def __init__(self, version: str, model: Model, facts: Facts, config: ServeConfig) -> None:
        self.version, self.model, self.facts = version, model, facts
        self.tasks = list(model.spec.labels)
        blend = config.blend or {self.tasks[0]: 1.0}
        if unknown := [name for name in blend if name not in self.tasks]:
            raise UsageError(
                f'serve.blend names "{unknown[0]}", but version {version} predicts only '
                f"{', '.join(self.tasks)}."
            )
        self._weights = np.array([blend.get(task, 0.0) for task in self.tasks])
        self._multiplies = config.blend_by == "product"

    def warm(self) -> None:
        """Compiles the kernels and proves that the model gives scores."""
        query = Query("warm", self.facts.generation.publication.watermark, ["a", "b"], {})
        cache: ContextCache[Context] = ContextCache(2**30)
        for used in (None, cache, cache):
            for _, outcome in self.score([query], used):
                if isinstance(outcome, Exception):
                    raise outcome

    def score(
        self,
        queries: Sequence[Query],
        cache: ContextCache[Context] | None = None,
        metrics: Metrics | None = None,
    ) -> Iterator[tuple[int, Scored | Exception]]:
        """Each query's place with its outcome, as soon as it has one. Raises if the store does."""
        batch: dict[int, Built] = {}
        caching = self.model.architecture.caches_context and cache and cache.limit_bytes
        for place, built in enumerate(self.facts.build(queries)):
            if isinstance(built, Exception):
                yield place, built
            elif caching or len(built.items) >= _BATCH_CANDIDATES:
                yield place, self._alone(built, cache if caching else None, metrics)
            else:
                batch[place] = built
                if sum(len(each.items) for each in batch.values()) >= _BATCH_CANDIDATES:
                    yield from self._together(batch)
                    batch = {}
        yield from self._together(batch)

    def ranking(self, scored: Scored, top_k: int | None, why: Explanation | None) -> Ranking:
        """Items with equal scores keep the order of the request."""
        order = np.argsort(-scored.scores, kind="stable")[: min(top_k or 2**31, 2**31)]
        ids, places = scored.built.query.items, order.tolist()
        # Task by task, which takes half the time of a `dict(zip(...))` for each item.
        by_task: list[dict[str, float]] = [{} for _ in places]
        for task, column in zip(self.tasks, scored.predictions[order].T.tolist(), strict=True):
            for own, prediction in zip(by_task, column, strict=True):
                own[task] = prediction
        items: list[RankedItem] = [
            {"item": ids[place], "score": score, "scores": own}
            for place, score, own in zip(
                places, scored.scores[order].tolist(), by_task, strict=True
            )
        ]
        if why is None:
            return {"version": self.version, "items": items}
        for place, item in zip(places, items, strict=True):
            item["features"] = why.items[place]
        return {"version": self.version, "items": items, "features": why.user}

    def _together(self, batch: dict[int, Built]) -> Iterator[tuple[int, Scored | Exception]]:
        if len(batch) > 1:
            try:
                samples = Samples.concatenate([built.samples for built in batch.values()])
                parts = np.split(self.model.score(samples), samples.candidate_offsets[1:-1])
                outcomes = list(map(self._blended, batch.values(), parts))
            except Exception:
                pass  # Scored apart, one bad request fails only itself.
            else:
                yield from zip(batch, outcomes, strict=True)
                return
        for place, built in batch.items():
            yield place, self._alone(built, None, None)

    def _alone(
        self, built: Built, cache: ContextCache[Context] | None, metrics: Metrics | None
    ) -> Scored | Exception:
        user, size = built.query.user_hash, len(built.items)
        context = cache.take(self.version, user) if cache else None
        had_context, parts = context is not None, []
        try:
            for start in range(0, size, _SLICE_CANDIDATES):
                samples = built.samples
                if size > _SLICE_CANDIDATES:
                    samples = select(
                        samples, np.arange(size) // _SLICE_CANDIDATES * _SLICE_CANDIDATES == start
                    )
                predictions, context = self.model.score_request(samples, context)
                parts.append(predictions)
                if cache and metrics and context and not start:
                    hit = had_context and (context.reused > 0 or not context.computed.tokens)
                    metrics.cache.labels(self.version, "hit" if hit else "miss").inc()
            if cache and context and user != MISSING:
                cache.put(self.version, user, context)
            return self._blended(built, np.concatenate(parts))
        except Exception as error:
            return error

    def _blended(self, built: Built, predictions: Floats) -> Scored:
        if self._multiplies:
            scores = np.exp(
                np.log(np.maximum(predictions, 1e-30, dtype=np.float64)) @ self._weights
            )
        else:
            scores = predictions @ self._weights
        if not np.isfinite(scores).all():
            raise RanklineError(f"Version {self.version} gave a score that is not a number.")
        return Scored(built, predictions, scores)
