"""What a run says about itself, on the way and at the end."""

from ..records import Record


class Report(Record):
    """The steps since the previous report, over all workers.

    Rows are scored before they are learnt, so in the first epoch the metrics are out of sample.
    """

    step: int
    steps: int
    candidates: int
    """Since the run began."""
    loss: float
    metrics: dict[str, dict[str, float]]
    """By task: `logloss`, `auc` and `calibration` where they exist, or `rmse` for an amount."""
    learning_rate: float
    candidates_per_second: float
    input_wait: float
    """The share of the time that the workers waited for their next batch."""
    table_rows: int
    table_bytes: int
    admitted: int
    """Ids given a row since the workers started."""
    evicted: int

    def note(self) -> str:
        """One line for a progress bar."""
        auc = next(iter(self.metrics.values())).get("auc")
        parts = [
            f"loss {self.loss:.4f}",
            *([f"AUC {auc:.3f}"] if auc is not None else []),
            f"{self.candidates_per_second:,.0f}/s",
            f"wait {self.input_wait:.0%}",
            f"{self.table_rows:,} ids",
        ]
        return ", ".join(parts)

    def scalars(self) -> dict[str, float]:
        """For TensorBoard."""
        figures = self.model_dump(exclude={"step", "steps", "candidates", "metrics"})
        return {f"train/{name}": value for name, value in figures.items()} | {
            f"{name}/{task}": value
            for task, metrics in self.metrics.items()
            for name, value in metrics.items()
        }


class Summary(Record):
    """A run so far, including the part before a resume."""

    steps: int = 0
    candidates: int = 0
    """Rows learnt, over all epochs."""
    seconds: float = 0.0
    """Spent reading and learning; fitting the encoder and saving are left out."""
    batch_size: int = 0
    parameters: int = 0
    """Of the dense part."""
    curve: tuple[Report, ...] = ()

    @property
    def candidates_per_second(self) -> float:
        return self.candidates / self.seconds if self.seconds else 0.0
