import numpy as np
import pytest

from rankline.features.sorting import EARLIEST, LATEST, SortedKeys, order_by


@pytest.mark.parametrize("seed", range(20))
def test_order_is_the_stable_sort_by_group_time_and_tie(seed: int) -> None:
    rng = np.random.default_rng(seed)
    size, groups = int(rng.integers(0, 300)), int(rng.integers(1, 6))
    group, time, tie = (rng.integers(-1, high, size) for high in (groups, 12, 3))
    order, offsets = order_by(group, groups, time, tie)
    expected = [row for row in np.lexsort((tie, time, group)) if group[row] >= 0]
    assert order.tolist() == expected
    assert np.diff(offsets).tolist() == [(group == each).sum() for each in range(groups)]


@pytest.mark.parametrize("seed", range(20))
def test_find_gives_the_last_row_at_or_before_a_time(seed: int) -> None:
    rng = np.random.default_rng(seed)
    pool = np.array([EARLIEST, LATEST, -1, 0, 1, 2, *rng.integers(EARLIEST, LATEST, 10)])
    key, time = rng.choice(pool, 3 * seed), rng.integers(0, 9, 3 * seed)
    order = np.lexsort((time, key))
    key, time = key[order], time[order]
    keys, times = rng.choice(pool, 200), rng.integers(-1, 10, 200)
    expected = [
        max(np.flatnonzero((key == wanted) & (time <= at)), default=-1)
        for wanted, at in zip(keys, times, strict=True)
    ]
    assert SortedKeys(key, time).find(keys, times).tolist() == expected
