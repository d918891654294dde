"""How memory is got from the system. Page faults, and not arithmetic, would otherwise dominate a large launch."""

from __future__ import annotations

import ctypes
import functools
import mmap
from typing import Any

import numpy as np

from .dtypes import Array

SPARSE_FROM = 1 << 28  # bytes; anything this large is assumed to be touched only here and there
_PIECE = 1 << 20
_MAP_NORESERVE = 0x4000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LIBC = ctypes.CDLL(None)


def zeros(count: int, dtype: Any) -> Array:
    """Zeros that take memory only where they are touched, however many there are."""
    size = count * np.dtype(dtype).itemsize
    if size < SPARSE_FROM:
        return np.zeros(count, dtype)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype)


def copy_sparsely(source: Array, blank: Array) -> None:
    """Copies into zeros, and leaves untouched each piece that would stay zero."""
    for start in range(0, len(source), _PIECE):
        if (piece := source[start : start + _PIECE]).any():
            blank[start : start + _PIECE] = piece


def expect_to_fill(address: int, size: int) -> None:
    """Asks for huge pages under a fresh tensor that is too small to be sparse."""
    start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
    if 1 << 22 <= size < SPARSE_FROM:
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(address + size - start), mmap.MADV_HUGEPAGE)


@functools.cache
def keep_freed_memory() -> None:
    """Each batch frees megabytes of tiles. By default glibc hands them back, and the next batch faults them in."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 25)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 27)
