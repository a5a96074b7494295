"""From one run to the next: late, changed and vanished files, versions, kills and clean-up."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from rankline.features.errors import RanklineError
from rankline.features.times import ALWAYS
from rankline.models.records import Data
from rankline.models.storage import Folder
from rankline.pipeline.delta import Table
from rankline.pipeline.maintenance import expire, first_kept_day, vacuum
from rankline.pipeline.samples.build import build_samples
from rankline.pipeline.samples.table import SampleTable
from rankline.pipeline.tables import CleanTables
from rankline.pipeline.tasks import run_here, run_on_ray

from .raw_logs import DAY, START, Logs, day, row


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path / "project")


def test_only_new_and_changed_files_are_read(logs):
    logs.write("logs/a.csv", [row(at=0), row(at=0), row(item=None)])
    logs.write("logs/b.csv", [row(at=DAY)])
    first = logs.ingest()
    assert first.accounts()["impressions"].repeats == 1

    logs.write("logs/b.csv", [row(at=DAY)])
    logs.write("logs/copy.csv.gz", [row(at=DAY)])
    again = logs.ingest()
    assert (again.versions, logs.result.rows_read) == (first.versions, 0)
    assert again.accounts()["impressions"].copies == 1

    logs.write("logs/a.csv", [row(item="new", at=5)])
    changed = logs.ingest()
    assert (logs.result.rows_read, logs.rows("item"), logs.rejects()) == (1, ["a", "new"], [])
    assert changed.days("impressions")[day(1)] == first.days("impressions")[day(1)]
    assert len(CleanTables.open(first.folder, first.versions).read("impressions", ["item"])) == 3


def test_values_that_change_rows_change_the_digest(logs):
    logs.write("logs/a.csv", [row("u", click=0), row("v", click=1)])
    before = logs.ingest().days("impressions")
    logs.write("logs/a.csv", [row("u", click=1), row("v", click=0)])
    assert logs.ingest().days("impressions") != before


def test_a_vanished_file_loses_nothing_even_when_a_feature_is_added(logs):
    old = logs.write("logs/a.csv", [row(item="old", page="x"), row(user=None, page="x")])
    logs.write("logs/b.csv", [row(item="new", at=5, page="y")])
    logs.ingest()
    old.unlink()
    logs.ingest()
    assert not logs.result.changed
    logs.settings["features"] = {"context": {"categorical": ["page"]}}
    logs.ingest()
    assert logs.rows("item", "text_page") == [("new", "y"), ("old", None)]

    del logs.settings["features"]
    logs.write("logs/c.csv", [row(item="next", page="z")])
    logs.ingest()
    assert logs.rows("text_page") == ["y", "z", None]
    shutil.rmtree(logs.directory / "logs")
    logs.settings["timezone"] = "America/New_York"
    assert list(logs.ingest().days("impressions")) == [day(-1)]
    assert (len(logs.rows("item")), len(logs.rejects())) == (3, 1)


def test_rows_rewritten_under_new_names_are_not_doubled(logs):
    rows = [row(item=each, at=each * DAY // 2) for each in range(5)] + [row(item=0), row(None, 0)]
    parts = [logs.write("logs/part-1.csv", rows[:3]), logs.write("logs/part-2.csv", rows[3:])]
    before = logs.ingest().days("impressions")
    for part in parts:
        part.unlink()
    logs.write("logs/compacted.parquet", [each for each in rows if each["item_id"] != 1])
    assert logs.ingest().days("impressions") == before
    assert len(logs.rejects()) == 1


def test_a_moved_project_reads_nothing_again_and_another_path_replaces_the_rows(logs, tmp_path):
    logs.write("logs/a.csv", [row()])
    versions = logs.ingest().versions
    logs.directory = logs.directory.rename(tmp_path / "moved")
    assert logs.ingest().versions == versions
    logs.write("logs/a.csv", [row(item="b")])
    logs.ingest()
    assert logs.rows("item") == ["b"]
    logs.write("other.csv", [row(item="c")])
    logs.impressions["path"] = "other.csv"
    logs.ingest()
    assert logs.rows("item") == ["c"]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("unique", [True, False])
def test_any_history_of_files_gives_the_table_of_one_full_run(logs, timed, unique):
    rng, files = random.Random(3), {}
    logs.impressions |= {"unique": ["event"]} if unique else {}
    if not timed:
        del logs.impressions["time"]
    for _ in range(8):
        name = f"logs/{rng.randrange(4)}.jsonl"
        files[name] = [
            row(
                rng.choice(["u", "v", "w", None]),
                rng.choice("ab"),
                rng.randrange(6) * DAY // 2,
                event=rng.choice([*range(25), None, None]),
            )
            for _ in range(rng.randrange(1, 25))
        ]
        logs.write(name, files[name])
        tables = logs.ingest(task_bytes=rng.choice([700, 1 << 20]))

        good = [each for name in sorted(files) for each in files[name] if each["user_id"]]
        events = [each["event"] for each in good if unique and each["event"] is not None]
        account = tables.accounts()["impressions"]
        assert account.read == sum(map(len, files.values()))
        assert account.kept == len(good) - len(events) + len(set(events))
        columns = ["user", "item", "time", "text_event"]
        assert account.repeats == account.kept - len(set(logs.rows(*columns)))
        if timed and unique:
            earliest = {
                str(each["event"]): each["ts"] for each in sorted(good, key=lambda r: -r["ts"])
            }
            assert all(earliest[key] == at for key, at in logs.rows("text_event", "time") if key)
    assert tables.read("impressions", columns) == logs.fresh().read("impressions", columns)
    if timed:
        assert tables.days("impressions") == logs.fresh().days("impressions")


def test_a_flat_table_keeps_the_order_of_its_files_and_rows(logs):
    logs.impressions = {"path": "logs", "keep": {"n": "number"}}
    logs.settings["features"] = {"context": {"numeric": ["n"]}}
    logs.write("logs/b.csv", [{"n": each, "click": 1} for each in range(100, 200)])
    logs.ingest(task_bytes=300)
    logs.write("logs/a.csv", [{"n": each, "click": 0} for each in ["bad", *range(100)]])
    tables = logs.ingest(task_bytes=300)
    assert tables.read("impressions", ["number_n"])["number_n"].to_pylist() == list(range(200))
    part = tables.read("impressions", ["order", "number_n"], rows=(95, 170))
    assert part["order"].to_pylist() == part["number_n"].to_pylist() == list(range(95, 170))
    assert tables.end("impressions") is None


@pytest.fixture
def shop(logs):
    logs.sources["items"] = {"path": "items.csv", "key": "id"}
    logs.settings["features"] = {"item": {"numeric": ["price"]}}
    logs.write("logs/a.csv", [row(at=each * DAY) for each in range(6)])
    return logs


def prices(logs):
    rows = CleanTables.open(logs.project().folder).read("items", ["key", "time", "number_price"])
    return sorted(tuple(each.values()) for each in rows.to_pylist())


def test_a_changed_snapshot_holds_from_the_next_day(shop):
    shop.write("items.csv", [{"id": "a", "price": 1}, {"id": "b", "price": 2}])
    assert shop.ingest(day(0)).accounts()["items"].snapshot
    first = [("a", ALWAYS, 1), ("b", ALWAYS, 2)]
    for price in (3, 4):
        shop.write("items.csv", [{"id": "a", "price": price}, {"id": "c", "price": 5}])
        tables = shop.ingest(day(2))
    assert len(tables.read("items", ["key"])) == 4
    assert len(CleanTables.open(tables.folder, date=day(1)).read("items", ["key"])) == 2
    changes = [("a", START + 3 * DAY, 4), ("c", START + 3 * DAY, 5)]
    assert set(prices(shop)) == {*first, *changes}

    # A run for an earlier date must not reach the samples that later runs have built.
    shop.ingest(day(3))
    shop.write("items.csv", [{"id": "a", "price": 1}, {"id": "b", "price": 2}])
    shop.ingest(day(0))
    assert set(prices(shop)) == {*first, *changes, ("a", START + 4 * DAY, 1)}


def test_a_run_for_a_day_far_past_the_logs_holds_up_no_later_change(shop):
    shop.write("items.csv", [{"id": "a", "price": 1}])
    shop.ingest(day(400))
    shop.write("items.csv", [{"id": "a", "price": 2}])
    shop.ingest(day(6))
    assert prices(shop) == [("a", ALWAYS, 1), ("a", START + 7 * DAY, 2)]


def test_timed_rows_only_add_versions(shop):
    shop.sources["items"]["time"] = "at"
    shop.write(
        "items.csv", [{"id": "a", "price": 1, "at": 0}, {"id": "b", "price": 2, "at": START}]
    )
    shop.ingest(day(0))
    for other in (7, 8):
        rows = [{"id": "a", "price": 3, "at": START + DAY}, {"id": "b", "price": 4, "at": START}]
        shop.write("items.csv", [each | {"other": other} for each in rows])
        shop.ingest(day(other - 5))
    assert set(prices(shop)) == {
        *(("a", 0, 1), ("a", START + DAY, 3)),
        *(("b", START, 2), ("b", START + 3 * DAY, 4)),
    }


def test_a_new_item_feature_is_a_first_snapshot(shop):
    for date, price in enumerate((1, 2)):
        shop.write("items.csv", [{"id": "a", "price": price, "shop": "s"}])
        shop.ingest(day(date))
    shop.settings["features"]["item"]["categorical"] = ["shop"]
    shop.ingest()
    assert shop.rows("number_price", "text_shop", table="items") == [(1, "s"), (2, "s")]


def test_one_of_two_rows_for_a_key_is_rejected_whatever_their_order(shop):
    rows = [{"id": each % 50, "price": min(each, 51)} for each in [*range(52), 2]]
    shop.write("items.csv", rows)
    tables = shop.ingest(task_bytes=1000)
    account = tables.accounts()["items"]
    assert (account.rejected, account.repeats, account.versions) == (2, 1, 50)
    shop.write("items.csv", rows[::-1])
    assert shop.ingest().days("items") == shop.fresh().days("items") == tables.days("items")


def test_posted_versions_join_the_table_and_an_old_snapshot_does_not_undo_them(shop):
    shop.write("items.csv", [{"id": "a", "price": 1}])
    shop.ingest(day(0))
    posted = {"key": "a", "time": START + DAY + 5, "values": {"price": 9, "unknown": [1]}}
    shop.write("workspace/posted/items/1.jsonl", json.dumps(posted) + "\n")
    shop.ingest(day(1))
    shop.write("items.csv", [{"id": "a", "price": 1}, {"id": "b", "price": 2}])
    shop.ingest(day(2))
    assert prices(shop) == [("a", ALWAYS, 1), ("a", START + DAY + 5, 9), ("b", START + 3 * DAY, 2)]


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_is_repaired_by_the_next_run(shop, tmp_path, monkeypatch):
    shop.impressions["unique"] = ["ts"]
    shop.write("items.csv", [{"id": "a", "price": 1}])
    before = shop.ingest(day(0))
    shop.write("items.csv", [{"id": "a", "price": 2}])
    shop.write("logs/b.csv", [row(), row(at=5), row(None)])
    saved = shutil.copytree(shop.directory / "workspace", tmp_path / "saved")

    def contents():
        names = ("impressions", "impressions_repeats", "items", "rejects")
        return [sorted(shop.delta(name).to_pylist(), key=repr) for name in names]

    shop.ingest(day(1))
    unbroken, write = contents(), Folder.write
    for survived in range(5):
        shutil.rmtree(shop.directory / "workspace")
        shutil.copytree(saved, shop.directory / "workspace")
        left = iter(range(survived))

        def dying(*arguments, left=left):
            if next(left, None) is None:
                raise Killed
            write(*arguments)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Folder, "write", dying)
            shop.ingest(day(1))
        assert CleanTables.open(before.folder).versions == before.versions
        shop.ingest(day(1))
        assert contents() == unbroken


def test_many_small_files_leave_few(logs):
    for hour in range(20):
        logs.write(f"logs/{hour}.csv", [row(at=hour), row(None, at=hour)])
    folder = logs.ingest().folder / "tables"
    assert [len(Table(folder / name).files()) for name in ("impressions", "rejects")] == [1, 1]
    logs.write("logs/3.csv", [row(at=3)])
    assert logs.ingest().accounts()["impressions"].rejected == 19


def test_clean_up_spares_what_a_kept_model_was_trained_on(logs):
    def build():
        tables, spec = logs.ingest(), logs.project().spec()
        samples = build_samples(tables.folder, spec, tables, run=run_here)
        return Data(tables=tables.versions, spec=spec.fingerprint(), samples=samples.version), spec

    logs.write("logs/march.csv", [row(), row(None)])
    logs.write("logs/both.csv", [row(at=DAY), row(at=40 * DAY)])
    model, spec = build()
    folder = logs.project().folder
    logs.settings["features"] = {"history": []}
    logs.write("logs/late.csv", [row(at=40 * DAY + 1)])
    unused, _ = build()
    logs.settings["features"] = {"cross": []}
    logs.write("logs/later.csv", [row(at=40 * DAY + 2)])
    current, _ = build()

    assert first_kept_day(day(40), 7 * DAY) == day(31)
    assert expire(folder, day(31)) == 2
    assert list(logs.ingest().days("impressions")) == [day(40)]
    assert (logs.result.changed, logs.rejects()) == (False, [])
    vacuum(folder, current.spec, [model], DAY)
    assert len(CleanTables.open(folder, unused.tables).read("impressions", ["item"])) == 4

    assert vacuum(folder, current.spec, [model], 0) > 0
    assert len(CleanTables.open(folder, model.tables).read("impressions", ["item"])) == 3
    samples = SampleTable.open(folder, spec, model.samples)
    assert sum(len(samples.read(unit).labels) for unit in samples.units()) == 3
    assert not list((folder / "samples" / unused.spec).local.rglob("*.parquet"))
    with pytest.raises(RanklineError, match="vacuum"):
        CleanTables.open(folder, unused.tables)
    assert vacuum(folder, current.spec, [model], 0) == 0
    logs.settings["features"] = {"history": []}
    assert build()[0].spec == unused.spec


PEAK = """
import sys
import pyarrow as pa
from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.tasks import run_here
from rankline.workflows.project import load_project

