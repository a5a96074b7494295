"""What the registry keeps about a model version, as JSON. Imports nothing heavy."""

import datetime as dt
from typing import Any, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field

from ..features.errors import RanklineError
from .storage import Folder

FORMAT = 1


def _now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


class Record(BaseModel):
    """An immutable value that can be kept in a file stamped with its format."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def encode(self) -> bytes:
        content = {"format": FORMAT, **self.model_dump(mode="json")}
        return orjson.dumps(content, option=orjson.OPT_INDENT_2)

    @classmethod
    def load(cls, folder: Folder, name: str) -> Self | None:
        """None if there is no such file."""
        try:
            content = orjson.loads(folder.read(name))
        except FileNotFoundError:
            return None
        except orjson.JSONDecodeError as error:
            raise RanklineError(
                f"{folder / name} is damaged: {error}. Restore it from a backup."
            ) from None
        if (found := content.pop("format", None)) != FORMAT:
            raise RanklineError(
                f"{folder / name} has format {found}, and this Rankline reads format {FORMAT}. "
                "Use the release that wrote it, or a new workspace."
            )
        return cls.model_validate(content)


class Interval(Record):
    """An estimate with the ends of its confidence interval."""

    value: float
    low: float
    high: float


class TaskMetrics(Record):
    """One task on one set of rows. A figure that cannot be measured there is None."""

    rows: int = 0
    """Rows with a known label and a weight above zero."""
    rate: float | None = None
    """The label's mean."""
    auc: float | None = None
    """For a numeric label, how well the scores pick out the amounts above the mean."""
    auc_error: float | None = None
    """The standard error of `auc`."""
    gauc: float | None = None
    """The mean AUC of the groups that hold both classes, weighted by their impressions."""
    gauc_unweighted: float | None = None
    gauc_groups: int = 0
    gauc_by: Literal["request", "user"] = "user"
    logloss: float | None = None
    rmse: float | None = None
    """For a numeric label, in place of `logloss`."""
    calibration: float | None = None
    """Predicted over observed."""
    sampled: bool = False
    """The negatives were sampled, so the figures compare models but are not those of traffic."""

    @property
    def loss(self) -> float | None:
        """The log loss, or a numeric label's RMSE."""
        return self.rmse if self.logloss is None else self.logloss


class Difference(Record):
    """One model minus another on the same rows, with paired intervals."""

    rows: int
    loss: Interval | None = None
    """Log loss, or the mean squared error of a numeric label."""
    auc: Interval | None = None
    gauc: Interval | None = None
    calibration: Interval | None = None


class Verdict(Record):
    """What the gate said, and why."""

    passed: bool
    reasons: tuple[str, ...] = ()
    """Why it refused."""
    notes: tuple[str, ...] = ()
    champion: str | None = None
    """The champion at the time."""
    baseline: str | None = None
    """The version that it was compared with; None for the constant predictor."""
    differences: dict[str, Difference] = {}
    """This version minus the baseline, by task."""
    limits: str = ""
    """The fingerprint of the gate's settings."""


class Span(Record):
    """Some rows of a sample table."""

    days: dict[dt.date, str] = {}
    """Each day with the digest of its samples."""
    positions: tuple[int, int] | None = None
    """For a table without time: the first row and the one after the last."""


class Data(Record):
    """Exactly what a version was trained and measured on."""

    tables: dict[str, int]
    """The Delta version of each clean table."""
    spec: str
    """The fingerprint of the feature settings, which names the sample table."""
    samples: int
    """The Delta version of the sample table."""
    date: dt.date | None = None
    """The last day of logs that the run could see."""
    training: Span = Span()
    """What the version has learnt, by itself or through its ancestors."""
    holdout: Span = Span()


