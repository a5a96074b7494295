"""Users' cached contexts, within a bound on memory."""

from collections import OrderedDict
from typing import Generic, Protocol, TypeVar

from ..models.allocator import return_freed_memory

# The key, the dictionary's slot and the tensors' own objects, which `nbytes` leaves out.
_ENTRY_BYTES = 4096
# Contexts outlive a request's other tensors and pin the holes that those leave, which glibc then
# cannot reuse for aligned blocks. Left alone, the holes come to several times the cache's size.
_TRIM_AFTER_ENTRIES = 250


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Context = TypeVar("Context", bound=Sized)


class ContextCache(Generic[Context]):
    """Drops the context that was used longest ago. A context checks by itself that it is valid."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.nbytes = 0
        self._evicted = 0
        self._entries: OrderedDict[tuple[str, int], tuple[Context, int]] = OrderedDict()

    def take(self, version: str, user_hash: int) -> Context | None:
        """Removes the context, which scoring replaces with a longer one."""
        context, size = self._entries.pop((version, user_hash), (None, 0))
        self.nbytes -= size
        return context

    def put(self, version: str, user_hash: int, context: Context) -> None:
        self.take(version, user_hash)
        if (size := context.nbytes + _ENTRY_BYTES) <= self.limit_bytes:
            self._entries[version, user_hash] = (context, size)
            self.nbytes += size
        while self.nbytes > self.limit_bytes:
            self.nbytes -= self._entries.popitem(last=False)[1][1]
            self._evicted += 1
            if self._evicted % _TRIM_AFTER_ENTRIES == 0:
                return_freed_memory()
