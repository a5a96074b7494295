"""A replica's memory under a steady load in which no user ever comes back.

    python -m benchmarks.serving_soak --minutes 10

Each user posts some actions and is ranked once. Memory rises until the context cache is full; the
run fails if it then grows by more than `--limit-mb` over the second half.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.serving_load import message, metric, prepare, published, send
from rankline.features.times import day_start
from rankline.workflows.cluster import ray_session
from rankline.workflows.endpoint import serving

_CONNECTIONS, _USERS_A_ROUND, _ACTIONS = 4, 25, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--limit-mb", type=float, default=20)
    parser.add_argument("--set", action="append", default=[], metavar="KEY.PATH=VALUE")
    options = parser.parse_args()
    random, numbers, memory = np.random.default_rng(0), itertools.count(), []
    with tempfile.TemporaryDirectory() as folder:
        simulation = prepare(Path(folder), 20_000, 300, options.set)
        catalog = pl.read_parquet(Path(folder, "items.parquet"))["item_id"].to_numpy()
        midnight = day_start(simulation.days[-1], "UTC")

        def visit(number: int) -> list[bytes]:
            user, at, items = (
                f"new{number}",
                midnight + 60_000 + number,
                random.choice(catalog, 100),
            )
            events = [
                {
                    "user": user,
                    "item": item,
                    "action": "click",
                    "time": at - age,
                    "id": f"{user}-{age}",
                }
                for age, item in enumerate(items[:_ACTIONS].tolist(), 1)
            ]
            request = {"user": user, "time": at, "items": items.tolist()}
            return [message("/v1/events", {"events": events}), message("/v1/rank", request)]

        with ray_session(), serving(published(simulation, "store", options.set)) as url:
            print("| Minute | Users | Resident MB | Cache MB |\n|---|---|---|---|")
            started, users = time.monotonic(), 0
            for point in range(1, 11):
                while time.monotonic() - started < options.minutes * 6 * point:
                    rounds = [
                        [each for _ in range(_USERS_A_ROUND) for each in visit(next(numbers))]
                        for _ in range(_CONNECTIONS)
                    ]
                    users += len(send(url, rounds)[0])
                memory.append(metric(url, "process_resident_memory_bytes") / 2**20)
                cache = metric(url, "rankline_cache_bytes") / 2**20
                minute = options.minutes * point / 10
                print(f"| {minute:g} | {users:,} | {memory[-1]:.0f} | {cache:.0f} |", flush=True)
    growth = memory[-1] - memory[4]
    print(f"\nOver the second half, memory changed by {growth:+.1f} MB.")
    sys.exit(int(growth > options.limit_mb))


if __name__ == "__main__":
    main()
