"""Row-level results of a job, as Parquet parts that workers write and the driver never holds."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from ..features.errors import UsageError
from ..features.progress import Progress, silent
from ..models.storage import Folder
from .tasks import TaskRunner

Task = TypeVar("Task")

_ABANDONED_SECONDS = 14 * 86_400


@contextmanager
def scratch(workspace: Folder, name: str) -> Iterator[Folder]:
    """A new folder that all nodes see, gone after the block."""
    root, now = workspace / "scratch", int(time.time())
    # Steps run side by side, so only its age tells that a killed run left a folder behind.
    for other in root.children():
        if other < str(now - _ABANDONED_SECONDS):
            (root / other).clear()
    folder = root / f"{now}-{name}-{uuid.uuid4().hex[:8]}"
    try:
        yield folder
    finally:
        folder.clear()


def write_parts(
    make: Callable[[Task], pa.Table],
    tasks: Sequence[Task],
    folder: Folder,
    run: TaskRunner,
    progress: Progress = silent,
) -> int:
    """Replaces what the folder holds with each task's table. Returns the number of rows."""
    folder.clear()
    return sum(run(partial(_write_part, make, folder), list(enumerate(tasks)), progress))


def read_parts(folder: Folder) -> Iterator[pa.Table]:
    """In the order of their tasks."""
    for name in folder.files():
        yield pq.ParquetFile(pa.BufferReader(folder.read(name))).read()


def check_writable(output: Path) -> None:
    """Refuses, before any work, a path that `write_whole` could not write."""
    if output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, such as {output / 'out.parquet'}.")
    if any(parent.is_file() for parent in output.parents):
        raise UsageError(f"{output} lies below a file. Choose a path whose parents are folders.")


def write_whole(tables: Iterable[pa.Table], schema: pa.Schema, output: Path) -> None:
    """Streams the tables into one local file, which appears whole or not at all."""
    output.parent.mkdir(parents=True, exist_ok=True)
    unfinished = output.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with pq.ParquetWriter(unfinished, schema, compression="zstd") as writer:
            for table in tables:
                writer.write_table(table)
        unfinished.replace(output)
    finally:
        unfinished.unlink(missing_ok=True)


def _write_part(make: Callable[[Task], pa.Table], folder: Folder, job: tuple[int, Task]) -> int:
    number, task = job
    table, buffer = make(task), pa.BufferOutputStream()
    pq.write_table(table, buffer, write_statistics=False, use_dictionary=False)
    folder.write(f"{number:08d}.parquet", buffer.getvalue().to_pybytes())
    return len(table)
