"""Finds the files of a source: a file, a folder, a glob or a Delta table, on disk or S3."""

import fnmatch
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from ...features.errors import RanklineError, UsageError
from ...models.storage import Folder

# Hidden and unfinished files, markers such as _SUCCESS, and notes that lie beside data.
_NOT_DATA = re.compile(
    r"[._].*|~\$.*|.*\.(tmp|part|partial|inprogress|crc|md|yaml|yml)|(readme|licen[cs]e)(\.\w+)?",
    re.IGNORECASE,
)
_LOG = "_delta_log"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class SourceFile:
    path: str
    size: int
    stamp: str
    """Changes whenever the file may have."""
    partition: dict[str, str | None] = field(default_factory=dict)
    """Columns that its folders give, as in `day=2026-03-14`."""


@dataclass(frozen=True)
class Listing:
    files: list[SourceFile]
    """Sorted by path."""
    complete: bool = False
    """A Delta table says which files it holds, so one that it no longer lists was deleted."""


def locate(path: str) -> tuple[FileSystem, str]:
    """The file system of a path, and the path in it."""
    if path.startswith("s3://"):
        inside = path.removeprefix("s3://")
        return _bucket(inside.partition("/")[0]), inside
    if "://" in path:
        raise UsageError(f"{path}: a source is a local path or starts with s3://.")
    return LocalFileSystem(), path


def exists(path: str) -> bool:
    filesystem, inside = locate(path)
    return bool(filesystem.get_file_info(inside).type != FileType.NotFound)


def list_files(path: str, ignored: Folder | None = None) -> Listing:
    """What `path` names now, leaving out whatever lies in `ignored`."""
    try:
        filesystem, inside = locate(path.rstrip("/"))
        if filesystem.get_file_info(f"{inside}/{_LOG}").type == FileType.Directory:
            return Listing(_delta_files(path.rstrip("/")), complete=True)
        prefix = "s3://" if path.startswith("s3://") else ""
        found = {prefix + info.path: info for info in _expand(filesystem, inside)}
        names = [name for name in sorted(found) if not (ignored and _lies_in(name, ignored))]
        if logged := next((name for name in names if f"/{_LOG}/" in name), None):
            raise UsageError(
                f"{logged.partition(f'/{_LOG}/')[0]} is a Delta table, whose folder also holds "
                "deleted rows. Name the table itself as the source's path."
            )
        return Listing([_source_file(name, found[name]) for name in names])
    except OSError as error:
        raise RanklineError(f"{path} cannot be listed: {error}") from None


@lru_cache
def _bucket(name: str) -> FileSystem:
    return Folder(f"s3://{name}").arrow()[0]


def _lies_in(path: str, folder: Folder) -> bool:
    return (path if "://" in path else os.path.normpath(path)).startswith(f"{folder}/")


def _expand(filesystem: FileSystem, path: str) -> Iterator[FileInfo]:
    # A name that exists is no pattern, even if it has brackets in it.
    parts = PurePosixPath(path).parts
    for count in range(len(parts), 0, -1):
        info = filesystem.get_file_info(str(PurePosixPath(*parts[:count])))
        if info.type != FileType.NotFound:
            yield from _matches(filesystem, info, parts[count:])
            return


def _matches(
    filesystem: FileSystem, info: FileInfo, pattern: tuple[str, ...]
) -> Iterator[FileInfo]:
    if info.type != FileType.Directory:
        if info.type == FileType.File and not pattern:
            yield info
        return
    if not pattern:
        for entry in filesystem.get_file_info(FileSelector(info.path, recursive=True)):
            *folders, name = PurePosixPath(entry.path).relative_to(info.path).parts
            hidden = any(each[0] in "._" and "=" not in each for each in set(folders) - {_LOG})
            if entry.type == FileType.File and not hidden and not _NOT_DATA.fullmatch(name):
                yield entry
        return
    if pattern[0] == "**" and pattern[1:]:
        yield from _matches(filesystem, info, pattern[1:])
    for entry in filesystem.get_file_info(FileSelector(info.path)):
        name = entry.base_name
        if _NOT_DATA.fullmatch(name) and pattern[0][0] not in "._":
            continue
        if fnmatch.fnmatchcase(name, pattern[0]):
            deeper = pattern[0] == "**" and pattern[1:]
            yield from _matches(filesystem, entry, pattern if deeper else pattern[1:])


def _source_file(path: str, info: FileInfo) -> SourceFile:
    stamp = f"{info.size}-{info.mtime_ns}"
    if "://" not in path:
        # Copying tools keep the time of last change, but cannot set this one.
        stamp += f"-{Path(path).stat().st_ctime_ns}"
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    partition = {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, _, value in pairs
    }
    return SourceFile(path, info.size, stamp, partition)


def _delta_files(path: str) -> list[SourceFile]:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        table = DeltaTable(path)
        settings = table.metadata().configuration
        features = table.protocol().reader_features or []
        deletions = "deletionVectors" in features and len(pa.table(table.deletion_vectors())) > 0
        actions = pa.table(table.get_add_actions(flatten=True))
    except DeltaError as error:
        raise RanklineError(f"{path} is not a readable Delta table: {error}") from None
    if deletions or settings.get("delta.columnMapping.mode", "none") != "none":
        raise UsageError(
            f"{path} uses deletion vectors or column mapping, which Rankline does not read. "
            "Copy it to a table without them."
        )
    partitions = {
        name: actions[f"partition.{name}"].cast(pa.string()).to_pylist()
        for name in table.metadata().partition_columns
    }
    files = []
    for row, action in enumerate(actions.select(["path", "size_bytes"]).to_pylist()):
        name, size = unquote(action["path"]).removeprefix("file://"), action["size_bytes"]
        whole = name if "://" in name or name.startswith("/") else f"{path}/{name}"
        partition = {column: values[row] for column, values in partitions.items()}
        files.append(SourceFile(whole, size, str(size), partition))
    return sorted(files, key=lambda file: file.path)
