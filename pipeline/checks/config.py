"""The `checks` section of the project file."""

import datetime as dt
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ...features.section import Section

Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(gt=1)]
Table = Literal["impressions", "events", "users", "items", "samples"]


class Range(Section):
    """Both ends are allowed values."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a range needs min, max or both")
        if self.min is not None and self.max is not None and self.max < self.min:
            raise ValueError(f"max ({self.max:g}) is below min ({self.min:g})")
        return self


class Expectation(Section):
    """One more Great Expectations expectation, checked on each day of a table."""

    table: Table = "impressions"
    type: str
    """Its name, such as `expect_column_values_to_be_in_set`."""
    arguments: dict[str, Any] = Field({}, alias="with")
    """Its arguments, such as `column` and `value_set`."""


class ChecksConfig(Section):
    """Limits on the data. A limit set to `null` is not checked."""

    max_rejected: Share | None = 0.05
    """The share of a file's rows that ingest may reject."""
    ranges: dict[str, Range] = Field({})
    """The values allowed in numeric features and labels, by name."""
    label_rates: dict[str, Range] = Field({})
    """The mean that each day's labels must have, by label."""
    min_coverage: Share | None = 0.05
    """The share of impressions that must find their user's features, and their item's."""
    volume_factor: Factor | None = 10.0
    """How many times more or fewer rows than recent days a day may have."""
    rate_factor: Factor | None = 3.0
    """How many times higher or lower than on recent days a label's rate may be."""
    presence_factor: Factor | None = 3.0
    """How many times rarer than on recent days a user id or a feature's value may be."""
    max_drift: Share | None = 0.6
    """How far a feature's distribution may be from recent days', from 0 (same) to 1 (disjoint)."""
    recent_days: Annotated[int, Field(ge=3, le=90)] = 7
    """How many earlier days a day is compared with."""
    expect: tuple[Expectation, ...] = ()
    accept_days: tuple[dt.date, ...] = ()
    """Days whose failed checks are reported but do not stop a run."""
    skip_days: tuple[dt.date, ...] = ()
    """Like `accept_days`, and also kept out of training and holdout."""
    accept_files: tuple[str, ...] = ()
    """Files that may exceed `max_rejected`, by the end of their path or a pattern."""
    allow_absent: tuple[str, ...] = ()
    """Actions that `events` may lack although it has one spelt nearly the same."""
    allow_leak: tuple[str, ...] = ()
    """Features to train on although they seem to give a label away."""
