"""One writer for each workspace. A second waits its turn, and a dead writer's lock frees itself."""

import _thread
import fcntl
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError as StorageError

from ..models.storage import Folder
from .terminal import errors

LEASE_SECONDS = 30.0
_RELEASED = b"released"
_held: set[Folder] = set()


@contextmanager
def exclusive(workspace: Folder) -> Iterator[None]:
    """Holds the workspace's lock. The process that holds it may take it again."""
    if workspace in _held:
        yield
        return
    with _file_lock(workspace.local) if workspace.local else lease(workspace / "lock"):
        _held.add(workspace)
        try:
            yield
        finally:
            _held.remove(workspace)


def _announce(place: object) -> None:
    errors.print(f"Another run holds {place}; waiting for it to end. Ctrl-C gives up.")


@contextmanager
def _file_lock(workspace: Path) -> Iterator[None]:
    workspace.mkdir(parents=True, exist_ok=True)
    with (workspace / "lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _announce(workspace)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def lease(folder: Folder, seconds: float = LEASE_SECONDS) -> Iterator[None]:
    """A lock made of numbered files: whoever creates the next number holds it.

    The holder keeps rewriting its file. A waiter takes over once that file has stood still for
    `seconds` on the waiter's own clock, so the machines' clocks need not agree.
    """
    name = _acquire(folder, seconds)
    ended = threading.Event()

    def renew() -> None:
        renewed = time.monotonic()
        while not ended.wait(seconds / 6):
            with suppress(OSError, StorageError):
                if folder.files()[-1] == name:
                    folder.write(name, secrets.token_bytes(8))
                    renewed = time.monotonic()
            if time.monotonic() - renewed > seconds * 2 / 3:
                errors.print(f"Could not renew the lock in {folder}; stopping. Run again.")
                _thread.interrupt_main()
                return

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        folder.write(name, _RELEASED)


def _acquire(folder: Folder, seconds: float) -> str:
    seen: tuple[str, bytes] | None = None
    since = time.monotonic()
    while True:
        names = folder.files()
        state = (names[-1], folder.read(names[-1])) if names else ("0", _RELEASED)
        if state != seen:
            if seen is None and state[1] != _RELEASED:
                _announce(folder)
            seen, since = state, time.monotonic()
        if state[1] == _RELEASED or time.monotonic() - since > seconds:
            name = f"{int(state[0]) + 1:012}"
            if folder.create(name, secrets.token_bytes(8)):
                # Recent numbers stay taken, so that a slow waiter cannot win an old one.
                for old in names[:-100]:
                    folder.delete(old)
                return name
        time.sleep(seconds / 30)
