"""Hard use at full size: `python benchmarks/hard_use.py [growth] [kernels] [launches] [--device cuda]`.

growth    how the time to compile grows, from the size of the library's largest kernel to ten times that
kernels   the memory in use over ten thousand different kernels
launches  the same over a million launches
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from large_kernels import KERNELS
from memory_use import bytes_in_use, launch_different_kernels, new_kernel

import cubejit as cj
from cubejit.runtime import cache

LARGEST = 3000  # as a size of these kernels, about as many operations as the library's largest has
STAGES = 5


def compile_times(number, size, target):
    """The seconds up to the source, and those of the native compiler."""
    native, assemble = [], cache.binary_for

    def timed(compiler, source):
        start = time.process_time()
        binary = assemble(compiler, source)
        native.append(time.process_time() - start)
        return binary

    launch, x = KERNELS[number][1, 64], np.zeros((64, 64), np.float32)
    launch.compile(x, 100, target=target)
    cache.binary_for, start = timed, time.process_time()
    launch.compile(x, size, target=target)
    cache.binary_for = assemble
    return time.process_time() - start - sum(native), sum(native)


def growth(options):
    print(f"seconds of cubejit + the native compiler for {options.target}")
    with ProcessPoolExecutor(options.jobs) as pool:
        sizes = LARGEST // 10 * options.tenths, LARGEST * options.tenths
        rows = [
            [pool.submit(compile_times, n, s, options.target) for s in sizes] for n in range(len(KERNELS))
        ]
        for kernel, row in zip(KERNELS, rows, strict=True):
            (a, b), (c, d) = (job.result() for job in row)
            print(
                f"{kernel.__name__:14}{a:6.2f} +{b:5.2f}; ten times the size:{c:6.1f} +{d:6.1f}", flush=True
            )


def follow_memory(what, total, device, work):
    """`work` adds to each element of an array, and says how much."""
    x, expected, stage = device.zeros(4, cj.i64), 0, total // STAGES
    for first in range(0, total, stage):
        expected += work(x, range(first, first + stage))
        assert (x.numpy() == expected).all()
        print(f"{first + stage:9,} {what} on {device.name}: {bytes_in_use() / 2**20:6.1f} MiB", flush=True)


def kernels(options):
    def work(x, numbers):
        launch_different_kernels(x, numbers)
        return 3 * sum(numbers)

    follow_memory("kernels", 1000 * options.tenths, cj.device(options.device), work)


def launches(options):
    def work(x, numbers):
        for _ in numbers:
            add.over(4)(x)
        return len(numbers)

    add = new_kernel(1)
    follow_memory("launches", 100_000 * options.tenths, cj.device(options.device), work)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, kernels, launches)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--device", default="cpu", help="for kernels and launches")
    parser.add_argument("--target", default="cpu", help="for growth, such as cuda:sm_90; it needs no GPU")
    parser.add_argument("--jobs", type=int, default=1, help="processes for growth")
    parser.add_argument("--tenths", type=int, default=10, help="of the full sizes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUBEJIT_CACHE_DIR"] = folder
        for name in options.parts:
            parts[name](options)
