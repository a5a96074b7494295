"""How long jobs tell their caller where they are."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, done: float, total: float, note: str = "") -> None: ...


def silent(done: float, total: float, note: str = "") -> None:
    """The `Progress` of a caller that does not care."""
