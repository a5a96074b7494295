"""Compares a source's files with its ledger: what to read, what to drop and what has vanished."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..tasks import TaskRunner, run_here
from .formats import Survey, survey
from .ledger import Content, Ledger, Seen
from .listing import Listing, SourceFile, exists
from .staging import NumberedPiece
from .target import Target

# Hashing this much is quicker than asking a cluster to.
_SURVEY_HERE_BYTES = 16 << 20


@dataclass(frozen=True)
class Changes:
    seen: dict[str, Seen]
    contents: dict[str, Content]
    """All that the table will stand for. Those about to be read have no counts yet."""
    pieces: list[NumberedPiece]
    """What is to be read."""
    arrived: list[str]
    """The contents that are read for the first time."""
    vanished: list[str]
    """The contents whose files are gone, and whose rows stay."""
    dropped: list[Content]
    """The contents whose rows go, for good or to be read again."""


def find_changes(
    target: Target,
    ledger: Ledger,
    path: str,
    listing: Listing,
    posted: Sequence[SourceFile],
    run: TaskRunner,
) -> Changes:
    reading, again = target.reading, target.reading != ledger.reading
    from_server = {file.path for file in posted}
    files = {file.path: file for file in [*listing.files, *posted]}

    def is_known(file: SourceFile) -> bool:
        unchanged = file.path in ledger.seen and ledger.seen[file.path].stamp == file.stamp
        return unchanged and (file.path in from_server or not again)

    seen = {name: ledger.seen[name] for name, file in files.items() if is_known(file)}
    unknown = [file for name, file in files.items() if name not in seen]
    small = sum(file.size + 50_000 for file in unknown) < _SURVEY_HERE_BYTES
    results = (run_here if small else run)(partial(_survey, target, from_server), unknown)
    surveys: dict[str, Survey] = {}
    for file, result in zip(unknown, results, strict=True):
        key = result.digest
        if reading.versioned and not reading.timed:
            # A snapshot under a new name is news even if an older one said the same.
            key += f"-{file.path.rpartition('/')[2]}"
        seen[file.path] = Seen(stamp=file.stamp, content=key)
        surveys.setdefault(key, result)

    present = {entry.content for entry in seen.values()}
    # A table with time cannot hold rows without, nor the reverse.
    keeps = not listing.complete and (reading.versioned or reading.timed == ledger.reading.timed)
    for name, entry in ledger.seen.items():
        gone = name not in files and entry.content not in present
        if gone and keeps and not (path != ledger.path and exists(name)):
            seen[name] = entry

    names: dict[str, list[str]] = {}
    for name in sorted(seen):
        names.setdefault(seen[name].content, []).append(name)
    generation = 1 + max((each.generation for each in ledger.contents.values()), default=0)
    contents, pieces, arrived = {}, list[NumberedPiece](), list[str]()
    for key, paths in names.items():
        earlier = ledger.contents.get(key)
        name = earlier.path if earlier and earlier.path in paths else paths[0]
        if earlier and (key not in surveys or earlier.posted or not again):
            contents[key] = earlier.model_copy(update={"path": name})
            continue
        first = ledger.pieces + len(pieces)
        for number, piece in enumerate(surveys[key].pieces, first):
            pieces.append(NumberedPiece(piece, number, name in from_server))
        contents[key] = Content(
            path=name,
            pieces=(first, ledger.pieces + len(pieces)),
            generation=earlier.generation if earlier else generation,
            posted=name in from_server,
        )
        arrived += [] if earlier else [key]
    dropped = [
        content
        for key, content in ledger.contents.items()
        if key not in contents or contents[key].pieces != content.pieces
    ]
    vanished = [key for key in contents if key not in present]
    return Changes(seen, contents, pieces, arrived, vanished, dropped)


def _survey(target: Target, from_server: set[str], file: SourceFile) -> Survey:
    reading = target.reading.for_posted() if file.path in from_server else target.reading
    return survey(reading, target.task_bytes, file)
