"""Rehearses daily retraining through a run of bad days, with the endpoint under load throughout.

    python -m benchmarks.rehearsal [--short] [--directory DIR]

Every run is a real `rankline run` process on one Ray cluster. It exits 1 at the first promise that
does not hold.
"""

import argparse
import datetime as dt
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl

from rankline.features.simulator import simulate
from rankline.models.registry import Registry
from rankline.serving.environment import free_port
from rankline.workflows.cluster import ray_address, ray_session
from rankline.workflows.project import load_project
from rankline.workflows.runs import Runs

# What goes wrong on each day. The first run takes three days of logs at once.
FULL = {3: [], 4: [], 5: ["late"], 6: [], 7: ["missing"], 8: [], 9: ["shuffled"], 10: []}
FULL |= {11: ["broken"], 12: ["killed"], 13: ["overlap"], 14: []}
SHORT = {3: ["late"], 4: ["missing"], 5: ["shuffled"], 6: ["broken", "killed", "overlap"]}
LIMIT_SECONDS = 3600


class Broken(Exception):
    """A promise did not hold."""


def require(holds, promise):
    if not holds:
        raise Broken(promise)


class Rehearsal:
    def __init__(self, directory, days):
        self.source, self.live = directory / "simulated", directory / "live"
        self.days = simulate(self.source, impressions=12_000 * days, days=days).days
        shutil.copytree(self.source, self.live, ignore=shutil.ignore_patterns("20*", "truth"))
        self.port = free_port()
        self.settings = ["model.size=tiny", "train.cpus_per_worker=1", f"serve.port={self.port}"]
        self.project = load_project(self.live / "rankline.yaml", self.settings)
        self.registry, self.runs = Registry(self.project.folder), Runs(self.project.folder)
        self.answers, self.failures, self.records = Counter(), [], {}
        self.held_back, self.shuffled, self.rows = None, None, 0

    def log(self, root, table, day):
        return root / "logs" / table / f"{day}.parquet"

    def deliver(self, day, troubles):
        if self.held_back is not None:
            self.held_back.write_parquet(self.log(self.live, "impressions", f"late-{day}"))
            self.held_back = None
        if "missing" in troubles:
            return
        shown, events = (
            pl.read_parquet(self.log(self.source, table, day))
            for table in ("impressions", "events")
        )
        self.rows += len(shown)
        if "shuffled" in troubles:
            clicks = events.filter(type="click")
            chosen = shown.sample(len(clicks), seed=0, shuffle=True)
            orders = chosen.head(len(events) - len(clicks))
            events = pl.concat(
                rows.with_columns(pl.col("ts") + delay, type=pl.lit(action)).select(events.columns)
                for rows, action, delay in ((chosen, "click", 5000), (orders, "order", 60_000))
            )
            self.shuffled = day
        if "late" in troubles:
            late = pl.col("user_id").hash(0) % 5 == 0
            self.held_back, shown = shown.filter(late), shown.filter(~late)
        shown.write_parquet(self.log(self.live, "impressions", day))
        events.write_parquet(self.log(self.live, "events", day))

    def start(self, day):
        command = [Path(sys.executable).with_name("rankline"), "run", f"--date={day}"]
        command += [f"--set={setting}" for setting in self.settings]
        return subprocess.Popen(
            command, cwd=self.live, env={**os.environ, "RAY_ADDRESS": ray_address()}
        )

    def finish(self, *processes):
        try:
            return [process.wait(LIMIT_SECONDS) for process in processes]
        finally:
            for process in processes:
                process.kill()

    def break_file(self, day):
        path = self.log(self.live, "impressions", day)
        whole, before = path.read_bytes(), self.registry.routing()
        path.write_bytes(whole[: len(whole) // 2])
        require(self.finish(self.start(day)) == [1], "a truncated file fails the run")
        require(path.name in self.runs.latest().error, "the failure names the file")
        require(self.registry.routing() == before, "a failed run moves no traffic")
        path.write_bytes(whole)

    def kill_driver(self, day):
        before, process = self.runs.latest().id, self.start(day)
        while (run := self.runs.latest()).id == before or len(run.steps) < 3:
            require(process.poll() is None, "the run reaches training")
            time.sleep(0.2)
        time.sleep(3)
        process.kill()
        process.wait()

    def play(self, day, troubles):
        print(f"\n{day} {' '.join(troubles)}", flush=True)
        champion = self.registry.routing().champion
        self.deliver(day, troubles)
        if "broken" in troubles:
            self.break_file(day)
        if "killed" in troubles:
            self.kill_driver(day)
        statuses = self.finish(*(self.start(day) for _ in range(1 + ("overlap" in troubles))))
        require(set(statuses) <= {0, 3}, f"the runs of {day} end in an answer, not {statuses}")
        made = {each.version for each in self.registry.versions()} - self.records.keys()
        require(len(made) <= 1, "a day trains at most one version")
        self.records |= {each.version: each for each in self.registry.versions()}  # Before pruning.
        if "shuffled" in troubles:
            require(statuses == [3], "a day of shuffled labels is refused")
            require(day in self.registry.quarantine().days, "that day is quarantined")
            require(self.registry.routing().champion == champion, "the champion stays")

    @contextmanager
    def under_load(self):
        shown = pl.read_parquet(self.log(self.source, "impressions", self.days[0]))
        users, items = shown["user_id"].to_list(), shown["item_id"].unique().head(20).to_list()
        over, deadline = threading.Event(), time.monotonic() + LIMIT_SECONDS

        def load():
            with httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=60) as client:
                for turn in range(20 * LIMIT_SECONDS):
                    if over.wait(0.05) or time.monotonic() > deadline:
                        return
                    body = {"user": users[turn % len(users)], "items": items}
                    try:
                        answer = client.post("/v1/rank", json=body).raise_for_status()
                        self.answers[answer.json()["version"]] += 1
                    except httpx.HTTPError as error:
                        self.failures.append(repr(error))

        thread = threading.Thread(target=load)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def judge(self):
        champion = self.registry.champion()
        require(not self.failures, f"no request fails: {Counter(self.failures)}")
        require(champion.version in self.answers, "the endpoint follows the champion")
        for record in (self.records[version] for version in self.answers):
            seen = {*record.data.training.days, *record.data.holdout.days}
            require(record.verdict.passed, f"version {record.version} passed the gate")
            require(self.shuffled not in seen, f"version {record.version} saw no shuffled label")
        require(champion.data.date == self.days[-1], "training recovers after the bad days")
        kept = self.runs.latest().steps[0].outputs["ingest"]["impressions"]
        require(kept["read"] == self.rows and not kept["rejected"], "each row is ingested once")


def rehearse(directory, script):
    """Ray must be up. Returns the number of requests that each version answered."""
    from rankline.serving import hosting

    rehearsal = Rehearsal(directory, max(script))
    (first, troubles), *rest = script.items()
    try:
        for day in rehearsal.days[: first - 1]:
            rehearsal.deliver(day, [])
        rehearsal.play(rehearsal.days[first - 1], troubles)
        require(rehearsal.registry.champion(), "the first run deploys a model")
        with rehearsal.under_load():
            for number, troubles in rest:
                rehearsal.play(rehearsal.days[number - 1], troubles)
            time.sleep(5)
        rehearsal.judge()
    finally:
        hosting.stop()
    return dict(rehearsal.answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--short", action="store_true", help="six days instead of fourteen")
    parser.add_argument("--directory", type=Path, help="keep the logs and the workspace here")
    arguments = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, ray_session():
        try:
            script = SHORT if arguments.short else FULL
            answers = rehearse((arguments.directory or Path(scratch)).absolute(), script)
        except Broken as broken:
            sys.exit(f"Did not hold: {broken}")
    took = dt.timedelta(seconds=round(time.monotonic() - started))
    print(f"\nAll held in {took}. Requests by version, none failed: {answers}")


if __name__ == "__main__":
    main()
