"""The simulator's time and peak memory, with every check on. Run: python benchmarks/simulator.py"""

import runpy
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import cubejit as cj


@cj.kernel
def matmul(a, b, out):
    size = cj.CUBE_DIM_X
    a_tile, b_tile = cj.shared((size, size), cj.f32), cj.shared((size, size), cj.f32)
    y, x = cj.UNIT_POS_Y, cj.UNIT_POS_X
    row, column = cj.ABSOLUTE_POS_Y, cj.ABSOLUTE_POS_X
    total = 0.0
    for start in range(0, a.shape[1], size):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cj.sync_cube()
        for k in range(size):
            total += a_tile[y, k] * b_tile[k, x]
        cj.sync_cube()
    out[row, column] = total


@cj.kernel
def brighten(pixels):
    pixels[cj.ABSOLUTE_POS] += 1


@cj.kernel
def histogram(values, counts):
    cj.atomic.add(counts, values[cj.ABSOLUTE_POS], 1)


@cj.kernel
def cube_sums(x, sums):
    total = cj.cube.sum(x[cj.ABSOLUTE_POS])
    if cj.UNIT_POS == 0:
        sums[cj.CUBE_POS] = total


@cj.kernel
def collatz(steps):
    n = cj.ABSOLUTE_POS + 1
    count = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        count += 1
    steps[cj.ABSOLUTE_POS] = count


def measure(name, launch, *arguments):
    start = time.process_time()
    launch(*arguments)
    seconds = time.process_time() - start
    tracemalloc.start()
    launch(*arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    ratio = peak / sum(array.nbytes for array in arguments)
    print(f"{name:<38}{seconds:6.2f} s{peak / 2**20:8.1f} MiB{ratio:6.1f}x the arguments")


def main():
    rng = np.random.default_rng(0)
    a, b, product = rng.random((3, 256, 256), np.float32)
    pixels = rng.integers(0, 256, 1 << 22, np.uint8)
    hopper = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "hopper_matmul.py"))["matmul"]
    with cj.device("sim") as sim:
        for m, n, k in ((128, 256, 256), (512, 512, 512)):
            halves = [rng.random(shape).astype(np.float16) for shape in ((m, k), (n, k), (m, n))]
            measure(f"Hopper matmul {m} x {n} x {k}", partial(hopper, device=sim), *halves)
        for tile in (16, 32):
            grid = matmul[(256 // tile, 256 // tile), (tile, tile)]
            measure(f"matmul 256^3, {tile} x {tile} tiles", grid, a, b, product)
            np.testing.assert_allclose(product, a @ b, rtol=1e-5)
        measure("2^22 bytes updated in place", brighten.over(len(pixels)), pixels)
        measure(
            "atomic histogram of 2^22 bytes", histogram.over(len(pixels)), pixels, np.zeros(256, np.int32)
        )
        measure(
            "cube sums of 2^20 floats", cube_sums[4096, 256], np.ones(1 << 20, np.float32), np.zeros(4096)
        )
        measure("divergent loop in 2^17 units", collatz.over(1 << 17), np.zeros(1 << 17, np.int32))


if __name__ == "__main__":
    main()
