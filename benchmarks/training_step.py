"""Times training without Ray on made-up samples, and what each part of the system buys.

    python -m benchmarks.training_step dlrm --rows 500000
    python -m benchmarks.training_step mtgr --rows 100000 --workers 2

`dlrm` reads Criteo-shaped flat rows; any other model, 256 actions of history and 32 candidates.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from rankline.features.samples import Samples
from rankline.features.spec import FeatureSpec
from rankline.models.config import ModelConfig
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from rankline.models.training.loop import train
from rankline.models.training.plan import TrainingData
from rankline.models.training.reports import Summary
from rankline.models.workers import Workers
from tests.models.processes import run_workers
from tests.models.synthetic import flat_samples, flat_spec, make_samples, make_spec

UNIT_ROWS = 8192


def sequence_units(rows: int, history: int) -> tuple[FeatureSpec, list[Samples]]:
    spec = make_spec()
    shape: dict[str, Any] = {"candidates": (32, 32), "long": (history - 8,) * 2, "realtime": (8, 8)}
    seeds = range(-(-rows // UNIT_ROWS))
    return spec, [make_samples(spec.layout, UNIT_ROWS // 32, n, ids=10**5, **shape) for n in seeds]


def run(
    spec: FeatureSpec, model: ModelConfig, config: TrainConfig, units: list[Samples], **options: Any
) -> Summary:
    data = TrainingData(units, [unit.candidates for unit in units], lambda unit: unit)
    with tempfile.TemporaryDirectory() as directory:
        return train(spec, model, config, data, Folder(directory), **options)


def steady_speed(summary: Summary) -> float:
    """Candidates a second: the median report of the run's last three quarters."""
    curve = summary.curve[len(summary.curve) // 4 :]
    return statistics.median(report.candidates_per_second for report in curve)


def work(options: argparse.Namespace, directory: Path) -> None:
    if options.model == "dlrm":
        spec = flat_spec(categorical=26, numeric=13)
        seeds = range(-(-options.rows // UNIT_ROWS))
        units = [flat_samples(spec.layout, UNIT_ROWS, seed) for seed in seeds]
    else:
        spec, units = sequence_units(options.rows, history=256)
    data = TrainingData(units, [unit.candidates for unit in units], lambda unit: unit)
    variants: dict[str, tuple[Any, int]] = {
        "default": ("auto", 2),
        "no overlap": ("auto", 0),
        "fp32": ("fp32", 2),
    }
    for name, (precision, prefetch) in variants.items():
        config = TrainConfig(batch_size=options.batch, prefetch=prefetch, compile=options.compile)
        model, output = ModelConfig(name=options.model), Folder(str(directory / name))
        summary = train(spec, model, config, data, output, precision=precision, device="cpu")
        wait = statistics.median(report.input_wait for report in summary.curve)
        if Workers.current(Workers.device).rank == 0:
            print(f"{name:>10}: {steady_speed(summary):9,.0f} candidates/s, input wait {wait:.0%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--batch", type=int, default=4096, help="over all workers together")
    parser.add_argument("--workers", type=int, default=1, help="each has one thread")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        return any(run_workers(options.workers, work, options, Path(directory), timeout=None))


if __name__ == "__main__":
    sys.exit(main())
