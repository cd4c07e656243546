"""Plainly written kernels on the CPU, beside parallel Numba and PyTorch with the same number of threads.

python benchmarks/cpu_kernels.py [main] [others] [sizes] [first] [a word of a workload's name ...]
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numba
import numpy as np
import torch
from numba import prange
from timing import OURS, print_ratios

import cubejit as cj
from cubejit.benchmarking.clocks import best_times

parallel = numba.njit(parallel="--serial" not in sys.argv, fastmath=True)
f32 = np.float32
random = np.random.default_rng(0)
SUITES = {"main": {}, "others": {}, "sizes": {}}


def workload(suite, name):
    """Registers a function that gives the rivals. Each of those returns its result."""

    def register(make):
        SUITES[suite][name] = make
        return make

    return register


def into(out, function, *args):
    """A rival that calls `function(*args, out)` on an array of its own."""
    out = np.zeros_like(out)

    def rival():
        function(*args, out)
        return out

    return rival


def uniform(*shape, dtype=f32):
    return random.uniform(-3, 3, shape).astype(dtype)


@workload("main", "GELU, 2^20")
def gelu(n=1 << 20):
    @cj.kernel
    def ours(x, out):
        i = cj.ABSOLUTE_POS
        out[i] = x[i] * (1 + cj.erf(x[i] / math.sqrt(2))) / 2

    @parallel
    def theirs(x, out):
        for i in prange(len(x)):
            out[i] = x[i] * (f32(1) + math.erf(x[i] / f32(math.sqrt(2)))) / f32(2)

    x = uniform(n)
    tensor, result = torch.from_numpy(x), torch.empty(n)
    return {
        OURS: into(x, ours.over(n), x),
        "Numba": into(x, theirs, x),
        "PyTorch": lambda: torch.ops.aten.gelu.out(tensor, out=result),
    }


@workload("main", "escape time, 1024^2")
def escape_time(n=1024):
    @cj.kernel
    def ours(limit, out):
        i, j = cj.position()
        cr, ci = j * (3 / n) - 2, i * (3 / n) - 1.5
        zr, zi, count = 0.0, 0.0, 0
        while count < limit and zr * zr + zi * zi <= 4:
            zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
            count += 1
        out[i, j] = count

    @parallel
    def theirs(limit, out):
        for i in prange(n):
            for j in range(n):
                cr, ci = f32(j * (3 / n) - 2), f32(i * (3 / n) - 1.5)
                zr, zi, count = f32(0), f32(0), 0
                while count < limit and zr * zr + zi * zi <= f32(4):
                    zr, zi = zr * zr - zi * zi + cr, f32(2) * zr * zi + ci
                    count += 1
                out[i, j] = count

    out = np.empty((n, n), np.int32)
    return {OURS: into(out, ours.over((n, n)), 100), "Numba": into(out, theirs, 100)}


@workload("main", "5-point stencil, 1024^2")
def stencil(n=1024):
    @cj.kernel
    def ours(x, out):
        i, j = cj.position()
        if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
            out[i, j] = 0.2 * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])

    @parallel
    def theirs(x, out):
        for i in prange(1, x.shape[0] - 1):
            for j in range(1, x.shape[1] - 1):
                out[i, j] = f32(0.2) * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])

    x = uniform(n, n)
    return {OURS: into(x, ours.over(x.shape), x), "Numba": into(x, theirs, x)}


@workload("main", "N-body step, 4096")
def n_body(n=4096):
    @cj.kernel
    def ours(position, mass, out):
        i = cj.ABSOLUTE_POS
        x, y, z = position[i, 0], position[i, 1], position[i, 2]
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(len(position)):
            dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
            inverse = cj.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            pull = mass[j] * inverse * inverse * inverse
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az

    @parallel
    def theirs(position, mass, out):
        for i in prange(len(position)):
            x, y, z = position[i, 0], position[i, 1], position[i, 2]
            ax, ay, az = f32(0), f32(0), f32(0)
            for j in range(len(position)):
                dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
                inverse = f32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + f32(0.01))
                pull = mass[j] * inverse * inverse * inverse
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            out[i, 0], out[i, 1], out[i, 2] = ax, ay, az

    position, mass = uniform(n, 3), np.abs(uniform(n)) / n
    return {
        OURS: into(position, ours.over(n), position, mass),
        "Numba": into(position, theirs, position, mass),
    }


@workload("main", "shared-memory reduction, 2^22")
def reduction(n=1 << 22, units=256):
    @cj.kernel
    def ours(x, out):
        partial_sums = cj.shared(units, cj.f32)
        unit = cj.UNIT_POS
        partial_sums[unit] = x[cj.ABSOLUTE_POS]
        cj.sync_cube()
        half = units // 2
        while half > 0:
            if unit < half:
                partial_sums[unit] += partial_sums[unit + half]
            cj.sync_cube()
            half //= 2
        if unit == 0:
            out[cj.CUBE_POS] = partial_sums[0]

    @parallel
    def same_tree(x, out):
        for cube in prange(len(out)):
            partial_sums = x[cube * units : (cube + 1) * units].copy()
            half = units // 2
            while half > 0:
                for unit in range(half):
                    partial_sums[unit] += partial_sums[unit + half]
                half //= 2
            out[cube] = partial_sums[0]

    @parallel
    def plain_loop(x, out):
        for cube in prange(len(out)):
            total = f32(0)
            for unit in range(units):
                total += x[cube * units + unit]
            out[cube] = total

    x, out = uniform(n), np.empty(n // units, f32)
    return {
        OURS: into(out, ours[len(out), units], x),
        "Numba": into(out, same_tree, x),
        "Numba, no tree": into(out, plain_loop, x),
    }


def axpy(n, dtype=f32):
    @cj.kernel
    def ours(x, y, out):
        i = cj.ABSOLUTE_POS
        out[i] = 3 * x[i] + y[i]

    @parallel
    def theirs(x, y, out):
        for i in prange(len(x)):
            out[i] = dtype(3) * x[i] + y[i]

    x, y = (np.resize(np.abs(uniform(min(n, 1 << 16))), n).astype(dtype) for _ in range(2))
    a, b, result = map(torch.from_numpy, (x, y, np.empty_like(x)))
    return {
        OURS: into(x, ours.over(n), x, y),
        "Numba": into(x, theirs, x, y),
        "PyTorch": lambda: torch.add(b, a, alpha=3, out=result),
    }


for exponent in range(3, 9):
    workload("sizes", f"3x + y, 1e{exponent}")(partial(axpy, 10**exponent))
for element in (np.float64, np.uint8):
    workload("others", f"3x + y, 2^20 {element.__name__}")(partial(axpy, 1 << 20, element))


@workload("others", "x * y, 2^20 bf16")
def bf16_product(n=1 << 20):
    @cj.kernel
    def ours(x, y, out):
        i = cj.ABSOLUTE_POS
        out[i] = x[i] * y[i]

    x, y, first, second = (torch.from_numpy(uniform(n)).bfloat16() for _ in range(4))
    return {OURS: lambda: ours.over(n)(x, y, first) or first, "PyTorch": lambda: torch.mul(x, y, out=second)}


def add_2d(*shape):
    @cj.kernel
    def ours(x, y, out):
        i, j = cj.position()
        out[i, j] = x[i, j] + y[i, j]

    @parallel
    def theirs(x, y, out):
        for i in prange(x.shape[0]):
            for j in range(x.shape[1]):
                out[i, j] = x[i, j] + y[i, j]

    x, y = uniform(*shape), uniform(*shape)
    return {OURS: into(x, ours.over(shape), x, y), "Numba": into(x, theirs, x, y)}


for columns in (3, 20, 100):
    workload("others", f"x + y, rows of {columns}")(partial(add_2d, 300_000 // columns, columns))


@workload("others", "clamped 3x3 blur, 1000^2")
def blur(n=1000):
    @cj.kernel
    def ours(x, out):
        i, j = cj.position()
        total = 0.0
        for di in range(-1, 2):
            for dj in range(-1, 2):
                total += x[min(max(i + di, 0), x.shape[0] - 1), min(max(j + dj, 0), x.shape[1] - 1)]
        out[i, j] = total

    @parallel
    def theirs(x, out):
        for i in prange(x.shape[0]):
            for j in range(x.shape[1]):
                total = f32(0)
                for di in range(-1, 2):
                    for dj in range(-1, 2):
                        total += x[min(max(i + di, 0), x.shape[0] - 1), min(max(j + dj, 0), x.shape[1] - 1)]
                out[i, j] = total

    x = uniform(n, n)
    return {OURS: into(x, ours.over(x.shape), x), "Numba": into(x, theirs, x)}


def row_sums(*shape):
    @cj.kernel
    def ours(x, out):
        i = cj.ABSOLUTE_POS
        total = 0.0
        for j in range(x.shape[1]):
            total += x[i, j]
        out[i] = total

    @parallel
    def theirs(x, out):
        for i in prange(len(x)):
            total = f32(0)
            for j in range(x.shape[1]):
                total += x[i, j]
            out[i] = total

    x, out = uniform(*shape), np.empty(shape[0], f32)
    return {OURS: into(out, ours.over(len(x)), x), "Numba": into(out, theirs, x)}


for columns in (10, 1024):
    workload("others", f"a unit sums a row of {columns}")(partial(row_sums, (1 << 20) // columns, columns))


@workload("others", "a plane sums a row of 1024")
def plane_sums(n=1024):
    @cj.kernel
    def ours(x, out):
        row = cj.ABSOLUTE_POS // cj.PLANE_DIM
        total = 0.0
        for j in range(cj.UNIT_POS_PLANE, x.shape[1], cj.PLANE_DIM):
            total += x[row, j]
        total = cj.plane.sum(total)
        if cj.UNIT_POS_PLANE == 0:
            out[row] = total

    x, out = uniform(n, n), np.empty(n, f32)
    return {OURS: into(out, ours[n // 8, 256], x), "PyTorch": partial(torch.from_numpy(x).sum, 1)}


def transpose(n):
    @cj.kernel
    def ours(x, out):
        i, j = cj.position()
        out[i, j] = x[j, i]

    @parallel
    def theirs(x, out):
        for i in prange(len(x)):
            for j in range(len(x)):
                out[i, j] = x[j, i]

    x = uniform(n, n)
    source, result = torch.from_numpy(x).T, torch.empty(n, n)
    return {
        OURS: into(x, ours.over(x.shape), x),
        "Numba": into(x, theirs, x),
        "PyTorch": partial(result.copy_, source),
    }


for side in (1000, 2048):
    workload("others", f"transpose, {side}^2")(partial(transpose, side))


@workload("others", "gather from 2^14, 2^20")
def gather(n=1 << 20):
    @cj.kernel
    def ours(table, index, out):
        i = cj.ABSOLUTE_POS
        out[i] = table[index[i]]

    @parallel
    def theirs(table, index, out):
        for i in prange(len(index)):
            out[i] = table[index[i]]

    table, index, out = uniform(1 << 14), random.integers(0, 1 << 14, n, np.int32), np.empty(n, f32)
    return {OURS: into(out, ours.over(n), table, index), "Numba": into(out, theirs, table, index)}


@workload("others", "histogram of 256, 2^22")
def histogram(n=1 << 22):
    @cj.kernel
    def count(x, bins):
        cj.atomic.add(bins, x[cj.ABSOLUTE_POS], 1)

    def ours(x, bins):
        bins[:] = 0
        count.over(n)(x, bins)

    @parallel
    def theirs(x, bins):
        parts = np.zeros((16, 256), np.int32)
        for part in prange(16):
            for value in x[part * n // 16 : (part + 1) * n // 16]:
                parts[part, value] += 1
        bins[:] = parts.sum(axis=0)

    x, bins = random.integers(0, 256, n, np.uint8), np.empty(256, np.int32)
    return {OURS: into(bins, ours, x), "Numba": into(bins, theirs, x)}


@workload("others", "tiled matmul, 512^3")
def tiled_matmul(n=512, tile=16):
    @cj.kernel
    def ours(a, b, out):
        left, right = cj.shared((tile, tile), cj.f32), cj.shared((tile, tile), cj.f32)
        x, y, column, row = cj.UNIT_POS_X, cj.UNIT_POS_Y, cj.ABSOLUTE_POS_X, cj.ABSOLUTE_POS_Y
        total = 0.0
        for start in range(0, a.shape[1], tile):
            left[y, x] = a[row, start + x]
            right[y, x] = b[start + y, column]
            cj.sync_cube()
            for k in range(tile):
                total += left[y, k] * right[k, x]
            cj.sync_cube()
        out[row, column] = total

    @parallel
    def theirs(a, b, out):
        for i in prange(n):
            out[i] = 0
            for k in range(n):
                for j in range(n):
                    out[i, j] += a[i, k] * b[k, j]

    a, b = uniform(n, n), uniform(n, n)
    launch = ours[(n // tile, n // tile), (tile, tile)]
    return {OURS: into(a, launch, a, b), "Numba": into(a, theirs, a, b)}


def check(name, rivals):
    """Escape counts at the edge of the set depend on rounding, so a few results in a thousand may differ."""
    ours, *others = (torch.as_tensor(rival()).double().numpy() for rival in rivals.values())
    for other in others:
        wrong = np.mean(~np.isclose(ours, other, rtol=1e-4, atol=1e-4 * np.abs(other).max()))
        assert wrong <= (3e-3 if "escape" in name else 0), f"{name}: {wrong:.2%} of the results differ"


def first_results(names, rounds=3):
    """The first call in new processes with no kernel cached, and with bytecode as an installation has it."""

    def seconds(name, arguments, bytecode):
        with tempfile.TemporaryDirectory() as cache:
            settings = {
                "CUBEJIT_CACHE_DIR": cache,
                "PYTHONPYCACHEPREFIX": bytecode,
                "PYTHONDONTWRITEBYTECODE": "",
            }
            command = [sys.executable, __file__, "--first", name, *arguments]
            return float(subprocess.check_output(command, env=os.environ | settings))

    rivals = {OURS: [OURS], "Numba": ["Numba"], "Numba, serial": ["Numba", "--serial"]}
    with tempfile.TemporaryDirectory() as bytecode:
        return {
            name: {
                r: min(seconds(name, words, bytecode) for _ in range(rounds)) for r, words in rivals.items()
            }
            for name in names
        }


def main(words):
    if words[:1] == ["--first"]:
        rival = SUITES["main"][words[1]]()[words[2]]
        start = time.perf_counter()
        rival()
        print(time.perf_counter() - start)
        return
    threads = cj.device("cpu").target.processors
    numba.set_num_threads(threads)
    torch.set_num_threads(threads)
    for suite, workloads in SUITES.items():
        rows = {}
        for name, make in workloads.items():
            if not words or suite in words or any(word in name for word in words):
                rivals = make()
                check(name, rivals)
                rows[name] = best_times(rivals, rest=0.02)
        if rows:
            print_ratios(f"{suite}: {threads} threads", rows)
    if not words or "first" in words:
        print_ratios("first result", first_results(SUITES["main"]))


if __name__ == "__main__":
    main(sys.argv[1:])
