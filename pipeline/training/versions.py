"""Makes model versions: the day's training, and a retraining on recorded data."""

import datetime as dt
from collections.abc import Collection

from ...features.errors import RanklineError
from ...models.records import CurvePoint, Data, Training, Version
from ...models.storage import Folder
from ...models.training.reports import Summary
from ..samples.table import SampleTable
from .holdout import Split
from .job import Fit
from .recipe import Recipe, digest
from .rows import Rows
from .snapshot import Snapshot
from .warm_start import Start, plan_start, unlearnt


def train_version(
    snapshot: Snapshot,
    recipe: Recipe,
    table: SampleTable,
    excluded: Collection[dt.date] = (),
    *,
    from_scratch: bool = False,
) -> tuple[Version, bool]:
    """The version for these settings and samples, and whether this call had to make it."""
    split = Split.of(table, recipe.train.holdout, excluded)
    # The parent is left out: once a day is deployed, the champion is that day's own model.
    spans = (span.model_dump(mode="json") for span in (split.training, split.holdout))
    fingerprint = digest(recipe.identity(), *spans)
    from_scratch = from_scratch or not recipe.train.warm_start
    made = [
        record
        for record in snapshot.registry.versions()
        if record.fingerprint == fingerprint and not (from_scratch and record.parent)
    ]
    if made:
        accepted = [record for record in made if record.verdict and record.verdict.passed]
        return (accepted or made)[-1], False
    if from_scratch:
        start = Start(Rows.of(table, split.training), "from scratch, as asked")
    else:
        start = plan_start(snapshot, recipe, table, split)
    data = Data(
        tables=dict(snapshot.tables.versions),
        spec=recipe.spec.fingerprint(),
        samples=table.version,
        date=snapshot.date,
        training=split.training,
        holdout=split.holdout,
    )
    files = snapshot.tables.source_files()
    record = make_version(snapshot, recipe, start, data, fingerprint, files)
    snapshot.registry.save(record)
    return record, True


def retrain_version(
    snapshot: Snapshot, recipe: Recipe, record: Version, *, from_scratch: bool = False
) -> Version:
    """A new version from exactly the rows, and if it is still kept the parent, of an old one."""
    table, registry = snapshot.recorded(record), snapshot.registry
    why = f"on the data of version {record.version}"
    parent = None if from_scratch else registry.find(record.parent)
    if parent and parent.lineage == recipe.lineage:
        rows = unlearnt(snapshot, parent, table, record.data.training)
        start = Start(rows, f"from version {parent.version}, {why}", parent)
    else:
        start = Start(Rows.of(table, record.data.training), f"from scratch, {why}")
    # No daily run may take it for its own.
    fingerprint = digest(record.fingerprint, "retrain")
    files = registry.training(record.version).source_files
    made = make_version(snapshot, recipe, start, record.data, fingerprint, files)
    registry.save(made)
    return made


def make_version(
    snapshot: Snapshot,
    recipe: Recipe,
    start: Start,
    data: Data,
    fingerprint: str,
    source_files: dict[str, list[str]],
) -> Version:
    """Writes a version's files. It exists once the caller saves the record."""
    registry, parent = snapshot.registry, start.parent
    origin = parent.version if parent else None
    run = digest(recipe.identity(resumable=True), origin, data.training.model_dump(mode="json"))
    version = registry.claim(run)
    if parent and not start.rows.candidates:
        _copy(registry.bundle(parent.version), registry.bundle(version))
        summary, speed = Summary(), parent.impressions_per_second
    else:
        bundle = registry.bundle(origin) if origin else None
        fit = Fit(recipe, start.rows, registry.files(version), bundle)
        [result] = snapshot.compute.fit([fit], snapshot.workspace, snapshot.progress)
        if isinstance(result, RanklineError):
            raise result
        summary, speed = result, result.candidates_per_second
    curve = tuple(CurvePoint(rows=report.candidates, loss=report.loss) for report in summary.curve)
    registry.save_training(version, Training(curve=curve, source_files=source_files))
    return Version(
        version=version,
        model=recipe.model.name,
        fingerprint=fingerprint,
        lineage=recipe.lineage,
        config=recipe.model_dump(mode="json"),
        data=data,
        parent=origin,
        start=start.why,
        rows=summary.candidates,
        seconds=summary.seconds,
        impressions_per_second=speed,
    )


def _copy(source: Folder, target: Folder) -> None:
    target.clear()
    (filesystem, origin), (_, destination) = source.arrow(), target.arrow()
    if target.local:
        filesystem.create_dir(destination)
    for name in source.files():
        if "/" not in name:  # The parent's TensorBoard log is not this version's.
            filesystem.copy_file(f"{origin}/{name}", f"{destination}/{name}")
