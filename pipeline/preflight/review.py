"""Finds, in samples of the sources, the mistakes that would waste a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.config import IMPRESSION
from ...features.hints import closest
from ...features.labels import column_labels
from ...features.spec import FeatureSpec
from ...features.times import day_of
from ..checks.config import ChecksConfig
from ..ingest.schema import payload
from .sample import Sample

# One class in this many rows is a mistake even if they are not all the rows.
_CONVINCING_ROWS = 10_000


@dataclass(frozen=True)
class Finding:
    text: str
    certain: bool = True
    """False if rows outside the sample may put it right, or a run can go on regardless."""


def review(spec: FeatureSpec, checks: ChecksConfig, samples: Mapping[str, Sample]) -> list[Finding]:
    shown = samples["impressions"]
    if not len(shown.rows):
        return [Finding("sources.impressions: the files have no rows.", shown.whole)]
    findings = [*_rejects(checks, samples), *_labels(spec, shown), *_empty_columns(samples)]
    for table, column in (("users", "user"), ("items", "item")):
        if table in samples:
            findings += _join(shown, column, samples[table], "key")
    if events := samples.get("events"):
        findings += [*_join(shown, "user", events, "user"), *_join(shown, "item", events, "item")]
        findings += [*_actions(spec, events), *_overlap(spec, shown, events)]
    return findings


def label_means(spec: FeatureSpec, shown: Sample) -> dict[str, float]:
    """For each label that has a column: its mean over the rows that know it, or NaN."""
    known = {name: values[~np.isnan(values)] for name, values in _values(spec, shown).items()}
    return {name: float(each.mean()) if len(each) else np.nan for name, each in known.items()}


def _values(spec: FeatureSpec, shown: Sample) -> dict[str, np.ndarray]:
    return column_labels(spec, len(shown.rows), lambda name, kind: shown.rows[payload(kind, name)])


def _rejects(checks: ChecksConfig, samples: Mapping[str, Sample]) -> Iterator[Finding]:
    for sample in samples.values():
        if sample.faults:
            reason, count = sample.faults.most_common(1)[0]
            limit = 1 if checks.max_rejected is None or checks.accept_files else checks.max_rejected
            remedy = "Correct the files, or raise checks.max_rejected."
            if (user := sample.reading.column("user")) and reason == f'"{user.source}" is empty':
                remedy = f'To keep rows with no user, set {sample.reading.key}.anonymous to [""].'
            yield Finding(
                f"{sample.reading.key}: {sample.rejected_share:.1%} of the sampled rows would be "
                f"rejected, {count:,} of them because: {reason}. For example:\n"
                f"{sample.example[:200]}\n{remedy}",
                sample.rejected_share > limit and sample.faults.total() > 10,
            )


def _labels(spec: FeatureSpec, shown: Sample) -> Iterator[Finding]:
    for name, values in _values(spec, shown).items():
        label, known = spec.labels[name], values[~np.isnan(values)]
        if len(known) and known.min() < known.max():
            continue
        column = shown.rows[
            payload("number" if label.among is None else "text", label.column or "")
        ]
        yield Finding(
            f"labels.{name} is {f'{known[0]:g}' if len(known) else 'unknown'} on all "
            f'{len(values):,} sampled rows; "{label.column}" holds {_some(column)}.\n'
            "Name another column, or set at_least or in. For a log of positives only, write "
            f"`{name}: {{negatives: 4}}`.",
            name == next(iter(spec.labels)) and (shown.whole or len(values) >= _CONVINCING_ROWS),
        )


def _empty_columns(samples: Mapping[str, Sample]) -> Iterator[Finding]:
    for sample in samples.values():
        for column in sample.reading.columns:
            if len(sample.rows) and sample.rows[column.name].null_count == len(sample.rows):
                text = f'{sample.reading.key}: "{column.source}" is empty in every sampled row.'
                yield Finding(text, certain=False)


def _join(shown: Sample, column: str, other: Sample, own: str) -> Iterator[Finding]:
    ids, keys = shown.rows[column].drop_null(), other.rows[own].drop_null()
    if len(ids) and not pc.any(pc.is_in(ids, pc.unique(keys))).as_py():
        yield Finding(
            f"{other.reading.key}.{own} matches no sampled impression's {column}. It holds "
            f"{_some(keys)}; the impressions have {_some(ids)}.\n"
            "Name the column with the same ids. Ids are text, so 7 and 007 differ.",
            other.whole and (own == "key" or shown.whole),
        )


def _actions(spec: FeatureSpec, events: Sample) -> Iterator[Finding]:
    logged = pc.unique(events.rows["action"]).to_pylist()
    own = {name for name, label in spec.labels.items() if label.action is None}
    for name in sorted(own.intersection(logged)):
        if spec.labels[name].column:
            yield Finding(
                f'labels.{name} has a column, and "{name}" is also an action in the '
                "events. Rename the label."
            )
    wanted = [label.action for label in spec.labels.values() if label.action]
    counted = [action for counter in spec.item_stats for action in counter.actions]
    for action in dict.fromkeys([*wanted, *spec.actions, *counted]):
        if action not in {*logged, *own, IMPRESSION}:
            meant = closest(action, logged, str.lower)
            hint = (
                f'Did you mean "{meant}"?'
                if meant
                else f"They have {_some(events.rows['action'], 12)}."
            )
            yield Finding(
                f'No sampled event has the action "{action}". {hint}',
                events.whole or meant is not None,
            )


def _overlap(spec: FeatureSpec, shown: Sample, events: Sample) -> Iterator[Finding]:
    if not len(events.rows):
        return
    spans = [
        [day_of(each, spec.timezone) for each in pc.min_max(sample.rows["time"]).as_py().values()]
        for sample in (shown, events)
    ]
    (first, last), (start, end) = spans
    if start > last or end < first:
        yield Finding(
            f"The sampled impressions run from {first} to {last}, and the events from {start} to "
            f"{end}, so no event can be credited. Check both paths and time columns.",
            shown.whole and events.whole,
        )


def _some(values: pa.ChunkedArray, count: int = 4) -> str:
    distinct = pc.unique(values.drop_null())
    shown = ", ".join(repr(each)[:40] for each in distinct[:count].to_pylist())
    return (shown or "nothing") + (", ..." if len(distinct) > count else "")
