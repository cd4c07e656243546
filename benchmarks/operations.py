"""What each operation costs in a streaming kernel, beside a plain copy of the same bytes.

python benchmarks/operations.py --device cuda [parts of the names of the rows to time]
"""

import argparse
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from rich.console import Console
from rich.table import Column, Table

import cubejit as cj

UNITS = 256
ROUNDS = 3
ATOMICS = ("load", "store", "swap", "add", "sub", "min", "max", "and_", "or_", "xor", "compare_exchange")
SMALL_FLOATS = (cj.f16, cj.bf16, cj.tf32, cj.flex32, cj.e4m3, cj.e5m2, cj.e2m3, cj.e3m2, cj.e2m1, cj.ue8m0)


@dataclass(frozen=True)
class Case:
    launch: cj.Launch
    args: tuple[object, ...]
    nbytes: int  # of the input and the output

    def __call__(self) -> None:
        self.launch(*self.args)


Rows = Iterator[tuple[str, Case]]


@cj.kernel
def fill(out):
    """Integers get scattered bits, and floats lie between 0.5 and 1.5."""
    bits = cj.u32(cj.ABSOLUTE_POS) * 2654435761
    bits = (bits ^ bits >> 15) * 2246822519
    value = bits if out.dtype.is_integer else bits / 2**32 + 0.5
    out.flat[cj.ABSOLUTE_POS] = out.dtype(cj.vector(value, value) if out.dtype is cj.e2m1x2 else value)


