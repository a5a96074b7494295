import subprocess
import sys

import polars as pl
import pytest

from rankline.features.errors import Refused, UsageError
from rankline.features.simulator import simulate
from rankline.pipeline.checks import scan
from rankline.pipeline.checks.results import Results, skipped_days
from rankline.workflows.project import load_project
from tests.pipeline.checked import Checked

HOUR = pl.col("ts") // 3_600_000 % 24
BAD_DAY = "2025-03-06"


@pytest.fixture
def logs(tmp_path):
    return Checked(simulate(tmp_path, impressions=14_000, days=7))


def first_rows(count, value, column):
    changed = pl.when(pl.int_range(pl.len()) < count).then(value).otherwise(column)
    return lambda rows: rows.with_columns(changed.alias(column))


@pytest.mark.parametrize(
    ("impressions", "days", "window"), [(60, 6, "2h"), (3000, 9, "2h"), (14_000, 7, "1d")]
)
def test_ordinary_logs_pass_and_every_row_is_checked(tmp_path, impressions, days, window):
    logs = Checked(simulate(tmp_path, impressions=impressions, days=days))
    before, after = logs.check(f"labels.order.within={window}")
    sources = ("logs/impressions", "logs/events", "users.parquet", "items.parquet")
    assert before.rows == sum(len(pl.read_parquet(tmp_path / name)) for name in sources)
    assert after.rows == impressions
    assert before.findings == after.findings == ()


def test_partial_and_missing_days_pass(logs):
    for name in ("impressions", "events"):
        logs.edit(name, lambda rows: rows.filter(HOUR >= 23), day=0)
        logs.path(name, 4).unlink()
        logs.edit(name, lambda rows: rows.filter(HOUR < 3), day=6)
    before, after = logs.check()
    assert {"volume", "label rate change", "drift"} <= {
        c.name for c in before.checks + after.checks
    }


@pytest.mark.parametrize("last_hour", [3, 24])
def test_events_that_trickle_in_after_the_last_impression_pass(logs, last_hour):
    late = pl.read_parquet(logs.path("events", 5)).gather_every(25)
    late = late.with_columns(pl.col("ts") + 86_400_000)
    logs.edit("impressions", lambda rows: rows.filter(last_hour > HOUR), day=6)
    logs.edit("events", lambda rows: rows.filter(last_hour > HOUR), day=6)
    late = late.with_columns(pl.col("ts") + 86_400_000 * (last_hour == 24))
    late.write_parquet(logs.path("events", 6).with_name("late.parquet"))
    assert logs.check()[0].findings == ()


@pytest.mark.parametrize(("written", "logged"), [("ORDER", "order"), ("clik", "click")])
def test_a_misspelt_action_is_refused_with_the_logged_one(logs, written, logged):
    with pytest.raises(Refused, match=f'action name: events, "{written}": .* have "{logged}"'):
        logs.check(f"labels.{logged}.action={written}")


def test_an_action_that_has_not_happened_yet_passes(logs):
    assert logs.check("labels.share={action: share}")[0].passed
    assert logs.check("labels.order.action=Order", "checks.allow_absent=[Order]")[0].passed


def test_every_kind_of_feature_and_label_passes(logs):
    for day, date in enumerate(logs.simulation.days):
        more = {
            "user_id": pl.when(pl.col("request_id") % 3 > 0).then("user_id").otherwise(pl.lit("-")),
            "vector": pl.concat_list("distance", "position"),
            "spent": pl.col("ts") % 97,
            "never": pl.lit(None, pl.Float64),
            "holiday": pl.lit(int(day == 5)),
            "campaign": pl.lit(f"{date} ") + pl.col("page"),
        }
        logs.edit("impressions", lambda rows, more=more: rows.with_columns(**more), day)
    _, after = logs.check(
        'sources.impressions.anonymous=["-"]',
        "sources.impressions.weight=distance",
        "labels.spent={column: spent, numeric: true}",
        "features.context={categorical: [campaign], numeric: [never, holiday]}",
        "features.context.vectors={vector: 2}",
    )
    assert {"vector", "spent", "never"} <= {check.subject for check in after.checks}


