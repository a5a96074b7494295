"""What commands print with. Markup is off, so that users' text stays text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from rich.console import Console

from ..features.progress import Progress

if TYPE_CHECKING:
    import rich.progress

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
log = logging.getLogger("rankline")


def verbose() -> bool:
    """Whether `--verbose` asked for tracebacks and Ray's own logs."""
    return log.level == logging.DEBUG


@cache
def _bars() -> "rich.progress.Progress":
    from rich import progress

    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<9}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """A bar that goes away when its work ends. Several can show at once."""
    bars = _bars()
    task = bars.add_task(title, total=None, note="")

    def update(done: float, total: float, note: str = "") -> None:
        bars.update(task, completed=done, total=total or None, note=note)

    bars.start()
    try:
        yield update
    finally:
        bars.remove_task(task)
        if not bars.tasks and not bars.disable:
            bars.stop()
