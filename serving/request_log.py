"""A sample of the requests, with their features and scores, as JSON Lines in the workspace."""

import datetime as dt
import gzip
import secrets
from collections import deque
from collections.abc import Iterator
from typing import Any

import orjson

from ..features.errors import RanklineError
from ..features.times import day_of
from ..models.storage import Folder
from .explain import explain
from .facts import Query
from .ranker import Ranker, Scored
from .store.online import now

_FORMAT = 1
_HELD_BYTES = 64 * 2**20
"""Lines past this much between two flushes are dropped."""


class RequestLog:
    """One thread adds, and another flushes."""

    def __init__(self, workspace: Folder) -> None:
        self._folder = workspace / "requests"
        self._lines: deque[tuple[dt.date, bytes]] = deque()
        self._added = self._written = 0

    def add(self, ranker: Ranker, scored: Scored, shadow: bool = False) -> None:
        if self._added - self._written > _HELD_BYTES:
            return
        query, why = scored.built.query, explain(ranker.facts, scored.built)
        context = {name: query.column(name) for name in ranker.facts.context_columns}
        line = {
            "format": _FORMAT,
            "version": ranker.version,
            "shadow": shadow,
            "user": query.user,
            "time": query.time,
            "items": query.items,
            # As text, because JSON readers cannot be trusted with large whole numbers.
            "context": {name: list(map(_exact, values)) for name, values in context.items()},
            "user_features": why.user,
            "item_features": why.items,
            "scores": dict(zip(ranker.tasks, scored.predictions.T.tolist(), strict=True)),
        }
        content = orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        self._lines.append((day_of(query.time, ranker.model.spec.timezone), content))
        self._added += len(content)

    def flush(self) -> None:
        days: dict[dt.date, list[bytes]] = {}
        for _ in range(len(self._lines)):
            day, content = self._lines.popleft()
            days.setdefault(day, []).append(content)
            self._written += len(content)
        for day, lines in days.items():
            name = f"day={day}/{now()}-{secrets.token_hex(4)}.jsonl.gz"
            self._folder.write(name, gzip.compress(b"".join(lines), 1))

    def days(self) -> list[dt.date]:
        folders = {name.partition("/")[0] for name in self._folder.files()}
        return sorted(dt.date.fromisoformat(name.removeprefix("day=")) for name in folders)

    def read(self, day: dt.date) -> Iterator[dict[str, Any]]:
        folder = self._folder / f"day={day}"
        for name in folder.files():
            for line in map(orjson.loads, gzip.decompress(folder.read(name)).splitlines()):
                if line["format"] != _FORMAT:
                    raise RanklineError(
                        f"{folder / name} has format {line['format']}, and this Rankline reads "
                        f"format {_FORMAT}. Move it away."
                    )
                yield line


def logged_query(line: dict[str, Any]) -> Query:
    size = len(line["items"])
    columns = {name: values * (size // len(values)) for name, values in line["context"].items()}
    own = [{name: values[place] for name, values in columns.items()} for place in range(size)]
    return Query(line["user"], line["time"], line["items"], {}, own)


def _exact(value: object) -> object:
    if isinstance(value, list):
        return list(map(_exact, value))
    return str(value) if type(value) is int and abs(value) > 2**53 else value