class Version(Record):
    """One trained model."""

    version: str
    model: str
    """The architecture's name."""
    fingerprint: str
    """Equal for two runs with the same settings and data."""
    lineage: str
    """Equal for two versions if one can continue from the other."""
    config: dict[str, Any]
    """The `spec`, `model`, `train` and `precision` that it was trained with."""
    data: Data
    created: dt.datetime = Field(default_factory=_now)
    parent: str | None = None
    """The version that it continued from."""
    refit: bool = False
    """It is its parent continued over the holdout; metrics and verdict are the parent's."""
    start: str = ""
    """Where training started from and why, in words."""
    rows: int = 0
    """The impressions that this run learnt from, over all epochs."""
    seconds: float = 0.0
    impressions_per_second: float = 0.0
    metrics: dict[str, TaskMetrics] = {}
    """On the holdout, by task; empty until it is evaluated."""
    verdict: Verdict | None = None


class CurvePoint(Record):
    rows: int
    loss: float


class Training(Record):
    """The long parts of a version's history, kept apart so that listing versions stays quick."""

    curve: tuple[CurvePoint, ...] = ()
    source_files: dict[str, list[str]] = {}
    """The files that each clean table's rows came from."""


class CalibrationBin(Record):
    rows: int
    predicted: float
    observed: float


class Importance(Record):
    """How much the main task's loss rises when one feature is shuffled among the rows."""

    feature: str
    loss: Interval


class Evaluation(Record):
    """A version's holdout results in full. The innermost keys are tasks."""

    metrics: dict[str, TaskMetrics]
    by_day: dict[dt.date, dict[str, TaskMetrics]] = {}
    slices: dict[str, dict[str, dict[str, TaskMetrics]]] = {}
    """By what the rows are split, then by its value."""
    calibration: dict[str, tuple[CalibrationBin, ...]] = {}
    importance: tuple[Importance, ...] = ()
    """Most important first."""
    importance_rows: int = 0


class FieldSpectrum(Record):
    """One field's table, or its tables side by side. Only rows that training moved count."""

    field: str
    rows: int
    width: int
    spectrum: tuple[float, ...]
    """The singular values, largest first."""
    abundance: float
    """From 1, where all rows lie on one line, up to the lesser of `rows` and `width`."""
    random_abundance: float
    """What a random table of the same shape gets, as a yardstick."""


class QuarantinedDay(Record):
    reason: str
    digest: str
    """The day's samples when it was set aside; it is checked again once they change."""


class Quarantine(Record):
    """The days kept out of training and holdout."""

    days: dict[dt.date, QuarantinedDay] = {}
    released: tuple[dt.date, ...] = ()
    cleared: dict[dt.date, str] = {}
    """Days found sound, each with its digest then."""

    def without(self, *days: dt.date) -> Self:
        """With these days released for good."""
        left = {day: found for day, found in self.days.items() if day not in days}
        released = tuple(sorted({*self.released, *days}))
        return self.model_copy(update={"days": left, "released": released})


class LabelRates(Record):
    """One task's real rates in the traffic of canary and champion."""

    champion_rows: int
    canary_rows: int
    champion: Interval
    canary: Interval
    difference: Interval
    """Canary minus champion."""


class CanaryRates(Record):
    """Canary against champion on the days when the logs name both, with 95% intervals."""

    champion: str
    canary: str
    first_day: dt.date
    last_day: dt.date
    tasks: dict[str, LabelRates]
    inputs: str = ""
    """A digest of the samples that the rates were counted on."""


class Routing(Record):
    """Which versions take traffic."""

    sequence: int = 0
    """Rises with every change."""
    champion: str | None = None
    earlier: tuple[str, ...] = ()
    """The champions that rollbacks return to, the next one last."""
    canary: str | None = None
    share: float = 0.0
    """The share of users that the canary serves."""
    shadow: str | None = None
    served: tuple[str, ...] = ()
    """The kept versions that are or were champion, and the canaries that were withdrawn."""
    pruned: tuple[str, ...] = ()
    """The versions that the last pruning took, which can no longer be given traffic."""
    reason: str = ""
    moved: dt.datetime = Field(default_factory=_now)

    @property
    def previous(self) -> str | None:
        """The rollback target."""
        return self.earlier[-1] if self.earlier else None

    @property
    def needed(self) -> frozenset[str]:
        """The versions that take traffic now or after one rollback."""
        named = (self.champion, self.previous, self.canary, self.shadow)
        return frozenset(version for version in named if version is not None)
