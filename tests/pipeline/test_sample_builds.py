"""Builds are incremental, repeatable and safe to kill."""

import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankline.features.errors import RanklineError
from rankline.pipeline.samples import plan
from rankline.pipeline.samples.build import build_samples
from rankline.pipeline.samples.table import SampleTable
from rankline.pipeline.tasks import run_here

from .sample_logs import DAY, HOUR, ROLES, START, Logs, day, everything, random_logs, written_logs


def digests(table: SampleTable) -> dict:
    return {each: stored.digest for each, stored in table.days().items()}


def steady(root: Path) -> Logs:
    """Ten days on which one user sees and clicks one item, with features that look back two."""
    settings = {
        "sources": {"impressions": ROLES, "events": ROLES | {"action": "type"}},
        "labels": {"click": {"action": "click", "within": "3h"}},
        "features": {"history": [], "cross": [{"by": "user", "over": ["2d"]}], "item_stats": []},
    }
    logs = Logs(root, settings)
    for number in range(10):
        row = {"user": "u", "item": "a", "ts": START + number * DAY + 22 * HOUR}
        logs.write("impressions", [row], str(number))
        logs.write("events", [row | {"item": "b", "type": "click"}], str(number))
    return logs


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_day_by_day_runs_give_the_samples_of_one_full_run(tmp_path: Path, seed: int) -> None:
    whole, raw = written_logs(tmp_path / "whole", seed)
    daily, _ = random_logs(tmp_path / "daily", seed)
    for number in range(-1, 8):
        for source, rows in raw.items():
            if own := [row for row in rows if (row["ts"] - START) // DAY == number]:
                daily.write(source, own, str(number))
        if number >= 0:
            daily.build()
    assert digests(daily.build()) == digests(whole.build())
    assert daily.rows() == whole.rows()


def test_a_late_file_rebuilds_exactly_the_days_it_affects(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    before = logs.build()
    click = {"user": "u", "item": "a", "ts": START + 4 * DAY + 1, "type": "click"}
    after = logs.write("events", [click], "late").build()
    assert after.rebuilt == (day(3), day(4), day(5))
    untouched = [unit for unit in before.units() if unit.day not in after.rebuilt]
    assert set(untouched) < set(after.units())
    assert everything(after).labels[3, 0] == 1

    pinned = SampleTable.open(logs.project.folder, before.spec, before.version)
    assert everything(pickle.loads(pickle.dumps(pinned))).labels[3, 0] == 0


def test_a_build_with_nothing_new_runs_no_task(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    first = logs.build()
    again = logs.build(run=lambda *_: pytest.fail("a task was run"))
    assert (again.version, again.rebuilt) == (first.version, ())


def test_labels_fill_in_as_their_windows_close_and_a_date_hides_later_logs(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    assert [row["click"] for row in logs.rows(day(1))] == [0, None]
    assert logs.build(day(2)).rebuilt == (day(1), day(2))
    everything_known = digests(logs.build())
    assert [row["click"] for row in logs.rows(day(1))] == [0, None]
    assert digests(logs.build()) == everything_known


def test_a_day_that_leaves_the_logs_leaves_the_samples(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    logs.build()
    logs.write("impressions", [{"user": "u", "item": "a", "ts": START + 8 * DAY}], "9")
    assert list(logs.build().days()) == [day(number) for number in range(9)]


def test_overwriting_an_item_file_leaves_old_samples_alone(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    logs.settings["sources"]["items"] = {"key": "id"}
    logs.settings["features"]["item"] = {"numeric": ["price"]}
    logs.write("items", [{"id": "a", "price": 1}]).build(day(3))
    logs.write("items", [{"id": "a", "price": 2}]).build(day(4))
    assert [row["price"] for row in logs.rows(day(6))] == [1, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("fatal", ["summary", "bucket", "commit"])
def test_a_killed_build_run_again_gives_an_unbroken_one(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, fatal: str
) -> None:
    expected = written_logs(tmp_path / "unbroken", 2)[0].rows()
    logs, _ = written_logs(tmp_path / "killed", 2)
    logs.build(day(1))

    def die(*_: object, **__: object) -> None:
        raise KeyboardInterrupt

    def run(function, tasks, progress=None):
        results = run_here(function, tasks[:1] if fatal == "summary" else tasks)
        if fatal == {"summarise": "summary", "build_bucket": "bucket"}[function.func.__name__]:
            die()
        if function.func.__name__ == "build_bucket":
            patch.setattr("deltalake.DeltaTable.create_write_transaction", die)
        return results

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        logs.build(run=run)
    assert logs.rows() == expected


def test_samples_of_another_format_are_refused(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    table = logs.build()
    table.table.folder.write(f"_state/{table.version}.json", b'{"format": 99}')
    with pytest.raises(RanklineError, match="format 99"):
        logs.build()


def test_four_times_the_wide_rows_do_not_take_four_times_the_memory(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(plan, "TASK_BYTES", 16 << 20)
    names, peaks = [f"c{number}" for number in range(200)], []
    settings = {"sources": {"impressions": ROLES}, "labels": {"like": {"column": "liked"}}}
    settings["features"] = {"context": {"numeric": names}}
    for rows in (5_000, 20_000):
        logs, number = Logs(tmp_path / str(rows), settings), np.arange(rows)
        columns = {"user": number, "item": number, "ts": START + number, "liked": number % 2}
        (logs.root / "impressions").mkdir(parents=True)
        table = pa.table(columns | dict.fromkeys(names, number / 2))
        pq.write_table(table, logs.root / "impressions" / "all.parquet")
        built = logs.build()
        tracemalloc.start()
        build_samples(logs.project.folder / "again", built.spec, logs.tables, run=run_here)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_the_features_command_builds_on_ray_and_writes_the_days_asked_for(
    tmp_path: Path, cluster: str
) -> None:
    expected = written_logs(tmp_path / "here", 4)[0]
    logs, _ = written_logs(tmp_path / "ray", 4)
    zone, output = logs.project.timezone, tmp_path / "out" / "features.parquet"
    command = [sys.executable, "-m", "rankline.workflows", "features", "-o", str(output)]
    command += ["--from", str(day(1)), "--to", str(day(2))]
    subprocess.run(command, cwd=logs.root, check=True, timeout=300)
    table = pq.read_table(output)
    days = table["time"].cast(pa.timestamp("ms", zone)).cast(pa.date32())
    assert set(days.to_pylist()) == {day(1), day(2)}
    rows = table.set_column(3, "time", table["time"].cast(pa.int64())).to_pylist()
    span = range(min(row["time"] for row in rows), max(row["time"] for row in rows) + 1)
    assert rows == [row for row in expected.rows() if row["time"] in span]


def test_a_change_that_alters_no_sample_keeps_every_file(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    before = logs.build()
    stranger = {"user": "other", "item": "z", "ts": START + 4 * DAY, "type": "click"}
    after = logs.write("events", [stranger], "late").build()
    assert (after.rebuilt, after.units()) == ((), before.units())
    assert len(list(tmp_path.glob("workspace/samples/*/day=*/*.parquet"))) == 10
    assert logs.build(run=lambda *_: pytest.fail("a task was run")).version == after.version


def test_a_date_before_the_logs_gives_no_samples(tmp_path: Path) -> None:
    logs = steady(tmp_path)
    assert logs.build(day(-1)).units() == []
    assert len(logs.build().days()) == 10


def test_a_user_with_a_million_actions_arriving_out_of_order_fits_a_worker(tmp_path: Path) -> None:
    sources = {"impressions": ROLES | {"arrival": "arrived"}}
    logs = Logs(tmp_path, {"sources": sources, "labels": {"like": {"column": "liked"}}})
    number = np.arange(500_000)
    times = START + 100 * number
    columns = {"user": number * 0, "item": number % 50_000, "ts": times, "liked": number * 0 + 1}
    # One row in a hundred arrives after the actions of the next few hundred.
    table = pa.table(columns | {"arrived": times + 90_000 * (number % 100 == 0)})
    (tmp_path / "impressions").mkdir()
    pq.write_table(table, tmp_path / "impressions" / "all.parquet")
    tracemalloc.start()
    built = logs.build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 30
    assert sum(unit.candidates for unit in built.units()) == len(number)
    assert max(unit.candidates for unit in built.units()) < 70_000
    last = built.read(built.units()[-1])
    counted = [each.name for each in built.spec.layout.candidate.numeric]
    arrived = np.count_nonzero(table["arrived"].to_numpy() < times[-1])
    assert last.candidate.numeric[-1, counted.index("impression_by_user_7d")] == arrived