for path in sys.argv[1:]:
    project = load_project(path, check_model=False)
    ingest(project.folder, project.sources, project.spec(), run=run_here, task_bytes=16 << 20)
    print(pa.default_memory_pool().max_memory())
"""


@pytest.mark.parametrize(("columns", "rows"), [(200, 15_000), (1, 200_000)], ids=["wide", "long"])
def test_four_times_the_rows_in_one_row_group_do_not_take_more_memory(tmp_path, columns, rows):
    names, projects = [f"c{each}" for each in range(columns)], []
    for count in (rows, 4 * rows):
        logs, ids = Logs(tmp_path / str(count)), np.arange(count)
        logs.settings["features"] = {"context": {"numeric": names}}
        table = {"user_id": ids, "item_id": ids, "ts": START + ids, "click": ids % 2}
        logs.write("logs/a.parquet", pa.table(table | dict.fromkeys(names, ids % 97 * 0.5)))
        projects.append(logs.project().directory / "rankline.yaml")
    done = subprocess.run([sys.executable, "-c", PEAK, *projects], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    small, large = map(int, done.stdout.split())
    assert large < 1.6 * small


def test_ray_gives_the_same_tables_and_the_same_errors(cluster, shop):
    shop.impressions["unique"] = ["ts"]
    shop.write("items.csv", [{"id": "a", "price": 1}])
    shop.write("logs/b.parquet", [row(), row(at=5), row(None)])
    tables, local = shop.ingest(run=run_on_ray), shop.fresh()
    assert (tables.accounts(), tables.days("impressions")) == (
        local.accounts(),
        local.days("impressions"),
    )
    shop.write("logs/c.csv", "user,item_id,ts\n1,2,3\n")
    with pytest.raises(RanklineError, match='no column "user_id"'):
        shop.ingest(run=run_on_ray)
