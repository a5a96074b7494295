"""What the readers of all formats share: opening a file, finding columns, and a batch of rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from ...features.arrays import Ints
from ...features.errors import RanklineError, UsageError
from ...features.hints import closest
from .listing import SourceFile, locate
from .schema import Reading

Format = Literal["delimited", "json", "parquet"]

BLOCK_BYTES = 8 << 20
"""How much of a file is parsed at once, and so the longest row."""

_COMPRESSION = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2"}


@dataclass(frozen=True)
class Piece:
    """A part of a file that one task reads."""

    file: SourceFile
    format: Format
    span: tuple[int, int] | None = None
    """Its row groups or bytes: the first, and the one after the last. None for the whole file."""
    unended: bytes = b""
    """The file's last line, if no line break follows it. If it is broken, the file was cut."""
    odd_quotes: bool = False


@dataclass(frozen=True)
class Raw:
    """Some rows, with their values as the file types them."""

    rows: int
    columns: dict[str, pa.Array]
    """By the project's name for them. Those that the file lacks are left out."""
    text: Callable[[Ints], pa.Array]
    """The given rows as they were written."""
    broken: Sequence[str] = field(default_factory=list)
    """Further rows, which could not be split into values."""
    fault: str = ""
    """What is wrong with those."""


def compression(path: str) -> str | None:
    return _COMPRESSION.get(path.rpartition(".")[2].lower())


def open_text(piece: Piece, encoding: str) -> pa.NativeFile:
    """The piece's bytes, decompressed and in UTF-8."""
    filesystem, path = locate(piece.file.path)
    if piece.span is not None:
        first, stop = piece.span
        return filesystem.open_input_file(path).get_stream(first, stop - first)
    stream = filesystem.open_input_stream(path, compression=compression(path))
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


@contextmanager
def naming_faults(file: SourceFile, reading: Reading) -> Iterator[None]:
    """Turns the libraries' errors into ones that name the file and the way out."""
    try:
        yield
    except UnicodeError:
        raise wrong_encoding(file, reading) from None
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, pa.ArrowInvalid) and "utf8" in str(error).lower():
            raise wrong_encoding(file, reading) from None
        raise unreadable(file, str(error).splitlines()[0].rstrip(".")) from None


def unreadable(file: SourceFile, cause: str) -> RanklineError:
    return RanklineError(
        f"{file.path} is truncated or unreadable: {cause}.\n"
        "Nothing was stored. Replace the file or move it away, and run again."
    )


def wrong_encoding(file: SourceFile, reading: Reading) -> RanklineError:
    return RanklineError(
        f"{file.path} is not {reading.form.encoding} text.\n"
        f"Set {reading.key}.encoding, for example cp1252 or utf-16. If the file is not CSV, TSV, "
        "JSON Lines or Parquet, move it away or leave it out with a glob."
    )


def plain_name(name: str) -> str:
    """A column's name without the differences that do not count: case, spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def find_columns(file: SourceFile, wanted: Iterable[str], present: Sequence[str]) -> dict[str, int]:
    """The position of each wanted column that is present. An exact spelling comes first."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        exact.setdefault(name, []).append(position)
        loose.setdefault(plain_name(name), []).append(position)
    found = {}
    for name in wanted:
        positions = exact.get(name) or loose.get(plain_name(name), [])
        if len(positions) > 1:
            raise UsageError(f'{file.path} has {len(positions)} columns "{name}". Rename one.')
        if positions:
            found[name] = positions[0]
    return found


def missing_column(path: str, name: str, present: Sequence[str], setting: str) -> UsageError:
    meant = closest(name, present, plain_name)
    hint = f' Did you mean "{meant}"?' if meant else ""
    shown = ", ".join(each[:40] for each in present[:30]) + (", ..." if len(present) > 30 else "")
    return UsageError(
        f'{path} has no column "{name}".{hint}\nIts columns: {shown}\nCorrect {setting}.'
    )


def require_columns(
    file: SourceFile, reading: Reading, present: Sequence[str], hint: str = ""
) -> None:
    """Refuses a file that lacks a column without which every row would be rejected."""
    present = [*present, *file.partition]
    found = find_columns(file, reading.source_names, present)
    needed = [column for column in reading.columns if column.required] or (
        [] if found else reading.columns
    )
    for column in needed:
        if column.source not in found:
            setting = f"{reading.key}.{column.role}" if column.role else "the project file"
            raise missing_column(
                file.path, column.source, present, setting + ("" if found else hint)
            )
