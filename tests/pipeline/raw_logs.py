"""A small project whose files a test writes, ingests without Ray, and reads back."""

import csv
import datetime as dt
import io
import json
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from deltalake import DeltaTable

from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.tasks import run_here
from rankline.workflows.project import load_project

DAY = 86_400_000
START = 1_740_787_200_000
FIRST_DAY = dt.date(2025, 3, 1)


def day(number):
    return FIRST_DAY + dt.timedelta(days=number)


def row(user="u", item="a", at=0, click=0, **more):
    return {"user_id": user, "item_id": item, "ts": START + at, "click": click, **more}


def as_csv(rows, delimiter=",", header=True):
    text = io.StringIO()
    names = list(dict.fromkeys(name for each in rows for name in each))
    writer = csv.DictWriter(text, names, delimiter=delimiter, lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_json_lines(rows):
    return "".join(json.dumps(each) + "\n" for each in rows)


@dataclass
class Logs:
    directory: Path
    impressions: dict = field(
        default_factory=lambda: {"path": "logs", "user": "user_id", "item": "item_id", "time": "ts"}
    )
    sources: dict = field(default_factory=dict)
    settings: dict = field(default_factory=lambda: {"labels": {"click": {"column": "click"}}})

    def write(self, name, content):
        """Text, bytes, an Arrow table, or rows in the format that the name says."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if ".parquet" in name and not isinstance(content, bytes):
            pq.write_table(
                pa.Table.from_pylist(content) if isinstance(content, list) else content, path
            )
            return path
        if isinstance(content, list):
            delimiter = "\t" if ".tsv" in name else ","
            content = as_json_lines(content) if ".jsonl" in name else as_csv(content, delimiter)
        with pa.output_stream(path) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
        return path

    def project(self):
        content = {"sources": {"impressions": self.impressions, **self.sources}, **self.settings}
        return load_project(self.write("rankline.yaml", yaml.safe_dump(content)), check_model=False)

    def ingest(self, date=None, run=run_here, **options):
        project = self.project()
        self.result = ingest(
            project.folder, project.sources, project.spec(), date, run=run, **options
        )
        tables = self.result.tables
        rejects = self.rejects()
        for name, account in tables.accounts().items():
            assert account.read == account.kept + account.rejected
            assert account.rejected == sum(each["source"] == name for each in rejects)
            held = account.kept if account.versions is None else account.versions
            assert len(self.delta(name)) == held
        return tables

    def rows(self, *columns, table="impressions"):
        """Sorted tuples, or sorted values if there is one column."""
        found = self.result.tables.read(table, columns).to_pylist()
        rows = sorted((tuple(each.values()) for each in found), key=repr)
        return [each[0] for each in rows] if len(columns) == 1 else rows

    def delta(self, name):
        """The latest version of a table, as any Delta reader sees it."""
        return (
            DeltaTable(self.directory / "workspace/tables" / name).to_pyarrow_dataset().to_table()
        )

    def rejects(self):
        return self.delta("rejects").to_pylist()

    def fresh(self, **options):
        """The tables of one full run in a new workspace."""
        project = self.project()
        folder = project.folder / f"fresh-{len(list(project.folder.local.glob('fresh-*')))}"
        return ingest(folder, project.sources, project.spec(), run=run_here, **options).tables
