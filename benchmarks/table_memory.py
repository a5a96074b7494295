"""Trains on a Zipf stream with far more ids than fit, and measures resident memory against the cap.

    python -m benchmarks.table_memory --ids 50000000 --cap-mib 2048 --workers 2

It exits with 1 if the cap is passed, or if no id was kept waiting, admitted or evicted. Linux only.
"""

import argparse
import json
import re
import sys
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from rankline.features.arrays import Ints
from rankline.features.ids import combine
from rankline.features.samples import Samples
from rankline.models.bundle import Bundle
from rankline.models.config import ModelConfig
from rankline.models.embeddings.index import ROW
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from rankline.models.training.loop import train
from rankline.models.training.plan import TrainingData
from rankline.models.workers import Workers
from tests.models.processes import run_workers
from tests.models.synthetic import flat_samples, flat_spec

FIELDS, WIDTH, UNIT_ROWS, EXPONENT = 16, 16, 16_384, 0.8
SPEC = flat_spec(categorical=FIELDS, numeric=0)
MODEL = ModelConfig.model_validate({"name": "dnn", "width": WIDTH, "hidden": [16]})
COUNTED_SHARE = 64
"""Distinct ids are counted exactly in one hash bucket of this many, and scaled up."""


def zipf_ids(distinct: int, unit: int) -> Ints:
    """Drawn from half as many ids again as the stream should show."""
    uniform = np.random.default_rng(unit).random((UNIT_ROWS, FIELDS))
    ranks = 1.5 * distinct / FIELDS * uniform ** (1 / (1 - EXPONENT))
    return combine(ranks.astype(np.int64), np.arange(FIELDS))


@cache
def template() -> Samples:
    return flat_samples(SPEC.layout, UNIT_ROWS)


def read(distinct: int, unit: int) -> Samples:
    ids, samples = zipf_ids(distinct, unit), template()
    labels = (ids[:, :1] > 0).astype(np.float32)
    return replace(samples, candidate=replace(samples.candidate, categorical=ids), labels=labels)


def units_that_hold(distinct: int) -> int:
    seen: set[int] = set()
    units = 0
    while len(seen) * COUNTED_SHARE < distinct:
        ids = zipf_ids(distinct, units)
        seen.update(ids[ids % COUNTED_SHARE == 0].tolist())
        units += 1
    return units


def peak_resident() -> int:
    [kib] = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kib)


def work(directory: Path, distinct: int, units: int, cap: int, evict: str) -> None:
    workers = Workers.current(torch.device("cpu"))

    def run(name: str, units: int, memory: int) -> None:
        embeddings = {"memory": memory, "admit_after": 2, "evict": evict}
        config = TrainConfig.model_validate(
            {"batch_size": 4096, "shuffle_memory": "16MiB", "embeddings": embeddings}
        )
        data = TrainingData(range(units), [UNIT_ROWS] * units, partial(read, distinct))
        train(SPEC, MODEL, config, data, Folder(str(directory / name)), device="cpu")

    # All that is not the table: libraries, compiled kernels, batches and the shuffle buffer.
    run("baseline", 24, 16 << 20)
    baseline = peak_resident()
    run("model", units, cap // workers.count)
    figures = workers.gather([baseline, peak_resident()])
    if workers.rank == 0:
        (directory / "memory.json").write_text(json.dumps(figures))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=50_000_000)
    parser.add_argument("--cap-mib", type=int, default=2048, help="over all workers together")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--evict", choices=["age", "count"], default="age")
    options = parser.parse_args()
    units, cap = units_that_hold(options.ids), options.cap_mib << 20
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        job = (directory, options.ids, units, cap, options.evict)
        if any(run_workers(options.workers, work, *job, timeout=None)):
            return 1
        memory = json.loads((directory / "memory.json").read_text())
        bundle = Bundle.open(Folder(str(directory / "model")))
        summary, waiting = bundle.manifest.summary, 0
        for rank, (baseline, peak) in enumerate(memory):
            index = bundle.table(WIDTH, rank).index
            rows = np.count_nonzero(index.entries[:, ROW] >= 0)
            waiting += np.count_nonzero(index.keys) - rows
            print(
                f"worker {rank}: {rows:,} rows; peak resident {peak >> 20:,} MiB, "
                f"{baseline >> 20:,} MiB with a tiny table"
            )
    last, used = summary.curve[-1], sum(peak - baseline for baseline, peak in memory)
    print(
        f"{summary.candidates * FIELDS:,} look-ups of about {options.ids:,} ids in "
        f"{summary.seconds:.0f} s: {last.admitted:,} admitted, {last.evicted:,} evicted, "
        f"{waiting:,} waiting\ntables took {used >> 20:,} MiB of {options.cap_mib:,} at the peak"
    )
    return 0 if used <= cap and last.admitted and last.evicted and waiting else 1


if __name__ == "__main__":
    sys.exit(main())