FAULTS = {
    "volume: impressions on": ("impressions", lambda rows: rows.gather_every(100)),
    "volume: events on": ("events", lambda rows: pl.concat([rows] * 30)),
    'label rate change: samples, "click"': ("events", lambda rows: rows.gather_every(8)),
    'drift: samples, "distance"': (
        "impressions",
        lambda rows: rows.with_columns(pl.col("distance") * 1000),
    ),
    'drift: samples, "page"': (
        "impressions",
        lambda rows: rows.with_columns(pl.col("page").str.to_uppercase()),
    ),
    'missing values: samples, "page"': ("impressions", lambda rows: rows.drop("page")),
    'missing values: samples, "price"': (
        "impressions",
        lambda rows: rows.with_columns(item_id="new-" + pl.col("item_id")),
    ),
}


@pytest.mark.parametrize("expected", FAULTS)
def test_a_bad_day_is_refused_by_name(logs, expected):
    logs.edit(*FAULTS[expected], day=5)
    with pytest.raises(Refused) as refusal:
        logs.check()
    failures = [line for line in str(refusal.value).splitlines() if line.startswith("  ")]
    assert any(expected in line for line in failures)
    assert all(BAD_DAY in line for line in failures)


@pytest.mark.parametrize("key", ["skip_days", "accept_days"])
def test_the_remedy_in_the_message_lets_later_runs_pass(logs, key):
    logs.edit("events", lambda rows: rows.gather_every(8), day=5)
    logs.check(date=logs.simulation.days[4])
    for _ in range(2):
        with pytest.raises(Refused, match=rf"{key}: \[{BAD_DAY}\]"):
            logs.check()
    _, after = logs.check(f"checks.{key}=[{BAD_DAY}]")
    assert after.findings and all(finding.accepted for finding in after.findings)


def test_a_day_that_stopped_a_run_is_skipped_once_a_newer_day_passes(logs):
    days, project = logs.simulation.days, load_project(logs.simulation.project_file)
    sound = logs.path("events", 4).read_bytes()
    for day in (4, 5):
        logs.edit("events", lambda rows: rows.gather_every(8), day)
    for day in (4, 4, 5):
        with pytest.raises(Refused, match=rf"skip_days: \[{days[day]}\]"):
            logs.check(date=days[day])
    assert "kept out of training: 2025-03-05, 2025-03-06" in logs.check()[1].summary
    assert skipped_days(project.folder, project.checks) == {days[4], days[5]}
    logs.path("events", 4).write_bytes(sound)
    logs.check()
    assert skipped_days(project.folder, project.checks) == {days[5]}


def test_a_lasting_change_is_accepted_once(logs):
    for day in (4, 5, 6):
        logs.edit("impressions", lambda rows: rows.with_columns(pl.col("distance") * 1000), day)
    with pytest.raises(Refused, match="2025-03-05, 2025-03-06, 2025-03-07"):
        logs.check()
    assert len(logs.check("checks.accept_days=[2025-03-05]")[1].findings) == 1


def test_only_new_and_changed_days_are_read_again(logs):
    def days_read():
        tasks = [task for task in logs.tasks if hasattr(task, "parts")]
        return {part.day for task in tasks for table, part in task.parts if table.name != "items"}

    days = logs.simulation.days
    logs.check(date=days[5])
    assert len(logs.tasks) == 5, "small data takes one task for each stage's rows"
    logs.check(date=days[5])
    assert logs.tasks == []
    logs.check()
    assert days_read() == {days[5], days[6]}, "the new day closes label windows of the one before"
    logs.check("checks.ranges.distance={min: 0}")
    assert days_read() == set(days)


def test_days_split_over_tasks_give_the_same_results(logs, monkeypatch):
    logs.edit("impressions", first_rows(1, -2.0, "distance"), day=5)
    settings = ("checks.ranges.distance={min: 0}", f"checks.accept_days=[{BAD_DAY}]")
    folder = load_project(logs.simulation.project_file).folder
    logs.check(*settings)
    whole = scan.stored_profiles(folder, "tables"), scan.stored_profiles(folder, "samples")
    for name in (folder / "checks").files():
        (folder / "checks").delete(name)
    monkeypatch.setattr(scan, "TASK_VALUES", 12_000)
    before, _ = logs.check(*settings)
    assert len(logs.tasks) > 15
    assert (
        scan.stored_profiles(folder, "tables"),
        scan.stored_profiles(folder, "samples"),
    ) == whole
    assert [str(finding.day) for finding in before.findings] == [BAD_DAY]


