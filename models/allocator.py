"""When glibc's allocator gives freed memory back to the system. Elsewhere this does nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """For the whole process. Otherwise every step faults in again what the last one freed."""
    if _GLIBC:
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    """Gives back the free pages between live blocks too. It takes milliseconds."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
