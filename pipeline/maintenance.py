"""Keeps a workspace's tables small: drops expired days and deletes files that nothing needs.

Compaction is no part of this, because ingest merges a day's files whenever it writes to the day.
"""

import datetime as dt
import time
from collections import defaultdict
from collections.abc import Sequence

from ..features.section import DAY_MS
from ..features.times import NO_DAY
from ..models.records import Data
from ..models.storage import Folder
from .delta import Table
from .ingest.commit import commit_ledgers
from .ingest.ledger import Head, Ledger, clean_table
from .ingest.rejects import plan_tidying, tidy
from .ingest.schema import LOGS, VERSIONED
from .ingest.target import Target
from .samples.table import Manifest


def first_kept_day(last_day: dt.date, retention_ms: int) -> dt.date:
    """Whole months expire at once: each cut rebuilds the samples whose history reached past it."""
    days = min(-(-retention_ms // DAY_MS), (last_day - NO_DAY).days)
    return (last_day - dt.timedelta(days=days)).replace(day=1)


def expire(workspace: Folder, first_day: dt.date) -> int:
    """Drops the logs' days before `first_day` from the current tables, and returns their rows."""
    head = Head.of(workspace)
    names = [name for name in (*LOGS, *VERSIONED) if name in head.versions]
    before = {name: Ledger.of(workspace, name, head.versions[name]) for name in names}
    after = {
        name: _from_day(workspace, ledger, first_day) if name in LOGS else ledger
        for name, ledger in before.items()
    }
    commit_ledgers(workspace, head, after, head.horizon)
    return sum(before[name].account().kept - after[name].account().kept for name in names)


def vacuum(workspace: Folder, spec: str, models: Sequence[Data], grace_ms: int) -> int:
    """Deletes what neither the current tables nor a model needs, and returns its bytes.

    `spec` is the fingerprint of the project's feature settings, whose samples stay.
    """
    head = Head.of(workspace)
    clean: dict[str, set[int]] = defaultdict(set)
    for versions in (head.versions, head.retired, *(model.tables for model in models)):
        for name, version in versions.items():
            clean[name].add(version)
    freed = sum(clean_table(workspace, name).vacuum(kept, grace_ms) for name, kept in clean.items())

    samples = workspace / "samples"
    for name in samples.children():
        table, kept = Table(samples / name), {each.samples for each in models if each.spec == name}
        if name == spec or kept or table.changed_at() > time.time() * 1000 - grace_ms:
            freed += table.vacuum(kept, grace_ms)
            continue
        # Emptied by a commit, not deleted, so that a kill cannot leave half a log.
        if table.files():
            table.clear(Manifest().model_dump_json().encode())
        freed += table.vacuum(())
        (workspace / "summaries" / name).clear()
    return freed


def _from_day(workspace: Folder, ledger: Ledger, first_day: dt.date) -> Ledger:
    if not ledger.reading.timed or all(min(each.days) >= first_day for each in ledger.kept):
        return ledger
    contents, emptied = {}, list[int]()
    for key, content in ledger.contents.items():
        left = content.without({day: rows for day, rows in content.days.items() if day < first_day})
        if content.days and not left.days:
            # The file stays in the ledger, so that it is not read again, but its rejects go.
            emptied += content.numbers
            left = left.model_copy(update={"read": 0, "faults": {}})
        contents[key] = left
    rejects, stale = plan_tidying(ledger.rejects, emptied)
    for files in stale:
        rejects += tidy(Target(workspace, ledger.reading), emptied, files)
    kept = tuple(each for each in ledger.kept if min(each.days) >= first_day)
    return ledger.model_copy(
        update={
            "contents": contents,
            "kept": kept,
            "set_aside": tuple(each for each in ledger.set_aside if min(each.days) >= first_day),
            "rejects": tuple(rejects),
            "repeats": sum(each.repeats for each in kept),
        }
    )
