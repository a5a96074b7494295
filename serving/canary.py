"""Which users a canary serves, and when it has done badly enough to be withdrawn."""

import random
from collections import deque

import numpy as np

from ..features.ids import MISSING, hash_id
from ..features.section import milliseconds
from .config import CanaryLimits

_NOTICEABLE_SECONDS = 0.05
_JUDGED_EVERY = 10


def in_canary(user_hash: int, canary: str, share: float) -> bool:
    """A user stays on one side, and a larger share keeps those who were in.

    Each canary draws its own users, so that the same people do not get every untried model.
    """
    if user_hash == MISSING:
        return random.random() < share
    return (user_hash ^ hash_id(canary)) * 0x9E3779B97F4A7C15 % 2**64 < share * 2**64


class CanaryWatch:
    """One replica's record of a canary's latest requests, beside the champion's."""

    def __init__(self, limits: CanaryLimits) -> None:
        self._limits = limits
        self._failed: deque[bool] = deque(maxlen=limits.requests)
        self._seconds: deque[float] = deque(maxlen=limits.requests)
        self._champion_seconds: deque[float] = deque(maxlen=limits.requests)
        self._seen = 0
        self.breach: str | None = None

    def saw_champion(self, seconds: float) -> None:
        self._champion_seconds.append(seconds)

    def saw_failure(self) -> None:
        self._failed.append(True)
        # Against the whole window, so that one early failure is not a rate of 100%.
        if (failures := sum(self._failed)) > self._limits.max_error_share * self._limits.requests:
            self.breach = f"it failed {failures} of its last {len(self._failed)} requests"

    def saw_answer(self, seconds: float) -> None:
        self._failed.append(False)
        self._seconds.append(seconds)
        self._seen += 1
        if self._seen >= self._limits.requests and self._seen % _JUDGED_EVERY == 0:
            self.breach = self.breach or self._too_slow()

    def _too_slow(self) -> str | None:
        limits, slow = self._limits, float(np.quantile(self._seconds, 0.95))
        measured = f"its 95th percentile of {slow * 1000:.0f} ms is above"
        if limits.max_latency and slow * 1000 > milliseconds(limits.max_latency):
            return f"{measured} {limits.max_latency}"
        if slow > _NOTICEABLE_SECONDS and len(self._champion_seconds) >= _JUDGED_EVERY:
            usual = float(np.quantile(self._champion_seconds, 0.95))
            if slow > limits.max_slowdown * usual:
                return f"{measured} {limits.max_slowdown:g} times the champion's"
        return None