def test_a_file_of_rejected_rows_is_not_hidden_by_good_files(logs):
    logs.edit("impressions", first_rows(8, None, "user_id"), day=1)
    logs.edit("impressions", first_rows(300, None, "user_id"), day=5)
    with pytest.raises(
        Refused, match=rf"rejected rows: impressions: 300 of .*{BAD_DAY}"
    ) as refusal:
        logs.check()
    remedy = f'accept_files: ["impressions/{BAD_DAY}.parquet"]'
    assert remedy in str(refusal.value)
    assert 'add `anonymous: [""]` to `sources.impressions`' in str(refusal.value)
    logs.check("checks." + remedy.replace(": ", "="))
    with pytest.raises(Refused, match="8 of"):
        logs.check("checks.max_rejected=0")


@pytest.mark.parametrize("impressions", [300, 14_000])
def test_ids_that_do_not_join_are_refused(tmp_path, impressions):
    logs = Checked(simulate(tmp_path, impressions=impressions, days=7))
    logs.edit("users", lambda rows: rows.with_columns(pl.col("user_id").str.to_uppercase()))
    with pytest.raises(Refused, match=r"join coverage: users: 0.0%(?s:.*)sources.users.key"):
        logs.check()


def test_a_third_of_the_users_is_coverage_enough(logs):
    logs.edit("users", lambda rows: rows.gather_every(3))
    assert logs.check()[1].passed


def test_a_main_label_that_never_happens_is_refused(logs):
    with pytest.raises(Refused, match=r'both classes: samples, "click": all .* are 0'):
        logs.check("labels.click.action=tap")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("checks.ranges.price={max: 10}", 'range: items, "price": .* rows, such as'),
        ("checks.ranges.click_by_user_7d={max: 1}", 'range: samples, "click_by_user_7d" on'),
        ("checks.label_rates.click={min: 0.5}", 'label rate: samples, "click"'),
        ("labels.far={column: position}", 'label values: impressions, "position"(?s:.*)at_least'),
        (
            "checks.expect=[{type: expect_column_values_to_be_in_set, "
            "with: {column: page, value_set: [home, nearby, offers]}}]",
            "expect_column_values_to_be_in_set: impressions, \"page\" on .*'search'",
        ),
        (
            "checks.expect=[{table: samples, type: expect_column_mean_to_be_between, "
            "with: {column: distance, max_value: 1}}]",
            'expect_column_mean_to_be_between: samples, "distance" on .*found 2',
        ),
        (
            "checks.expect=[{table: events, type: expect_table_row_count_to_be_between, "
            "with: {min_value: 5000}}]",
            "expect_table_row_count_to_be_between: events on .*found [1-9]",
        ),
    ],
)
def test_the_project_file_extends_the_suites(tmp_path, setting, expected):
    with pytest.raises(Refused, match=expected):
        Checked(simulate(tmp_path, impressions=900, days=2)).check(setting)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("checks.ranges.prize={min: 0}", 'no number "prize". Choose from .*price'),
        ("checks.label_rates.buy={min: 0}", 'no label "buy"'),
        ("checks.expect=[{type: expect_miracles}]", 'no "expect_miracles"'),
        ("checks.expect=[{type: expect_column_to_exist}]", "column field required"),
        (
            "checks.expect=[{type: expect_column_to_exist, with: {column: position}}]",
            "sources.impressions.keep",
        ),
        (
            "checks.expect=[{type: expect_column_values_to_be_between, "
            "with: {column: page, min_value: 1}}]",
            'cannot run on "page"',
        ),
    ],
)
def test_a_mistake_in_the_checks_is_not_blamed_on_the_data(tmp_path, setting, expected):
    with pytest.raises(UsageError, match=expected):
        Checked(simulate(tmp_path, impressions=100, days=1)).check(setting)


def test_a_failed_check_on_ray_ends_the_run_with_status_3(logs, cluster):
    logs.edit("impressions", first_rows(1, -2.0, "distance"), day=5)
    file = logs.simulation.project_file
    command = [sys.executable, "-m", "rankline.workflows", "run", "-f", str(file)]
    ended = subprocess.run(
        [*command, "--set", "checks.ranges.distance={min: 0}"], capture_output=True, text=True
    )
    assert ended.returncode == 3, ended.stderr
    assert f'range: impressions, "distance" on {BAD_DAY}: 1 of' in ended.stderr
    assert not Results.stored(load_project(file).folder, "tables").passed
    assert "such as -2.0" in (file.parent / "workspace/report.html").read_text()
