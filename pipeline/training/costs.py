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
    exact = replace(scorer, device="cpu", precision="fp32").model()
    return Costs(
        dense_parameters=sum(each.numel() for each in model.architecture.parameters()),
        embedding_parameters=model.tables.parameters,
        flops_per_candidate=flops_per_candidate(exact, samples),
        latency_ms=statistics.median(timings),
    )


def _typical_request(samples: Samples) -> Samples:
    """The user with the median history, and candidates borrowed from the others."""
    median = np.argsort(np.diff(samples.history_offsets), kind="stable")[len(samples) // 2]
    rows = np.arange(REQUEST_CANDIDATES) % samples.candidates
    offsets = len(rows) * (np.arange(len(samples) + 1) > median)
    last = np.full(len(rows), samples.candidate_offsets[median + 1] - 1)
    request = samples.with_candidates(rows, offsets).take(np.array([median]))
    return replace(request, time=samples.time[last], visible=samples.visible[last])
