"""Gives freed memory back between the stages of a large trace."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps the holes between numpy's arrays, which neither polars nor a larger array can use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
