"""The allocator's holes, in a process of their own."""

import platform
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np
from espnet_dropdim.support.heap import keep_freed_memory, retire_holes

keep_freed_memory()
arrays = [np.full(2**25 if number == 100 else 100_000 + 64 * number, number % 251, np.uint8) for number in range(400)]
holes = {len(array): array.ctypes.data for array in arrays[::2]}
del arrays[::2]
retire_holes()
retired = [(start, start + size) for size, start in holes.items() if size < 2**25]
large, new = np.zeros(2**24, np.uint8), [np.zeros(100_000, np.uint8) for _ in range(200)]
assert not any(start <= array.ctypes.data < end for array in new for start, end in retired)
assert abs(large.ctypes.data - holes[2**25]) < 2**24
assert all((array == (2 * place + 1) % 251).all() for place, array in enumerate(arrays))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_only_large_holes_are_used_again_and_no_data_is_touched():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    without = subprocess.run([sys.executable, "-c", PROGRAM.replace("retire_holes()", "")], capture_output=True)
    assert b"AssertionError" in without.stderr
