"""How the data steps scale: with rows, with one more day, and with one very busy user.

    python -m benchmarks.data_scale [--impressions 20000000] [--days 30] [--bot 1000000]

Times are those of the data steps, checks included, on a Ray that is already warm.
"""

import argparse
import importlib
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from rankline.workflows.cluster import prepare_environment, ray_session
from rankline.workflows.project import load_project
from rankline.workflows.step import StepContext

STEPS = ("ingest", "validate", "samples", "validate_samples")


@dataclass
class Build:
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: int = 0
    sample_bytes: int = 0

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def __str__(self) -> str:
        steps = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.seconds.items())
        return (
            f"{self.total:.1f} s ({steps}); largest worker {self.peak_bytes / 2**30:.2f} GiB; "
            f"samples {self.sample_bytes / 2**20:.1f} MiB"
        )


@contextmanager
def watching_workers(build: Build) -> Iterator[None]:
    """Records the largest resident size of any process below this one, ten times a second."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    build.peak_bytes = max(build.peak_bytes, child.memory_info().rss)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def measure(directory: Path, workspace: str = "workspace", steps: Sequence[str] = STEPS) -> Build:
    project = load_project(directory / "rankline.yaml", [f"workspace={workspace}"])
    build, outputs = Build(), {}
    with watching_workers(build):
        for name in steps:
            step = importlib.import_module(f"rankline.workflows.steps.{name}")
            started = time.perf_counter()
            outputs |= step.run(StepContext(project, outputs=outputs)).outputs
            build.seconds[name] = time.perf_counter() - started
    stored = (directory / workspace / "samples").rglob("*.parquet")
    build.sample_bytes = sum(path.stat().st_size for path in stored)
    return build


def measure_last_day(directory: Path) -> Build:
    """Builds all the days but the last, then measures the run that adds it."""
    last = [max((directory / "logs" / name).iterdir()) for name in ("impressions", "events")]
    for path in last:
        path.rename(directory / f"held-{path.parent.name}")
    measure(directory, "daily")
    for path in last:
        (directory / f"held-{path.parent.name}").rename(path)
    return measure(directory, "daily")


def add_bot(directory: Path, actions: int) -> None:
    """One more user, who on the second day sees `actions / 2` items and clicks every one."""
    for name, delay in (("impressions", 0), ("events", 1)):
        folder = directory / "logs" / name
        model = pq.read_table(sorted(folder.iterdir())[1])
        if name == "impressions":
            number = np.arange(actions // 2)
            start = int(model["ts"].to_numpy().min())
            items = model["item_id"].take(number % len(model))
            times = start + number * 80_000_000 // len(number)
        rows = model.take(number % len(model))
        own = {"user_id": pa.array(number * 0 - 1), "request_id": pa.array(-1 - number)}
        own |= {
            "item_id": items,
            "ts": pa.array(times + delay),
            "type": pa.repeat("click", len(rows)),
        }
        columns = [own.get(each.name, rows[each.name]).cast(each.type) for each in rows.schema]
        pq.write_table(pa.table(columns, rows.schema), folder / "bot.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=20_000_000)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--bot", type=int, default=1_000_000, help="the busy user's actions")
    parser.add_argument("--directory", type=Path, help="where the temporary files go")
    options = parser.parse_args()
    prepare_environment()
    from rankline.features.simulator import simulate

    with tempfile.TemporaryDirectory(dir=options.directory) as temporary, ray_session():
        warm, small, large, busy = (Path(temporary) / n for n in ("warm", "small", "large", "busy"))
        simulate(warm, impressions=20_000, days=3)
        simulate(busy, impressions=60_000, days=3)
        simulate(small, impressions=options.impressions // 10, days=options.days)
        simulate(large, impressions=options.impressions, days=options.days)
        add_bot(busy, options.bot)
        measure(warm)
        tenth, whole, added = measure(small), measure(large), measure_last_day(large)
        # The bot would rightly fail the checks on volume and label rates.
        bot = measure(busy, steps=("ingest", "samples"))

    print(f"\n{options.impressions // 10:,} impressions: {tenth}")
    print(f"{options.impressions:,} impressions: {whole}")
    print(f"adding day {options.days}: {added}")
    print(f"a user with {options.bot:,} actions: {bot}")
    for name, part, base, limit in (
        ("10x the rows", whole, tenth, 11),
        ("last day", added, whole, 0.2),
    ):
        alone = part.seconds["samples"] / base.seconds["samples"]
        ratio = part.total / base.total
        print(
            f"{name}: {ratio:.2f} of the time (limit {limit}); the samples step alone {alone:.2f}"
        )
    peak = max(each.peak_bytes for each in (tenth, whole, added, bot))
    print(f"largest worker: {peak / 2**30:.2f} GiB (limit 4)")


if __name__ == "__main__":
    main()
