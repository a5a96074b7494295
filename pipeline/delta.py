"""A Delta table whose Parquet files are written by workers and committed by the driver.

One writer at a time: callers hold the workspace's lock.
"""

import json
import time
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..features.errors import RanklineError
from ..models.storage import Folder

if TYPE_CHECKING:
    from deltalake import DeltaTable

_PROPERTIES = {
    # Models name the versions they were trained on, however old.
    "delta.enableExpiredLogCleanup": "false",
}


@dataclass(frozen=True)
class DataFile:
    path: str
    """Relative to the table."""
    size: int
    rows: int
    partition: Mapping[str, str] = field(default_factory=dict)
    bounds: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The least and greatest value of some int64 columns."""


@dataclass(frozen=True)
class Table:
    """Cheap to send to workers. `write` and `open` need no Delta log."""

    folder: Folder

    def write(
        self,
        row_groups: Iterable[pa.Table],
        schema: pa.Schema,
        partition: Mapping[str, str] | None = None,
        *,
        bounded: Sequence[str] = (),
        **options: Any,
    ) -> DataFile:
        """Writes a new file, which is no part of the table until it is committed.

        `schema` leaves out the partition columns. The `bounded` columns get statistics, for each
        row group and for the file. `options` go to `ParquetWriter`.
        """
        partition = dict(partition or {})
        folders = "".join(f"{name}={value}/" for name, value in partition.items())
        name = f"{folders}{uuid.uuid4().hex}.parquet"
        filesystem, root = self.folder.arrow()
        if self.folder.local:
            filesystem.create_dir(f"{root}/{folders}")
        footers: list[pq.FileMetaData] = []
        options = {"write_statistics": list(bounded), "metadata_collector": footers, **options}
        with filesystem.open_output_stream(f"{root}/{name}") as stream:
            with pq.ParquetWriter(stream, schema, **options) as writer:
                for group in row_groups:
                    if len(group):
                        writer.write_table(group, row_group_size=len(group))
            size = stream.tell()
        bounds = {}
        for column in bounded:
            if groups := group_bounds(footers[0], column):
                bounds[column] = min(low for low, _ in groups), max(high for _, high in groups)
        return DataFile(name, size, footers[0].num_rows, partition, bounds)

    def open(self, path: str, **options: Any) -> pq.ParquetFile:
        """`options` go to `ParquetFile`."""
        filesystem, root = self.folder.arrow()
        try:
            stream = filesystem.open_input_file(f"{root}/{path}")
        except FileNotFoundError:
            raise RanklineError(
                f"{self.folder / path} is gone. Only the current version of a table, and those "
                "that kept models were trained on, outlast a vacuum."
            ) from None
        return pq.ParquetFile(stream, **{"pre_buffer": not self.folder.local, **options})

    def version(self) -> int | None:
        """The latest version, or None if there is no table yet."""
        log = self._log()
        return None if log is None else log.version()

    def files(self, version: int | None = None) -> list[DataFile]:
        """The files of a version, by default the latest, sorted by path."""
        log = self._log(version)
        return [] if log is None else _files(log)

    def state(self, version: int) -> bytes:
        """What was committed as `state` with that version."""
        try:
            return self.folder.read(state_name(version))
        except FileNotFoundError:
            raise RanklineError(f"{self.folder} has no version {version} any more.") from None

    def commit(
        self,
        files: Collection[DataFile],
        schema: pa.Schema,
        partition_by: Sequence[str] = (),
        *,
        state: bytes = b"{}",
    ) -> int:
        """Makes the table hold exactly `files`, whatever it held, and returns the new version.

        `schema` leaves out the partition columns, which are text; it may add to the last one.
        `state` is the caller's own JSON about this version.
        """
        from deltalake import DeltaTable, Schema
        from deltalake.transaction import AddAction, RemoveAction

        fields = [*schema, *(pa.field(name, pa.string()) for name in partition_by)]
        wanted = Schema.from_arrow(pa.schema(fields))
        log = self._log() or DeltaTable.create(
            self.folder.uri, wanted, partition_by=list(partition_by), configuration=_PROPERTIES
        )
        known = {column.name for column in log.schema().fields}
        if added := [column for column in wanted.fields if column.name not in known]:
            log.alter.add_columns(added)
        now = int(time.time() * 1000)
        held = {file.path: file for file in _files(log)}
        actions: list[AddAction | RemoveAction] = [
            AddAction(file.path, file.size, file.partition, now, True, _statistics(file))
            for file in files
            if held.pop(file.path, None) is None
        ]
        actions += [
            RemoveAction(file.path, True, now, file.size, dict(file.partition))
            for file in held.values()
        ]
        version = log.version() + 1
        self.folder.write(state_name(version), state)
        log.create_write_transaction(actions, "append", log.schema(), list(partition_by))
        return version

    def clear(self, state: bytes) -> None:
        """Commits a version that has no files."""
        if log := self._log():
            self.commit([], pa.schema([]), log.metadata().partition_columns, state=state)

    def changed_at(self) -> int:
        """The time of the last commit, or 0 if there is none."""
        log = self._log()
        return 0 if log is None else int(next(iter(log.history(1)))["timestamp"])

    def vacuum(self, keep: Collection[int], grace_ms: int = 0) -> int:
        """Deletes the files that neither the latest version nor those in `keep` hold.

        Versions that were the latest within `grace_ms` are kept too. Returns the bytes freed.
        """
        log = self._log()
        if log is None:
            return 0
        since = time.time() * 1000 - grace_ms
        versions = {log.version(), *keep}
        versions |= {entry["version"] - 1 for entry in log.history() if entry["timestamp"] > since}
        needed = {state_name(version) for version in versions}
        for version in sorted(versions - {-1}):
            log.load_as_version(version)
            needed |= {file.path for file in _files(log)}
        unneeded = [
            name
            for name in self.folder.files()
            if name not in needed and not name.startswith("_delta_log/")
        ]
        filesystem, root = self.folder.arrow()
        entries = filesystem.get_file_info([f"{root}/{name}" for name in unneeded])
        for name in unneeded:
            self.folder.delete(name)
        return sum(entry.size or 0 for entry in entries)

    def _log(self, version: int | None = None) -> "DeltaTable | None":
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        if self.folder.local and not self.folder.local.is_dir():
            return None
        try:
            return DeltaTable(self.folder.uri, version=version)
        except TableNotFoundError:
            return None


def state_name(version: int) -> str:
    """Where a version's `state` lies in the table's folder."""
    return f"_state/{version}.json"


def group_bounds(footer: pq.FileMetaData, column: str) -> list[tuple[int, int]]:
    """The least and greatest value in each row group, for a column written as `bounded`."""
    index = next(i for i in range(footer.num_columns) if footer.schema.column(i).path == column)
    groups = (footer.row_group(i).column(index).statistics for i in range(footer.num_row_groups))
    return [(statistics.min, statistics.max) for statistics in groups]


def _statistics(file: DataFile) -> str:
    return json.dumps(
        {
            "numRecords": file.rows,
            "minValues": {name: low for name, (low, _) in file.bounds.items()},
            "maxValues": {name: high for name, (_, high) in file.bounds.items()},
        }
    )


def _files(log: "DeltaTable") -> list[DataFile]:
    actions = pa.table(log.get_add_actions(flatten=True))
    # A wide table lists statistics for every column, though few have any.
    actions = actions.select(
        [i for i, values in enumerate(actions) if values.null_count < len(values)]
    )
    return sorted(
        (
            DataFile(
                action["path"],
                action["size_bytes"],
                action["num_records"],
                _under("partition.", action),
                {
                    name: (low, action[f"max.{name}"])
                    for name, low in _under("min.", action).items()
                },
            )
            for action in actions.to_pylist()
        ),
        key=lambda file: file.path,
    )


def _under(prefix: str, action: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): value
        for name, value in action.items()
        if name.startswith(prefix) and value is not None
    }
