"""What a trained model costs to keep and to run."""

import statistics
import time
from dataclasses import replace

import numpy as np

from ...features.samples import Samples
from ...models.records import Record
from .rows import Rows
from .scoring import Scorer

REQUEST_CANDIDATES = 200
_SAMPLE_ROWS = 1000
_TIMINGS = 9


class Costs(Record):
    dense_parameters: int
    embedding_parameters: int
    flops_per_candidate: float
    """Of scoring the holdout's samples, with the user's side shared among the candidates."""
    latency_ms: float
    """The median time to score one request with no cached context, on one CPU worker."""


def measure_costs(scorer: Scorer, rows: Rows) -> Costs:
    from ...models.diagnostics import flops_per_candidate

    model, samples = replace(scorer, device="cpu").model(), rows.draw(_SAMPLE_ROWS)
    request, timings = _typical_request(samples), []
    for _ in range(_TIMINGS):
        started = time.perf_counter()
        model.score_request(request)
        timings.append(1000 * (time.perf_counter() - started))
    return Costs(
        dense_parameters=sum(each.numel() for each in model.architecture.parameters()),
        embedding_parameters=model.tables.parameters,
        flops_per_candidate=flops_per_candidate(model, samples),
        latency_ms=statistics.median(timings),
    )


def _typical_request(samples: Samples) -> Samples:
    """The user with the median history, and candidates borrowed from the others."""
    by_length = np.argsort(np.diff(samples.history_offsets), kind="stable")
    user = samples.take(by_length[len(samples) // 2 :][:1])
    rows = np.arange(REQUEST_CANDIDATES) % samples.candidates
    return replace(
        user,
        candidate_offsets=np.array([0, len(rows)]),
        candidate=samples.candidate.take(rows),
        time=np.full(len(rows), user.time[-1]),
        visible=np.full(len(rows), user.visible[-1]),
        labels=samples.labels[rows],
        weight=samples.weight[rows],
        group=samples.group[rows],
        key=samples.key[rows],
    )
