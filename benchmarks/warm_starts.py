"""Daily warm starts against retraining from scratch: holdout AUC, cost, and the gate's verdicts.

    python -m benchmarks.warm_starts examples/kuairand/rankline.yaml 2022-05-01 --days 8 \
        --set train.holdout=1d

It works in a temporary workspace and in one process, so the seconds hold no Ray start-up.
"""

import argparse
import datetime as dt
import tempfile

from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.tasks import run_here
from rankline.pipeline.training.evaluation import evaluate
from rankline.pipeline.training.snapshot import Snapshot
from rankline.pipeline.training.versions import train_version
from rankline.workflows.project import Project, load_project
from rankline.workflows.snapshots import recipe_of
from rankline.workflows.steps.gate import decide


def run_day(project: Project, date: dt.date, from_scratch: bool) -> str:
    recipe = recipe_of(project)
    tables = ingest(project.folder, project.sources, recipe.spec, date, run=run_here).tables
    snapshot = Snapshot(project.folder, tables, date)
    table, columns = snapshot.samples(recipe.spec), []
    warm, _ = train_version(snapshot, recipe, table)
    full = [train_version(snapshot, recipe, table, from_scratch=True)[0]] if from_scratch else []
    records = [evaluate(snapshot, record, with_importance=False) for record in (warm, *full)]
    for record in records:
        auc = next(iter(record.metrics.values())).auc
        columns.append(f"AUC {auc or 0:.4f} {record.rows:>10,} rows {record.seconds:6.1f} s")
    verdict = decide(project, snapshot, records[0])
    if verdict.passed:
        snapshot.registry.promote(warm.version)
    return " | ".join([str(date), *columns, " ".join(verdict.reasons) or "passed"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("first", type=dt.date.fromisoformat)
    parser.add_argument("--days", type=int, default=8)
    parser.add_argument("--warm-only", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    print(f"day | warm start |{'' if options.warm_only else ' from scratch |'} gate")
    with tempfile.TemporaryDirectory() as workspace:
        project = load_project(options.file, [*options.set, f"workspace={workspace}"])
        for number in range(options.days):
            date = options.first + dt.timedelta(number)
            print(run_day(project, date, not options.warm_only), flush=True)


if __name__ == "__main__":
    main()
