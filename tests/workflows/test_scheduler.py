import datetime as dt
from dataclasses import replace

import pytest

from rankline.workflows.project import load_project
from rankline.workflows.runs import Runs, StepRecord
from rankline.workflows.scheduler import Scheduler

from .test_project import SMALLEST


def at(text):
    return dt.datetime.fromisoformat(text)


class Stop(Exception):
    pass


class World:
    """A clock that jumps, and logs that arrive on it. Runs leave records as real ones do."""

    def __init__(self, directory, now, line="0 3 * * *", zone="Asia/Shanghai"):
        (directory / "p.yaml").write_text(f'{SMALLEST}timezone: {zone}\nschedule: "{line}"')
        self.project = load_project(directory / "p.yaml")
        self.time, self.stop = at(now), at("2030-01-01T00:00Z")
        self.logs_end = lambda: self.time
        self.statuses, self.ran, self.seen = {}, [], None
        self.scheduler = Scheduler(self.project, "daily", self.run, 600, 6 * 3600, self)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += dt.timedelta(seconds=seconds)
        if self.time > self.stop:
            raise Stop

    def run(self, day, until):
        runs = Runs(self.project.folder)
        record = runs.begin("daily", day, until)
        status = self.statuses.pop(str(day), 0)
        record.state = {0: "done", 1: "failed", 3: "refused"}[status]
        if until:
            end = self.logs_end().timestamp() * 1000
            state, self.seen = "skipped" if end == self.seen else "done", end
            record.steps.append(StepRecord("ingest", state, outputs={"ends": {"impressions": end}}))
        else:
            self.ran.append((str(day), self.time))
        runs.save(record)
        return status


def test_runs_follow_the_cron_line_in_the_projects_zone(tmp_path):
    world = World(tmp_path, "2026-03-10T02:00+08:00")
    world.stop = at("2026-03-11T12:00+08:00")
    with pytest.raises(Stop):
        world.scheduler.forever()
    assert world.ran == [
        ("2026-03-08", at("2026-03-10T02:00+08:00")),
        ("2026-03-09", at("2026-03-10T03:00+08:00")),
        ("2026-03-10", at("2026-03-11T03:00+08:00")),
    ]


def test_no_day_is_lost_or_repeated_when_the_clocks_change(tmp_path):
    world = World(tmp_path, "2026-03-07T12:00-05:00", "30 2 * * *", "America/New_York")
    world.stop = at("2026-03-09T12:00-04:00")
    with pytest.raises(Stop):
        world.scheduler.forever()
    assert [day for day, _ in world.ran] == ["2026-03-06", "2026-03-07", "2026-03-08"]


def test_missed_days_are_caught_up_past_a_refusal_but_not_past_a_failure(tmp_path):
    world = World(tmp_path, "2026-03-10T04:00+08:00")
    world.run(dt.date(2026, 3, 5), None)
    world.statuses = {"2026-03-06": 3, "2026-03-08": 1}
    assert [world.scheduler.catch_up(), world.scheduler.catch_up()] == [1, 0]
    assert [day[-2:] for day, _ in world.ran] == ["05", "06", "07", "08", "08", "09"]
    assert world.scheduler.due() == []


@pytest.mark.parametrize(
    ("arrives", "reaches", "runs"),
    [
        ("02:00", "2026-03-10T00:01", "03:00"),  # The next day has begun.
        ("03:25", "2026-03-09T23:58", "03:40"),  # The day's file came, and nothing after it.
        ("23:00", "2026-03-09T23:58", "09:00"),  # Patience ends.
    ],
)
def test_a_day_waits_for_its_logs(tmp_path, arrives, reaches, runs):
    world = World(tmp_path, "2026-03-10T03:00+08:00")
    arrival = at(f"2026-03-10T{arrives}+08:00")
    world.logs_end = lambda: at(f"{reaches if world.time >= arrival else '2026-03-08T23:59'}+08:00")
    world.scheduler.catch_up()
    assert world.ran == [("2026-03-09", at(f"2026-03-10T{runs}+08:00"))]


def test_a_run_by_hand_on_half_a_day_does_not_stand_for_that_day(tmp_path):
    world = World(tmp_path, "2026-03-10T04:00+08:00")
    world.run(dt.date(2026, 3, 8), None)
    runs = Runs(world.project.folder)
    for date in (dt.date(2026, 3, 9), dt.date(2062, 3, 9)):
        runs.save(replace(runs.begin("daily", date), state="done", started="2026-03-09T04:00Z"))
    assert world.scheduler.due() == [dt.date(2026, 3, 9)]


def test_a_refused_ingest_is_recorded_for_its_day_and_not_tried_without_pause(tmp_path):
    world = World(tmp_path, "2026-03-10T03:00+08:00")
    world.statuses = {"None": 3, "2026-03-09": 3}
    assert world.scheduler.catch_up() == 3
    assert world.scheduler.due() == []


def test_a_run_that_was_waiting_for_the_lock_does_not_upset_the_scheduler(tmp_path):
    world = World(tmp_path, "2026-03-10T03:00+08:00")

    def overlapped(day, until):
        status = world.run(day, until)
        Runs(world.project.folder).begin("score", None)
        return status

    assert replace(world.scheduler, run=overlapped).catch_up() == 0
    assert [day for day, _ in world.ran] == ["2026-03-09"]


def test_the_scheduler_outlasts_a_workspace_that_cannot_be_read(tmp_path, monkeypatch):
    world, read = World(tmp_path, "2026-03-10T03:00+08:00"), Runs.all
    world.stop, back = at("2026-03-10T12:00+08:00"), at("2026-03-10T03:15+08:00")

    def flaky(runs):
        if world.time < back:
            raise OSError("Stale file handle")
        return read(runs)

    monkeypatch.setattr(Runs, "all", flaky)
    with pytest.raises(Stop):
        world.scheduler.forever()
    assert world.ran == [("2026-03-09", at("2026-03-10T03:20+08:00"))]
