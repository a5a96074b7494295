"""What happens at which step of a run: learning rates, reports and compilation."""

import os
import shutil
from dataclasses import dataclass
from importlib.util import find_spec

import torch

from ..architecture import Architecture
from .config import TrainConfig
from .reports import Report

_PEAK_RATE = 2e-3
_WARM_START_SCALE = 0.5
_WARM_UP_SHARE, _WARM_UP_STEPS = 0.05, (10, 1000)
_REPORTS, _MOST_STEPS_BETWEEN_REPORTS = 50, 100
_COMPILE_REPAID_SECONDS = 900
"""Compiling can take a minute, and saves only a small share of what is left."""


@dataclass(frozen=True)
class Schedule:
    """Steps count from 1."""

    steps: int
    peak: float
    sparse_rate: float
    """Level: Adagrad slows each row by itself, and a new id must learn in the last step too."""

    @staticmethod
    def of(config: TrainConfig, architecture: Architecture, steps: int, warm: bool) -> "Schedule":
        peak = config.learning_rate or _PEAK_RATE * architecture.learning_rate_scale
        peak *= _WARM_START_SCALE if warm else 1
        return Schedule(steps, peak, config.embeddings.learning_rate)

    def dense_rate(self, step: int) -> float:
        """Rises, then falls to nothing: the small last steps are what calibrates the model."""
        least, most = _WARM_UP_STEPS
        warm_up = min(max(_WARM_UP_SHARE * self.steps, least), most, self.steps / 2)
        return self.peak * min(step / warm_up, (self.steps + 1 - step) / (self.steps + 1 - warm_up))

    @property
    def report_every(self) -> int:
        return min(-(-self.steps // _REPORTS), _MOST_STEPS_BETWEEN_REPORTS)

    def reports_at(self, step: int) -> bool:
        return step % self.report_every == 0 or step == self.steps


def compile_parts(architecture: Architecture) -> None:
    # A part that the compiler cannot handle runs as it did before.
    import torch._dynamo

    torch._dynamo.config.suppress_errors = True
    for part in architecture.compilable():
        part.compile(dynamic=True)


def repays_compiling(report: Report, device: torch.device) -> bool:
    """Whether a compiler exists, and the rest of the run is long enough at its present speed."""
    # A few steps may hold no candidates, which says nothing of the speed.
    if not report.candidates_per_second:
        return False
    rows_left = report.candidates / report.step * (report.steps - report.step)
    if rows_left <= _COMPILE_REPAID_SECONDS * report.candidates_per_second:
        return False
    has_triton = device.type != "cuda" or find_spec("triton") is not None
    return has_triton and shutil.which(os.environ.get("CXX", "g++")) is not None
