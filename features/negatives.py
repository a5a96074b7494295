"""Seeded negatives for logs that hold positives only."""

from dataclasses import dataclass

import numpy as np

from .arrays import Ints
from .ids import combine
from .sorting import SortedKeys, distinct

POOL_DAYS = 30
"""An item can be a negative from its first impression until this many days after its last."""

_DRAWS = 24


@dataclass(frozen=True)
class Pool:
    """The items that one day's negatives come from, in the order in which they appeared."""

    item: Ints
    since: Ints


def sample_negatives(
    pool: Pool, count: int, user: Ints, time: Ints, item: Ints
) -> tuple[Ints, Ints]:
    """Draws `count` items for each positive, evenly from those that existed at its time.

    Returns each negative's positive, and its item. No item that the user took at that very time
    is drawn, so a positive has fewer negatives while the pool holds little else. The draws depend
    on the positive and the pool alone, not on how rows are spread over tasks.
    """
    moment = combine(user, time)
    seed = combine(moment, item)
    taken = SortedKeys(distinct(seed))
    existing = np.searchsorted(pool.since, time, side="right").astype(np.uint64)
    positive = np.repeat(np.flatnonzero(existing), count)
    state = combine(seed[positive], np.arange(len(positive)) % count)
    drawn, waiting = np.empty(len(positive), np.int64), np.arange(len(positive))
    for draw in range(_DRAWS):
        if not len(waiting):
            break
        own = positive[waiting]
        drawn[waiting] = pool.item[combine(state[waiting], draw).view(np.uint64) % existing[own]]
        waiting = waiting[taken.find(combine(moment[own], drawn[waiting])) >= 0]
    return np.delete(positive, waiting), np.delete(drawn, waiting)
