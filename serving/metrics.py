"""Prometheus metrics. Replicas share theirs through the store, so any one of them shows all."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from ..features.arrays import Doubles

REPORT_SECONDS = 5.0
"""How often a replica shares its metrics. One that misses six turns is taken to be gone."""
_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SCORES = np.array([0, 0.001, 0.003, 0.01, 0.03, *(np.arange(1, 11) / 10), 10, 100, 1000, np.inf])


class _Scores(Collector):
    """A histogram that takes all of a request's scores in one step."""

    def __init__(self) -> None:
        # For each version, the count of each bucket and then the sum of the scores.
        self._totals: dict[str, Doubles] = {}

    def observe(self, version: str, scores: Doubles) -> None:
        if version not in self._totals:
            self._totals[version] = np.zeros(len(_SCORES) + 1)
        totals = self._totals[version]
        totals[:-1] += np.bincount(_SCORES.searchsorted(scores), minlength=len(_SCORES))
        totals[-1] += scores.sum()

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily("rankline_score", "Blended scores.", labels=["version"])
        edges = [*(f"{edge:g}" for edge in _SCORES[:-1]), "+Inf"]
        for version, totals in list(self._totals.items()):
            buckets = list(zip(edges, totals[:-1].cumsum().tolist(), strict=True))
            family.add_metric([version], buckets, float(totals[-1]))
        yield family


@dataclass
class _Families(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.scores = _Scores()
        registry.register(self.scores)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"rankline_{name}", about, labels, registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"rankline_{name}", about, labels, registry=registry)

        self.seconds = Histogram(
            "rankline_request_seconds",
            "From a request's first byte to its answer.",
            ("version", "route"),
            buckets=_SECONDS,
            registry=registry,
        )
        self.requests = counter("requests", "Answers.", "version", "route", "status")
        self.errors = counter("errors", "Failures, answered or not.", "version", "cause")
        self.ids = counter("ids", "Ids in requests.", "version", "kind")
        self.unknown_ids = counter("unknown_ids", "Ids that are not known.", "version", "kind")
        self.cache = counter("cache", "Look-ups of a user's context.", "version", "result")
        self.shadowed = counter("shadow", "Requests offered to a shadow.", "version", "result")
        self.events = counter("events", "Posted events that were new.")
        self.cache_bytes = gauge("cache_bytes", "The memory of the cached contexts.")
        self.loaded = gauge("version_loaded", "The warm versions.", "version", "role")
        self.feature_age = gauge(
            "feature_age_seconds", "The age of the newest facts, by kind.", "version", "kind"
        )

    def snapshot(self) -> bytes:
        """This replica's metrics, for `exposition` on any replica."""
        families = [
            (
                (family.name, family.documentation, family.type),
                [each[:3] for each in family.samples if not each.name.endswith("_created")],
            )
            for family in self._registry.collect()
        ]
        return orjson.dumps({"time": time.time(), "families": families}, default=float)


def is_recent(snapshot: bytes) -> bool:
    return bool(time.time() - orjson.loads(snapshot)["time"] < 6 * REPORT_SECONDS)


def exposition(snapshots: dict[str, bytes]) -> bytes:
    """The text that Prometheus reads, with each series labelled by its replica."""
    merged: dict[tuple[Any, ...], Metric] = {}
    for replica, snapshot in snapshots.items():
        for head, samples in orjson.loads(snapshot)["families"]:
            family = merged.setdefault(tuple(head), Metric(*head))
            for name, labels, value in samples:
                family.add_sample(name, {**labels, "replica": replica}, value)
    return generate_latest(_Families(merged.values()))
