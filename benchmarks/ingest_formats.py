"""How fast ingest reads each format, through Ray Data.

    python -m benchmarks.ingest_formats [--impressions 5000000] [--days 8]

Times are on a Ray that is already warm. Every format must give the same tables.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa

from rankline.features.simulator import simulate
from rankline.pipeline.ingest.job import Ingested, ingest
from rankline.workflows.cluster import prepare_environment, ray_session
from rankline.workflows.project import load_project

FORMS = ("parquet", "csv", "csv.gz", "csv.zst", "jsonl", "jsonl.zst")


def measure(form: str, impressions: int, days: int) -> tuple[Ingested, float, int]:
    """The result, the seconds, and the bytes of the logs."""
    file_format, _, compression = form.partition(".")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        made = simulate(directory, impressions=impressions, days=days, file_format=file_format)
        for path in list(directory.glob("logs/*/*")) if compression else ():
            with path.open("rb") as plain, pa.output_stream(f"{path}.{compression}") as packed:
                shutil.copyfileobj(plain, packed)
            path.unlink()
        project = load_project(made.project_file)
        started = time.perf_counter()
        result = ingest(project.folder, project.sources, project.spec())
        seconds = time.perf_counter() - started
        return result, seconds, sum(path.stat().st_size for path in directory.glob("logs/*/*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=5_000_000)
    parser.add_argument("--days", type=int, default=8)
    arguments = parser.parse_args()
    prepare_environment()
    with ray_session():
        measure("parquet", 5000, arguments.days)
        digests = []
        for form in FORMS:
            result, seconds, size = measure(form, arguments.impressions, arguments.days)
            digests.append([result.tables.days(name) for name in ("impressions", "events")])
            if digests[-1] != digests[0]:
                raise SystemExit(f"{form} gave other tables than {FORMS[0]}")
            rate = result.rows_read / seconds
            print(f"{form:<10} {size / 1e6:8.1f} MB {seconds:6.1f} s {rate:12,.0f} rows a second")


if __name__ == "__main__":
    main()
