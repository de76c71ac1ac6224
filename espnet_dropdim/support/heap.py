"""Keeping glibc's allocator fast for training and decoding on a CPU. Both changes last for the rest of the process."""

import ctypes
import platform
import threading
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
LARGE_HOLE, SMALL_HOLE = 2**22, 2**4  # bytes


def _glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL("libc.so.6")
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_size_t
    libc.sbrk.argtypes, libc.sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    libc.free.argtypes = [ctypes.c_size_t]
    return libc


def keep_freed_memory() -> None:
    """By default glibc maps each large tensor afresh, and the page faults can take as long as the arithmetic."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _take_holes(libc: ctypes.CDLL, size: int, heap_end: int) -> list[int]:
    """Allocates blocks of this size for as long as they fit inside the heap, and gives their addresses."""
    blocks = []
    while 0 < (block := libc.malloc(size)) < heap_end - size:
        blocks.append(block)
    libc.free(block)
    return blocks


@cache
def retire_holes() -> None:
    """Never use the heap's present holes again, except the large ones. It acts once in a process.

    In a first epoch, oneDNN's cached kernels settle between the tensors and leave thousands of holes. glibc
    then walks their lists for each tensor, which takes a tenth of a small model's step.
    """
    libc = _glibc()
    if libc is None or threading.current_thread() is not threading.main_thread():  # others have heaps of their own
        return
    libc.malloc_trim(0)  # gives their pages back to the system
    heap_end = libc.sbrk(0)
    still_useful = _take_holes(libc, LARGE_HOLE, heap_end)
    size = LARGE_HOLE // 2
    while size >= SMALL_HOLE:
        _take_holes(libc, size, heap_end)
        size //= 2
    for block in still_useful:
        libc.free(block)
