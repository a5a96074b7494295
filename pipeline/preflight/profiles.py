"""Groups a user's files into tables, and describes each column from a sample of its values."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from ...features.errors import RanklineError, UsageError
from ...features.text import as_numbers, as_text, is_list
from ...features.time_text import parse_times
from ...models.storage import Folder
from ..config import Source
from ..ingest import schema
from ..ingest.delimited import find_header
from ..ingest.formats import column_names, format_of, read_piece
from ..ingest.listing import SourceFile, list_files
from ..ingest.raw import Piece, plain_name
from ..ingest.spellings import DECIMAL_COMMA, time_formats

_ROWS = 131_072
_PROBED = 2000
_YEAR_1990 = 631_152_000_000
_NUMBERING = re.compile(r"[0-9a-f-]{16,}|[0-9]+")


@dataclass(frozen=True)
class Profile:
    """One column."""

    name: str
    values: pa.Array
    """As the file types them."""
    form: Source

    @cached_property
    def words(self) -> list[str]:
        """Of the name: `userId`, `User ID` and `user.id` all give user, id."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name).replace(".", "_")
        return plain_name(spaced).strip("_").split("_")

    @cached_property
    def text(self) -> pa.Array:
        """The values that are not missing; lists are joined by bars."""
        try:
            return as_text(self.values, "|").drop_null()
        except ValueError:
            return pa.array([], pa.string())

    @cached_property
    def distinct(self) -> pa.Array:
        return pc.unique(self.text)

    @cached_property
    def probe(self) -> pa.Array:
        """A few of the distinct values."""
        return self.distinct[:: max(len(self.distinct) // _PROBED, 1)]

    @property
    def uniqueness(self) -> float:
        return len(self.distinct) / max(len(self.text), 1)

    @cached_property
    def has_commas(self) -> bool:
        """Whether it holds numbers such as 12,5."""
        return self.share(DECIMAL_COMMA) > 0.2 and self.share(r"^[-+]?[0-9.]+(,[0-9]+)?$") == 1

    @cached_property
    def numbers(self) -> pa.Array | None:
        """None unless nearly all its values are numbers."""
        if not len(self.text) or as_numbers(self.probe, self.form.decimal)[1].mean() > 0.01:
            return None
        return as_numbers(self.text, self.form.decimal)[0].drop_null()

    @property
    def rate(self) -> float | None:
        """The share of ones, if it holds zeros and ones and nothing else."""
        if self.numbers is None or set(pc.unique(self.numbers)[:3].to_pylist()) != {0, 1}:
            return None
        return float(pc.mean(self.numbers).as_py())

    @cached_property
    def times(self) -> pa.Array | None:
        """None unless nearly all its values are times between 1990 and now."""
        if not len(self.text) or self.name.lower().endswith("id"):
            return None
        times = parse_times(self.probe, "UTC", self.form.time_format)
        moments = times.drop_null().to_numpy()
        plausible = (moments > _YEAR_1990) & (moments < (time.time() + 86_400) * 1000)
        return times.drop_null() if plausible.sum() >= 0.9 * len(times) else None

    @cached_property
    def time_formats(self) -> list[str]:
        """The patterns that would make it a time, if it is not one without."""
        return (
            [] if self.times is not None or self.numbers is not None else time_formats(self.probe)
        )

    @property
    def is_time(self) -> bool:
        return self.times is not None or bool(self.time_formats)

    @property
    def is_list(self) -> bool:
        return is_list(self.values.type) or self.share(r"^\[.*\]$") == 1

    def share(self, pattern: str) -> float:
        """The share of the probed values that match."""
        matches = pc.match_substring_regex(self.probe, pattern)
        return float(pc.mean(matches).as_py() or 0)


@dataclass(frozen=True)
class TableProfile:
    """Files that hold one kind of row."""

    path: str
    """A file, folder or glob that names them."""
    size: int
    form: Source
    """What had to be set for them to be read."""
    columns: dict[str, Profile]

    @property
    def name(self) -> str:
        """The last parts of the path, in which its purpose is usually named."""
        return "/".join(PurePosixPath(self.path).parts[-2 if "*" in self.path else -1 :]).lower()


def profile_tables(
    paths: Sequence[str], form: Source, ignored: Folder
) -> tuple[list[TableProfile], list[str]]:
    """The tables among the paths, and a line for each thing in a folder that is none."""
    groups: dict[str, list[SourceFile]] = {}
    named: dict[frozenset[str], str] = {}
    for path in paths:
        listing = list_files(path, ignored)
        if not listing.files:
            raise UsageError(
                f"There are no files at {path}. Name your logs: files, folders or globs."
            )
        named[frozenset(file.path for file in listing.files)] = path
        for file in listing.files:
            shape = _NUMBERING.sub("#", re.sub(r"=[^/]*", "=", file.path))
            groups.setdefault(path if listing.complete else shape, []).append(file)
    tables: list[tuple[list[SourceFile], Source, dict[str, Profile]]] = []
    faults = []
    for files in groups.values():
        try:
            own, columns = _profile(max(files[-8:], key=lambda file: file.size), form)
        except RanklineError as error:
            faults.append(str(error))
            continue
        for earlier, _, others in tables:
            if others.keys() == columns.keys() and _are_kin(earlier[0].path, files[0].path):
                earlier += files
                break
        else:
            tables.append((files, own, columns))
    tables = [each for each in tables if each[2]]
    if not tables:
        raise UsageError("\n".join(faults) or f"The files at {', '.join(paths)} have no rows.")
    profiles = []
    for files, own, columns in tables:
        names = sorted({file.path for file in files})
        path = named.get(frozenset(names)) or _naming(names, ignored)
        profiles.append(TableProfile(path, sum(file.size for file in files), own, columns))
    return profiles, [fault.splitlines()[0] for fault in faults]


def _profile(file: SourceFile, form: Source) -> tuple[Source, dict[str, Profile]]:
    reading = schema.Reading(table="impressions", timezone="UTC", columns=(), form=form)
    piece = Piece(file, format_of(file, reading))
    names = column_names(piece, reading)
    numeric = sum(re.fullmatch(r"-?[0-9][0-9.:TZ -]*", name) is not None for name in names)
    if piece.format == "delimited" and not form.columns and numeric * 5 > len(names):
        width = len(find_header(piece, reading).names)
        form = form.model_copy(
            update={"columns": tuple(f"c{each}" for each in range(1, width + 1))}
        )
        names = [*(form.columns or ()), *file.partition]
    if not names:
        return form, {}
    wanted = tuple(schema.Column(name=name, source=name, kind="text") for name in names)
    reading = reading.model_copy(update={"columns": wanted, "form": form})
    with contextlib.closing(read_piece(piece, reading)) as batches:
        first = next((raw for raw in batches if raw.rows), None)
    found = first.columns if first else {}
    columns = {name: Profile(name, found[name][:_ROWS], form) for name in names if name in found}
    # Where commas part the columns, a comma inside a number is as likely to part tags.
    semicolons = piece.format == "delimited" and find_header(piece, reading).delimiter == ";"
    if semicolons and not form.decimal and any(each.has_commas for each in columns.values()):
        form = form.model_copy(update={"decimal": ","})
    return form, {name: replace(each, form=form) for name, each in columns.items()}


def _shared_start(paths: Sequence[str]) -> str:
    return os.path.commonprefix(paths)  # noqa: RUF071 (a glob's start is characters, not folders)


def _are_kin(first: str, second: str) -> bool:
    """In one folder, with names that start alike."""
    shared = _shared_start([first, second])
    return (
        "/" not in first[len(shared) :] + second[len(shared) :]
        and len(shared.rpartition("/")[2]) >= 3
    )


def _naming(files: list[str], ignored: Folder) -> str:
    """The file itself, or the widest of a few paths that names exactly these files."""
    shared = _shared_start(files)
    folder, _, start = shared.rpartition("/")
    while "=" in folder.rpartition("/")[2]:
        folder = folder.rpartition("/")[0]
    ending = "".join(PurePosixPath(files[0]).suffixes[-2:])
    stem = _NUMBERING.split(start)[0]
    choices = [folder, *files[: len(files) == 1], f"{folder}/{stem}*{ending}", f"{folder}/{stem}*"]
    choices += [f"{folder}/{stem}[0-9]*", f"{shared}*"]
    for choice in choices:
        with contextlib.suppress(RanklineError):
            if [file.path for file in list_files(choice, ignored).files] == files:
                return choice
    return f"{shared}*"
