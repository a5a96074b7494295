"""How actions and versions of users and items are laid out as bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson

from ...features.arrays import Ints
from ...features.ids import combine
from ...features.sorting import distinct

# An action is a row of int64. A published one ends after ARRIVAL; a posted one also has its user
# and the generation that was current when it came.
TIME, ACTION, ITEM, ARRIVAL, USER, GENERATION = range(6)
PUBLISHED_WIDTH, POSTED_WIDTH = ARRIVAL + 1, GENERATION + 1

Row = dict[str, Any]
"""A version's values, each under `kind:column`, such as `number:price`."""


def posted_actions(content: bytes) -> Ints:
    return np.frombuffer(content, np.int64).reshape(-1, POSTED_WIDTH)


def action_prints(actions: Ints) -> Ints:
    """Equal for a logged action and a posted one that say the same."""
    what = combine(actions[:, ACTION], actions[:, ITEM])
    return combine(combine(actions[:, USER], what), actions[:, TIME])


class Update(NamedTuple):
    """One posted version of a user or an item, whole."""

    key: int
    time: int
    row: Row

    def encode(self) -> bytes:
        return orjson.dumps(tuple(self), option=orjson.OPT_APPEND_NEWLINE)


def updates(content: bytes) -> list[Update]:
    return [Update(*orjson.loads(line)) for line in content.splitlines()]


def keys_and_times(found: Sequence[Update]) -> tuple[Ints, Ints]:
    keys, times = np.array([each[:2] for each in found], np.int64).reshape(-1, 2).T
    return keys, times


def update_prints(found: list[Update]) -> Ints:
    return combine(*keys_and_times(found))


@dataclass(frozen=True)
class UserRecord:
    """What is published about one user."""

    actions: Ints
    version_times: Ints
    versions: bytes
    """One JSON `Row` on each line, in the order of their times."""

    @staticmethod
    def decode(content: bytes) -> "UserRecord":
        content = content or bytes(16)
        actions, versions = np.frombuffer(content, np.int64, 2).tolist()
        numbers = np.frombuffer(content, np.int64, 2 + actions * PUBLISHED_WIDTH + versions)
        split = len(numbers) - versions
        return UserRecord(
            numbers[2:split].reshape(-1, PUBLISHED_WIDTH),
            numbers[split:],
            content[numbers.nbytes :],
        )


def key_bounds(ordered: Ints, keys: Ints) -> tuple[Ints, Ints]:
    """Where each key's run starts and stops."""
    return ordered.searchsorted(keys, "left"), ordered.searchsorted(keys, "right")


def user_records(
    actions: Ints, version_users: Ints, version_times: Ints, versions: list[bytes]
) -> Iterator[tuple[int, bytes]]:
    """Each user with the bytes of their `UserRecord`. Both inputs are sorted by user."""
    acting = np.ascontiguousarray(actions[:, USER])
    users = distinct(np.concatenate([acting, version_users]))
    rows = np.ascontiguousarray(actions[:, :PUBLISHED_WIDTH])
    bounds = np.column_stack([*key_bounds(acting, users), *key_bounds(version_users, users)])
    sizes = np.ascontiguousarray(bounds[:, 1::2] - bounds[:, ::2])
    for user, size, (start, stop, first, last) in zip(
        users.tolist(), sizes, bounds.tolist(), strict=True
    ):
        numbers = size.tobytes() + rows[start:stop].tobytes() + version_times[first:last].tobytes()
        yield user, numbers + b"\n".join(versions[first:last])
