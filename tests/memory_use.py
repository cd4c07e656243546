"""How much memory the process holds, and work that must not add to it."""

import ctypes
import gc
import sys

import cubejit as cj


class _Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


_MAPPED, _LENT = 4, 7  # of the counts of glibc's mallinfo2


def bytes_in_use():
    """What glibc has lent, and about what Python has. Unlike the resident size, it shows a small leak."""
    gc.collect()
    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = _Heap
    counts = ask().counts
    return counts[_LENT] + counts[_MAPPED] + 64 * sys.getallocatedblocks()


def new_kernel(number):
    @cj.kernel
    def add(x):
        x[cj.ABSOLUTE_POS] += number

    return add


@cj.kernel
def add_constant(x, number: cj.Const[int]):
    x[cj.ABSOLUTE_POS] += number


def launch_different_kernels(x, numbers, varied=add_constant):
    """Adds each number three times, the last by a replay. Half are variants of one kernel."""
    for number in numbers:
        kernel, *constants = (varied, number) if number % 2 else (new_kernel(number),)
        for _ in range(3):
            kernel.over(len(x))(x, *constants)
