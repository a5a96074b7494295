"""Figures about whole days and files, and the suite that holds them to the project's limits."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .results import Check, Finding
from .suites import between, bounds, validate


@dataclass(frozen=True)
class Limit:
    name: str
    key: str
    """The key under `checks` that sets it."""
    low: float | None = None
    high: float | None = None

    @property
    def text(self) -> str:
        return f"checks.{self.key}: {bounds(self.low, self.high)}" if self.key else ""


@dataclass(frozen=True)
class Measure:
    limit: Limit
    table: str
    subject: str
    day: dt.date | None
    value: float
    detail: str
    remedy: str = ""

    @property
    def check(self) -> Check:
        return Check(
            name=self.limit.name, table=self.table, subject=self.subject, limit=self.limit.text
        )


def judge(measures: Sequence[Measure]) -> list[Finding]:
    """Validates a table with a row for each measure and a column for each limit."""
    limits = {limit: place for place, limit in enumerate({each.limit: None for each in measures})}
    values = np.full((len(limits), len(measures)), np.nan)
    values[[limits[each.limit] for each in measures], np.arange(len(measures))] = [
        each.value for each in measures
    ]
    rules = [
        between(Check(name=limit.name, table=""), str(place), limit.low, limit.high)
        for limit, place in limits.items()
    ]
    table = pa.table({str(place): column for place, column in enumerate(values)})
    breaches = validate(table, rules, positions=True)
    failed = [measures[place] for breach in breaches for place in breach.positions]
    return [
        Finding(
            check=each.check,
            day=each.day,
            detail=f"{each.detail} ({each.limit.text})." if each.limit.key else each.detail,
            remedy=each.remedy,
        )
        for each in failed
    ]
