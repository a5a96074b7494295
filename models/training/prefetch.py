"""Making the next items in a thread while the caller works on this one."""

import threading
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(
    items: Iterable[Item], depth: int, pause: Callable[[Item], bool] = lambda item: False
) -> Generator[Item, None, None]:
    """Yields `items`, making up to `depth` of them ahead. Errors are raised in the caller.

    After an item for which `pause` is true, nothing is made until the caller has finished with it.
    """
    if depth == 0:
        yield from items
        return
    made: SimpleQueue[tuple[Item] | BaseException | None] = SimpleQueue()
    room, resumed, stopped = threading.Semaphore(depth - 1), threading.Semaphore(0), False

    def make() -> None:
        try:
            for item in items:
                paused = pause(item)
                made.put((item,))
                if paused:
                    resumed.acquire()
                room.acquire()
                if stopped:
                    return
            made.put(None)
        except BaseException as error:
            made.put(error)

    # A daemon, and never joined: after a failure it may be waiting for a worker that has gone.
    threading.Thread(target=make, name="prefetch", daemon=True).start()
    try:
        while (result := made.get()) is not None:
            if isinstance(result, BaseException):
                raise result
            room.release()
            yield result[0]
            if pause(result[0]):
                resumed.release()
    finally:
        stopped = True
        resumed.release()
        room.release()
