"""Prints a leaderboard as plain aligned columns, which stay whole at any terminal width."""

from collections.abc import Sequence

from ..models.records import Difference, Interval, TaskMetrics
from ..pipeline.training.costs import REQUEST_CANDIDATES
from ..pipeline.training.leaderboard import Leaderboard, Standing
from .terminal import console


def print_leaderboard(board: Leaderboard) -> None:
    ranked = [line for line in board.standings if not line.error]
    for line in board.standings:
        if line.search:
            _print_search(line, board.searched_on or "")
    console.print(f"Trained on {board.training}; measured on {board.holdout}.")
    console.print(f"In brackets: the difference from {ranked[0].name}, ± its paired 95% interval.")
    for task, first in ranked[0].metrics.items():
        sampled = ", sampled negatives" if first.sampled else ""
        console.print(f"\n{task} ({first.rows:,} rows{sampled})", style="bold")
        rows = [
            [line.name, *_figures(line.metrics[task], line.against_best[task] if place else None)]
            for place, line in enumerate(ranked)
        ]
        _print_columns(["Model", *_headings(first)], rows)
    costs = [
        [
            line.name,
            f"{line.costs.dense_parameters:,}",
            f"{line.costs.embedding_parameters:,}",
            f"{line.costs.flops_per_candidate / 1e6:,.2f}",
            f"{line.impressions_per_second or 0:,.0f}",
            f"{line.costs.latency_ms:.1f}",
        ]
        for line in ranked
        if line.costs
    ]
    console.print("\nCost", style="bold")
    headings = ["Model", "Dense parameters", "Embedding", "MFLOPs/candidate", "Trained rows/s"]
    _print_columns([*headings, f"ms/{REQUEST_CANDIDATES} candidates"], costs)


def _print_search(line: Standing, days: str) -> None:
    console.print(f"Search for {line.name}, judged on {days}", style="bold")
    measured = [each.metrics for each in line.search if each.metrics]
    rows = [
        [
            f"{'*' if each.settings == line.settings else ' '} {' '.join(each.settings)}",
            *(_figures(each.metrics, None) if each.metrics else ["failed", "", "", ""]),
        ]
        for each in line.search
    ]
    _print_columns(["  Settings", *_headings(measured[0] if measured else TaskMetrics())], rows)
    console.print()


def _headings(measured: TaskMetrics) -> list[str]:
    loss = "Log loss" if measured.rmse is None else "Squared error"
    return ["AUC", f"GAUC by {measured.gauc_by}", loss, "Calibration"]


def _figures(measured: TaskMetrics, difference: Difference | None) -> list[str]:
    apart = difference or Difference(rows=0)
    loss = measured.logloss if measured.rmse is None else measured.rmse**2
    return [
        _figure(measured.auc, apart.auc),
        _figure(measured.gauc, apart.gauc),
        _figure(loss, apart.loss),
        _figure(measured.calibration, apart.calibration),
    ]


def _figure(value: float | None, apart: Interval | None) -> str:
    if value is None:
        return "-"
    reach = f" ({apart.value:+.4f} ±{apart.high - apart.value:.4f})" if apart else ""
    return f"{value:.4f}{reach}"


def _print_columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        console.print("  ".join(map(str.ljust, row, widths)).rstrip())
