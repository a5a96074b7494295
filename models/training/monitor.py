"""Turns the steps of all workers into reports, and stops a run whose loss is not finite."""

import time

import torch
from torch import Tensor

from ...features.errors import RanklineError
from .learner import DIVERGED, Learner, Outcome
from .reports import Report, Summary

_BINS = 2048
_LOGIT_LIMIT = 12.0
_CURVE_POINTS = 200


class Monitor:
    def __init__(self, learner: Learner, steps: int, summary: Summary) -> None:
        self._learner = learner
        self._steps = steps
        self.summary = summary
        self._outcomes: list[Outcome] = []
        self.restart()

    def restart(self) -> None:
        """Starts the clock of the next report."""
        self._started = self._step_ended = time.perf_counter()
        self._waited = 0.0

    def batch_arrived(self) -> None:
        self._waited += time.perf_counter() - self._step_ended

    def step_ended(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        self._step_ended = time.perf_counter()

    def report(self, step: int, learning_rate: float) -> Report:
        """Every worker must call this at the same step, and all get the same report."""
        learner, workers, before = self._learner, self._learner.workers, self.summary
        learner.streams.drain()
        rows, sums, histograms, norms = self._totals()
        self._outcomes.clear()
        weights, losses = sums[:2]
        if not (losses.isfinite().all() and norms.isfinite()):
            raise RanklineError(
                f"Training stopped by step {step} of {self._steps}: the loss or its gradient is "
                f"{DIVERGED}"
            )
        tables = learner.tables.tables
        own = [
            rows,
            int(1e6 * (time.perf_counter() - self._started)) + 1,
            int(1e6 * self._waited),
            sum(table.directory.rows for table in tables),
            sum(table.nbytes for table in tables),
            sum(table.directory.admitted for table in tables),
            sum(table.directory.evicted for table in tables),
        ]
        totals = [sum(column) for column in zip(*workers.gather(own), strict=True)]
        rows, micros, waited, table_rows, table_bytes, admitted, evicted = totals
        seconds = micros / 1e6 / workers.count
        report = Report(
            step=step,
            steps=self._steps,
            candidates=before.candidates + rows,
            loss=float((losses / weights.clamp(min=1e-30) * learner.task_weights_L.cpu()).sum()),
            metrics={
                task.name: self._metrics(number, sums[:, number], histograms[number])
                for number, task in enumerate(learner.encoder.schema.tasks)
            },
            learning_rate=learning_rate,
            candidates_per_second=rows / seconds,
            input_wait=waited / micros,
            table_rows=table_rows,
            table_bytes=table_bytes,
            admitted=admitted,
            evicted=evicted,
        )
        kept = (
            rows
            and step * _CURVE_POINTS // self._steps > before.steps * _CURVE_POINTS // self._steps
        )
        self.summary = before.model_copy(
            update={
                "steps": step,
                "candidates": report.candidates,
                "seconds": before.seconds + seconds,
                "curve": (*before.curve, report) if kept else before.curve,
            }
        )
        return report

    def _totals(self) -> tuple[int, Tensor, Tensor, Tensor]:
        """This worker's rows; and over all workers, by task, sums and each class's histogram."""
        logits, targets, weights = (
            torch.cat([getattr(outcome, name) for outcome in self._outcomes])
            for name in ("logits_CL", "targets_CL", "weights_CL")
        )
        tasks = logits.shape[1]
        terms = (1, self._learner.losses(logits, targets), logits.sigmoid(), targets)
        sums = torch.stack([(weights * term).sum(dim=0) for term in terms])
        place = (logits.nan_to_num() / _LOGIT_LIMIT + 1) / 2 * _BINS
        classes = 2 * torch.arange(tasks, device=logits.device) + (targets > 0.5)
        bins = classes * _BINS + place.clamp(0, _BINS - 1).long()
        counts = weights.new_zeros(tasks * 2 * _BINS).index_add_(0, bins.ravel(), weights.ravel())
        norms = torch.stack([outcome.gradient_norm for outcome in self._outcomes]).sum()
        packed = self._learner.workers.sum(torch.cat([sums.ravel(), counts, norms[None]])).cpu()
        sums, counts, norms = packed.double().split([sums.numel(), len(counts), 1])
        return len(logits), sums.view(-1, tasks), counts.view(tasks, 2, _BINS), norms

    def _metrics(self, task: int, sums: Tensor, histograms: Tensor) -> dict[str, float]:
        weight, loss, predicted, observed = sums.tolist()
        encoder = self._learner.encoder
        if not weight:
            return {}
        if encoder.numeric_tasks[task]:
            return {"rmse": (2 * loss / weight) ** 0.5 * float(encoder.state["label_scale"][task])}
        metrics = {"logloss": loss / weight}
        negatives, positives = histograms
        if pairs := float(negatives.sum() * positives.sum()):
            metrics["auc"] = float(positives @ (negatives.cumsum(0) - negatives / 2)) / pairs
            metrics["calibration"] = predicted / observed
        return metrics
