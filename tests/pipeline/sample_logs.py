"""Small logs, and a project that builds their samples without Ray."""

import datetime as dt
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rankline.features.samples import Samples
from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.samples.build import build_samples
from rankline.pipeline.samples.readable import readable_rows
from rankline.pipeline.samples.table import SampleTable
from rankline.pipeline.tables import CleanTables
from rankline.pipeline.tasks import TaskRunner, run_here
from rankline.workflows.project import Project, load_project
from tests.features.reference import Row

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
FIRST_DAY = dt.date(2025, 3, 7)
"""New York's clocks go forward two days later."""
START = 1_741_305_600_000
"""Its midnight in UTC."""

ROLES = {"user": "user", "item": "item", "time": "ts"}


def day(number: int) -> dt.date:
    return FIRST_DAY + dt.timedelta(number)


@dataclass
class Logs:
    """Each source is a folder of Parquet files."""

    root: Path
    settings: dict[str, Any]

    def write(self, source: str, rows: list[Row], name: str = "all") -> "Logs":
        (self.root / source).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), self.root / source / f"{name}.parquet")
        return self

    @property
    def project(self) -> Project:
        sources = {name: {"path": name, **keys} for name, keys in self.settings["sources"].items()}
        text = yaml.safe_dump(self.settings | {"sources": sources}, sort_keys=False)
        (self.root / "rankline.yaml").write_text(text)
        return load_project(self.root / "rankline.yaml")

    def build(self, date: dt.date | None = None, run: TaskRunner = run_here) -> SampleTable:
        project = self.project
        ingest(project.folder, project.sources, project.spec(), date=date, run=run_here)
        self.tables = CleanTables.open(project.folder, date=date)
        return build_samples(project.folder, project.spec(), self.tables, run=run)

    def rows(self, date: dt.date | None = None) -> list[Row]:
        """What `rankline features` writes, with times in milliseconds."""
        table = pa.concat_tables(readable_rows(self.build(date), self.tables))
        return table.set_column(3, "time", table["time"].cast(pa.int64())).to_pylist()


def everything(table: SampleTable) -> Samples:
    return Samples.concatenate([table.read(unit) for unit in table.units()])


def random_logs(root: Path, seed: int, *, days: int = 5, size: int = 160) -> tuple[Logs, dict]:
    """Few users, items and times, so that ties, repeats and window edges are common."""
    rng = random.Random(seed)
    requests, late = seed % 2 == 0, seed % 3 == 0
    users, items = ["7", "007", "u"], ["9", "10", "a", "B", "é", "unlisted"]

    def moment() -> int:
        hour = rng.choice([0, 1, 5, 12, 23, 24])
        return START + rng.randrange(days) * DAY + hour * HOUR + rng.choice([-1, 0, 0, 1, MINUTE])

    def arrival(time: int) -> Row:
        return {"arrived": time + rng.choice([0, 0, 1, HOUR, 7 * HOUR, DAY])} if late else {}

    impressions, events = [], []
    while len(impressions) < size:
        user, time = rng.choice(users), moment()
        request = {"request": f"r{len(impressions)}"} if requests else {}
        for _ in range(rng.randint(1, 3)):
            row = {"user": user, "item": rng.choice(items), "ts": time + rng.choice([0, 0, 2])}
            outcome = {"liked": rng.choice([0, 0, 1, None]), "row": len(impressions)}
            impressions.append(row | request | outcome | arrival(row["ts"]))
            for action in rng.choices(["click", "order", "share"], k=rng.randint(0, 2)):
                then = row["ts"] + rng.choice([0, 1, HOUR, HOUR + 1, 5 * HOUR, DAY])
                named = {"request": rng.choice([request["request"], None])} if requests else {}
                events.append(row | named | {"ts": then, "type": action} | arrival(then))
    if seed % 4 == 1:
        events = [each for each in events if not 0 <= each["ts"] - START - 2 * DAY < 30 * HOUR]
    versions = [
        {"item": item, "ts": time, "kind": rng.choice(["x", "y", None]), "price": rng.randint(0, 9)}
        for item in items[:-1]
        for time in {START - DAY * (item != "a"), moment(), moment()}
    ]
    roles = ROLES | ({"request": "request"} if requests else {})
    roles |= {"arrival": "arrived"} if late else {}
    history = {"length": rng.choice([0, 3, 50]), "realtime": rng.choice([1, 2, 5])}
    history |= {"max_age": rng.choice(["5h", "2d", "365d"])}
    if seed % 5 == 0:
        history |= {"actions": ["impression", "share", "like"], "length": 4, "realtime": 0}
    settings = {
        "timezone": rng.choice(["UTC", "America/New_York"]),
        "sources": {
            "impressions": roles,
            "events": roles | {"action": "type"},
            "items": {"key": "item", "time": "ts"},
        },
        "labels": {
            "click": {"action": "click", "within": "1h"},
            "order": {"action": "order", "within": "1d", "given": "click"},
            "like": {"column": "liked"},
        },
        "features": {
            "item": {"categorical": ["item", "kind"], "numeric": ["price"]},
            "context": {"numeric": ["row"]},
            "history": history,
            "cross": [{"by": by, "over": ["1h", "2d"]} for by in ("user", "item", "kind")],
            "item_stats": [{"over": ["1d", "2d"]}, {"by": "kind", "over": ["2d"]}],
            "max_candidates": rng.choice([2, 512]),
        },
    }
    rows = {"impressions": impressions, "events": events, "items": versions}
    return Logs(root, settings), rows


def written_logs(root: Path, seed: int, **sizes: int) -> tuple[Logs, dict]:
    logs, rows = random_logs(root, seed, **sizes)
    for source, each in rows.items():
        logs.write(source, each)
    return logs, rows