class Stream:
    """Makes cases of `n` elements, whose kernels are `body(x, out, *extra)`."""

    def __init__(self, device: cj.Device, n: int) -> None:
        self.device, self.n, self.side = device, n, math.isqrt(n)
        self._arrays: dict[object, cj.Array] = {}

    def over(self, body, *extra, grid=None, fast_math=False, **arrays) -> Case:
        return self._case(cj.kernel(body, fast_math=fast_math).over(grid or self.n), extra, **arrays)

    def cubes(self, body, *extra, grid=None, **arrays) -> Case:
        return self._case(cj.kernel(body)[grid or (self.n // UNITS, UNITS)], extra, **arrays)

    def _case(self, launch, extra, source=cj.f32, result=None, shape=None, result_shape=None) -> Case:
        x = self._array("in", source, shape or self.n)
        out = self._array("out", result or source, result_shape or shape or self.n)
        return Case(launch, (x, out, *extra), x.nbytes + out.nbytes)

    def _array(self, role, dtype, shape) -> cj.Array:
        if (key := (role, dtype, shape)) not in self._arrays:
            self._arrays[key] = array = self.device.empty(shape, dtype)
            fill.over(array.size)(array)
        return self._arrays[key]

    def copy(self, nbytes: int) -> Case:
        return self.over(apply, same, grid=nbytes // 8, shape=nbytes // 8)


def same(x):
    return x


def apply(x, out, function, *args):
    out[cj.ABSOLUTE_POS] = function(x[cj.ABSOLUTE_POS], *args)


def collectives(s: Stream) -> Rows:
    yield "copy, in cubes", s.cubes(apply, same)
    scans = [f"{end}_{combine}" for combine in ("sum", "prod") for end in ("inclusive", "exclusive")]
    for name in "sum", "prod", "min", "max", *scans:
        yield f"plane.{name}", s.cubes(apply, getattr(cj.plane, name))
    yield "plane.sum, i32", s.cubes(apply, cj.plane.sum, source=cj.i32)
    yield "plane.sum, divergent", s.cubes(apply, cj.func(lambda x: cj.plane.sum(x) if x > 1 else x))
    yield "plane.elect", s.cubes(apply, lambda x: cj.select(cj.plane.elect(), x, 0))
    yield "plane.all", s.cubes(apply, lambda x: cj.select(cj.plane.all(x > 0.51), x, 0))
    yield "plane.any", s.cubes(apply, lambda x: cj.select(cj.plane.any(x > 1.49), x, 0))
    yield "plane.ballot", s.cubes(apply, lambda x: cj.plane.ballot(x > 1)[0], result=cj.u32)
    yield "plane.broadcast", s.cubes(apply, lambda x: cj.plane.broadcast(x, 3))
    yield "plane.shuffle", s.cubes(apply, lambda x: cj.plane.shuffle(x, x & 31), source=cj.i32)
    yield "plane.shuffle_xor", s.cubes(apply, lambda x: cj.plane.shuffle_xor(x, 3))
    yield "plane.shuffle_up", s.cubes(apply, lambda x: cj.plane.shuffle_up(x, 3))
    yield "plane.shuffle_down", s.cubes(apply, lambda x: cj.plane.shuffle_down(x, 3))
    for name in "sum", "min", "max", "exclusive_sum":
        yield f"cube.{name}", s.cubes(apply, getattr(cj.cube, name))


def atomic(name, place, index, value):
    values = {"load": (), "compare_exchange": (value, value + 1)}.get(name, (value,))
    return getattr(cj.atomic, name)(place, index, *values)


def global_atomic(x, out, name):
    """Each unit has an element of its own."""
    i = cj.ABSOLUTE_POS
    if name == "load":
        out[i] = cj.atomic.load(x, i)
    else:
        atomic(name, out, i, x[i])


def shared_atomic(x, out, name):
    """Each unit takes an element that its data chooses, as in a histogram."""
    tile, value = cj.shared(UNITS, x.dtype), x[cj.ABSOLUTE_POS]
    tile[cj.UNIT_POS] = value
    cj.sync_cube()
    old = atomic(name, tile, cj.reinterpret(value, cj.u32) % UNITS, value)
    cj.sync_cube()
    out[cj.ABSOLUTE_POS] = old if name == "load" else tile[cj.UNIT_POS]


def fenced(x, scope):
    cj.fence(scope)
    return x


def atomics(s: Stream) -> Rows:
    kinds = [(name, cj.u32) for name in ATOMICS] + [(name, cj.f32) for name in ("add", "min", "max")]
    for name, dtype in [*kinds, ("add", cj.u64), ("add", cj.f64), ("add", cj.f16)]:
        yield f"atomic.{name}, global {dtype}", s.over(global_atomic, name, source=dtype)
    for name, dtype in kinds:
        yield f"atomic.{name}, shared {dtype}", s.cubes(shared_atomic, name, source=dtype)
    for scope in "cube", "device", "system":
        yield f"fence, {scope}", s.cubes(apply, fenced, scope)


def cast_pairs(x, out):
    """Between an e2m1x2 and a vector of two."""
    x, out = (array if array.dtype is cj.e2m1x2 else cj.vectorized(array, 2) for array in (x, out))
    out[cj.ABSOLUTE_POS] = out.dtype(x[cj.ABSOLUTE_POS])


def saturate(x, dtype):
    return cj.cast(x, dtype, saturate=True)


def casts(s: Stream) -> Rows:
    for dtype in SMALL_FLOATS:
        yield f"cast to {dtype}", s.over(apply, dtype, result=dtype)
        yield f"cast to {dtype}, saturating", s.over(apply, saturate, dtype, result=dtype)
        yield f"cast from {dtype}", s.over(apply, cj.f32, source=dtype, result=cj.f32)
    pairs = s.n // 2
    yield "cast to e2m1x2", s.over(cast_pairs, grid=pairs, result=cj.e2m1x2, result_shape=pairs)
    yield (
        "cast from e2m1x2",
        s.over(cast_pairs, grid=pairs, source=cj.e2m1x2, shape=pairs, result=cj.f32, result_shape=s.n),
    )
    yield "reinterpret", s.over(apply, cj.reinterpret, cj.u32, result=cj.u32)


def integers(s: Stream) -> Rows:
    for name in "count_ones", "leading_zeros", "trailing_zeros", "find_first_set", "reverse_bits":
        yield name, s.over(apply, getattr(cj, name), source=cj.u32)
    yield "mul_hi", s.over(apply, cj.mul_hi, np.uint32(2654435761), source=cj.u32)
    for name in "saturating_add", "saturating_sub":
        for dtype in cj.i32, cj.u8:
            yield f"{name}, {dtype}", s.over(apply, getattr(cj, name), dtype.dtype.type(99), source=dtype)
    for name, divisor in ("//", np.uint32(1237)), ("FastDivmod", cj.FastDivmod(1237)):
        yield f"u32 division, {name}", s.over(apply, lambda x, d: x // d, divisor, source=cj.u32)


def on_vectors(x, out, function):
    cj.vectorized(out, 4)[cj.ABSOLUTE_POS] = function(cj.vectorized(x, 4)[cj.ABSOLUTE_POS])


def vectors(s: Stream) -> Rows:
    functions = {
        "copy": same,
        "dot": lambda v: cj.dot(v, v),
        "magnitude": cj.magnitude,
        "normalize": cj.normalize,
        "vector_sum": cj.vector_sum,
    }
    for name, function in functions.items():
        yield f"vectors of 4, {name}", s.over(on_vectors, function, grid=s.n // 4)


def through_view(x, out, layout):
    out[cj.position()] = cj.View(x, layout).read_checked(cj.position())


def views(s: Stream) -> Rows:
    square, images = (s.side, s.side), (s.n >> 16, 32, 32, 64)
    layouts = {
        "permuted": (square, cj.PermutedLayout(square, (1, 0))),
        "tiled": (square, cj.TiledLayout(square, (32, 32))),
        "swizzled": (s.n, cj.SwizzledLayout(square, cj.Swizzle(3, 2, 3))),
        "im2col": (images, cj.Im2colLayout(images, (2, 2), stride=2)),
    }
    for name, (shape, layout) in layouts.items():
        seen = tuple(map(int, layout.shape))
        yield f"view, {name}", s.over(through_view, layout, grid=seen, shape=shape, result_shape=seen)


def transpose_tile(x, out, swizzle: cj.Const[int | None]):
    tile, start = cj.shared((32, 32), x.dtype, swizzle=swizzle), cj.CUBE_POS * 1024 + cj.UNIT_POS
    for k in cj.unroll(range(4)):
        tile[8 * k + cj.UNIT_POS_Y, cj.UNIT_POS_X] = x[start + UNITS * k]
    cj.sync_cube()
    for k in cj.unroll(range(4)):
        out[start + UNITS * k] = tile[cj.UNIT_POS_X, 8 * k + cj.UNIT_POS_Y]


@cj.func
def asserted(x):
    assert x > 0, f"{x} is not positive"
    return x


def others(s: Stream) -> Rows:
    for swizzle in None, 32, 64, 128:
        grid = s.n // 1024, (32, 8)
        yield f"shared transpose, swizzle={swizzle}", s.cubes(transpose_tile, swizzle, grid=grid)
    yield "assert", s.over(apply, asserted)
    for fast_math in False, True:
        case = s.over(apply, lambda x: cj.sin(x) * cj.exp(x) / cj.log(x + 1), fast_math=fast_math)
        yield f"sin * exp / log, fast_math={fast_math}", case
    count = s.device.array(np.array([s.n // UNITS], np.int32))
    yield "copy, cube count from the device", s.cubes(apply, same, grid=(count, UNITS))


GROUPS = collectives, atomics, casts, integers, vectors, views, others


def best_of_rounds(cases: list[Case], device: cj.Device) -> list[float]:
    with ThreadPoolExecutor() as pool:
        list(pool.map(Case.__call__, cases))  # compiles
    rounds = [[cj.bench(case, device, seconds=0.015) for case in cases] for _ in range(ROUNDS)]
    return list(map(min, *rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("parts", nargs="*", default=[""])
    options = parser.parse_args()
    s = Stream(cj.device(options.device), 2**26 if options.device == "cuda" else 2**20)

    rows = {
        name: case for group in GROUPS for name, case in group(s) if any(p in name for p in options.parts)
    }
    copies = {nbytes: s.copy(nbytes) for nbytes in {case.nbytes for case in rows.values()}}
    seconds = dict(
        zip([*rows, *copies], best_of_rounds([*rows.values(), *copies.values()], s.device), strict=True)
    )

    figures = (Column(name, justify="right") for name in ("ps / element", "GB/s", "time / copy's"))
    table = Table("", *figures, title=f"{s.n:,} elements on {s.device.target.name}")
    for name, case in rows.items():
        time, copy = seconds[name], seconds[case.nbytes]
        table.add_row(
            name, f"{time / s.n * 1e12:,.2f}", f"{case.nbytes / time / 1e9:,.1f}", f"{time / copy:.2f}"
        )
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
