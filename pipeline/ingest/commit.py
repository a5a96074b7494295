"""Moves the clean tables to new ledgers together."""

import datetime as dt
from collections.abc import Mapping

from ...models.storage import Folder
from ..delta import state_name
from .ledger import Head, Ledger, clean_table
from .schema import LOGS, REJECTS, VERSIONED
from .target import repeats_name


def commit_ledgers(
    workspace: Folder, head: Head, ledgers: Mapping[str, Ledger], horizon: dt.date | None
) -> Head:
    """Commits each table that differs from its ledger, then writes the head.

    A commit states all of a table's files, so it also undoes those of a run that was killed before
    its head was written. Tables without a ledger are retired.
    """
    earlier = {**head.retired, **head.versions}
    versions, changed = {}, ledgers.keys() != head.versions.keys() & {*LOGS, *VERSIONED}
    for name, ledger in ledgers.items():
        table, reading = clean_table(workspace, name), ledger.reading
        before = Ledger.of(workspace, name, earlier[name]) if name in earlier else None
        partition_by = [] if reading.versioned else ["day"]
        repeats = clean_table(workspace, repeats_name(name))
        has_repeats = bool(reading.unique) or repeats_name(name) in earlier
        current = table.version() == earlier.get(name) and (
            not has_repeats or repeats.version() == earlier.get(repeats_name(name))
        )
        if before and current and _rows(before) == _rows(ledger):
            versions[name] = earlier[name]
            if has_repeats:
                versions[repeats_name(name)] = earlier[repeats_name(name)]
            if before != ledger:
                # Files were touched or renamed. The version holds the same rows.
                table.folder.write(state_name(earlier[name]), ledger.encode())
            continue
        changed = True
        files = [stored.file for stored in ledger.kept]
        versions[name] = table.commit(files, reading.stored, partition_by, state=ledger.encode())
        if has_repeats:
            files = [stored.file for stored in ledger.set_aside]
            versions[repeats_name(name)] = repeats.commit(files, reading.stored, partition_by)

    retired = {name: version for name, version in earlier.items() if name not in versions}
    rejects, version = clean_table(workspace, "rejects"), retired.pop("rejects", None)
    if changed or version is None or rejects.version() != version:
        sources = [name for name in retired if name in (*LOGS, *VERSIONED)]
        every = [
            *ledgers.values(),
            *(Ledger.of(workspace, each, retired[each]) for each in sources),
        ]
        files = [file for ledger in every for file in ledger.rejects]
        files += [each.rejects for ledger in every for each in ledger.set_aside if each.rejects]
        version = rejects.commit(files, REJECTS, ["source"])
    moved = Head(versions={**versions, "rejects": version}, retired=retired, horizon=horizon)
    if moved != head:
        moved.save(workspace)
    return moved


def _rows(ledger: Ledger) -> object:
    """What a ledger says apart from the names and stamps of source files."""
    counts = {key: each.read for key, each in ledger.contents.items() if each.read}
    return ledger.reading, ledger.kept, ledger.set_aside, ledger.rejects, counts
