"""Reuses freed memory within a stage of a large trace, and gives it back between stages."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def reuse_heap() -> None:
    """Have all threads reuse freed arrays' pages, which saves a third of the page faults.

    It holds for the whole process, so only the command asks for it.
    """
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_MMAP_THRESHOLD, 32 << 20)
        set_option(_M_TRIM_THRESHOLD, 256 << 20)
        set_option(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """glibc keeps the holes between numpy's arrays, which neither polars nor a larger array can use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
