"""What `rankline check` finds in a project, and the plan that it prints."""

import math
import os
from collections.abc import Iterator, Mapping

import pyarrow.compute as pc
from rich.filesize import decimal as size

from ..features.config import Label
from ..features.section import DAY_MS, milliseconds
from ..features.times import day_of
from ..pipeline.ingest.diagnosis import no_files
from ..pipeline.ingest.listing import list_files
from ..pipeline.ingest.schema import plan_reading
from ..pipeline.preflight.estimates import estimate
from ..pipeline.preflight.review import Finding, label_means, review
from ..pipeline.preflight.sample import VALUES, Sample, take_sample
from ..pipeline.training.holdout import needs_time, with_default
from ..pipeline.training.resources import allot
from .project import Project
from .workflow import load_workflow


def sample_sources(project: Project, values: int = VALUES) -> dict[str, Sample]:
    samples, spec = {}, project.spec()
    for name, source in project.sources.named().items():
        reading = plan_reading(name, source, spec)
        if not (files := list_files(source.path, project.folder).files):
            raise no_files(reading, source.path)
        samples[name] = take_sample(reading, files, values)
    return samples


def findings(project: Project, samples: Mapping[str, Sample]) -> list[Finding]:
    found = review(project.spec(), project.checks, samples)
    return [*found, *_holdout(project, samples["impressions"]), *worker_findings(project)]


def plan_lines(project: Project, samples: Mapping[str, Sample]) -> Iterator[str]:
    spec, train = project.spec(), project.train
    for name, sample in samples.items():
        count = len(sample.files)
        rows = f"{sample.estimated_rows:,}" if sample.whole else _about(sample.estimated_rows)
        files = f"{count:,} file{'s' * (count != 1)}, {size(sum(f.size for f in sample.files))}"
        span = ""
        if sample.reading.timed and len(sample.rows):
            ends = pc.min_max(sample.rows["time"]).as_py().values()
            first, last = (day_of(each, project.timezone) for each in ends)
            span = f"; {'' if sample.whole else 'sampled '}times from {first} to {last}"
        yield _line(name, f"{rows} rows in {files}{span}")
    means = label_means(spec, samples["impressions"])
    for index, (name, label) in enumerate(spec.labels.items()):
        yield _line("" if index else "labels", f"{name}: {_origin(label, means.get(name))}")
    layout, sizes = spec.layout, estimate(spec, samples)
    counts = [sum(map(len, vars(side).values())) for side in (layout.user, layout.candidate)]
    history = f", {spec.history_length} actions of history" if spec.history_actions else ""
    yield _line("features", f"{counts[0]} of the user, {counts[1]} of each candidate{history}")
    holdout = with_default(train.holdout, spec.timed)
    yield _line(
        "model",
        f"{project.model.name} {project.model.size} on {_about(sizes.candidates)} rows; "
        f"holdout {holdout}, epochs {train.epochs}, workers {train.workers}",
    )
    tables = min(sizes.embedding_bytes, train.embeddings.memory * train.workers)
    yield _line(
        "memory",
        f"about {size(sizes.worker_bytes)} for each data worker, and {size(tables)} of "
        f"embeddings for {_about(sizes.ids)} ids",
    )
    yield _line("steps", ", ".join(load_workflow("daily", project.directory).steps))
    yield _line("workspace", str(project.folder))


def _holdout(project: Project, shown: Sample) -> Iterator[Finding]:
    holdout = with_default(project.train.holdout, shown.reading.timed)
    if not shown.reading.timed:
        if isinstance(holdout, str):
            yield Finding(needs_time(holdout))
    elif shown.whole and len(shown.rows) and isinstance(holdout, str):
        ends = pc.min_max(shown.rows["time"]).as_py().values()
        first, last = (day_of(each, project.timezone) for each in ends)
        if milliseconds(holdout) > (last - first).days * DAY_MS:
            yield Finding(
                f"The impressions run from {first} to {last}, so a holdout of {holdout} "
                "leaves no day to train on. Add earlier logs, or shorten train.holdout.",
            )


def worker_findings(project: Project) -> Iterator[Finding]:
    cpus = os.cpu_count() or 1
    if "RAY_ADDRESS" not in os.environ and not allot(project.train, False, [{"CPU": cpus}]):
        yield Finding(
            f"train.workers is {project.train.workers}, more than the {cpus} CPUs of this machine "
            "can run. Lower it, or set RAY_ADDRESS to a cluster."
        )


def _origin(label: Label, mean: float | None) -> str:
    if label.negatives:
        return f"every row, against {label.negatives} sampled items"
    if label.action:
        return f"the action {label.action} within {label.within}"
    if mean is None or math.isnan(mean):
        return f"column {label.column}"
    return f"column {label.column}, " + (
        f"mean {mean:.4g}" if label.numeric else f"{mean:.1%} positive"
    )


def _about(count: int) -> str:
    return f"about {round(count, 2 - len(str(count))):,}"


def _line(name: str, text: str) -> str:
    return f"{name:<13}{text}"
