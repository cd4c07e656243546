"""The path for CPUs: the matrix product's register tile, fed from a padded copy of the images.

With that copy flat, tap k of pixel p is at `place(p) + place(k)`. So one kernel sums over the taps for each
pixel, which is the convolution, or over the pixels for each tap, which is its weight gradient.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions import cpu_depthwise
from cubejit.ops.convolutions.problem import Candidate, Convolution, by_group
from cubejit.ops.parts import splitting
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.products.cpu import evenly, tile_width
from cubejit.ops.products.cpu_kernels import BLOCK_DEPTH_BYTES, TILE_ROWS, add_products

_BLOCK_ROWS = 96 * TILE_ROWS
_SMALL_COPY = 64 << 20  # bytes


def can_run(problem: Convolution) -> bool:
    return problem.target.vector_bytes > 0 and max(problem.rows, problem.w.size) < 2**31


def suits(problem: Convolution) -> bool:
    """Unless a wide padding would make the copy far larger than the arrays."""
    most = max(_SMALL_COPY, 4 * (problem.x.nbytes + problem.w.nbytes + problem.y.nbytes))
    return cpu_depthwise.suits(problem) or math.prod(_padded_shape(problem)) * problem.sum_type.size <= most


def candidates(problem: Convolution) -> list[Candidate]:
    return [cpu_depthwise.Depthwise() if cpu_depthwise.suits(problem) else Tiled()]


@cj.struct(frozen=True)
class _Places:
    """Where the items of some axes are in the flat images."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]

    def of(self, item: Any) -> Any:
        return sum(at * step for at, step in zip(_position(item, self.shape), self.steps, strict=True))


@cj.struct(frozen=True)
class _Row:
    """A row of the matrix that is never unfolded."""

    images: Any
    start: Any
    places: Any

    def __getitem__(self, k: Any) -> Any:
        return self.images[self.start + self.places[k]]


@cj.struct(frozen=True)
class _Product:
    """out[group, row, column] = sum of images[place(row) + place(k)] * factors[group, k, column]"""

    images: Any  # (groups, offsets)
    rows: _Places
    summed: _Places
    factors: Any  # (groups, stretches, k in each, columns)
    out: Any  # (parts, groups, *rows, columns)
    epilogue: Epilogue
    height: int  # the rows of a cube
    depth: int  # of a piece of a stretch
    pieces: int  # of a part


@dataclass(frozen=True)
class Tiled:
    def run(self, problem: Convolution) -> None:
        w, y, window, dtype = problem.w, problem.y, problem.window, problem.sum_type
        images = _padded(problem)
        image, *spatial, channel = images.steps
        order = _in_memory_order(w, range(1, w.ndim))  # of the taps' axes and the channels
        tap_steps = [0, *(step * by for step, by in zip(spatial, window.dilation, strict=True)), channel]
        taps = _Places(tuple(w.shape[axis] for axis in order), tuple(tap_steps[axis] for axis in order))
        pixels = _Places(
            y.shape[:-1], (image, *(step * by for step, by in zip(spatial, window.stride, strict=True)))
        )
        by_tap, by_pixel = (by_group(x, problem.groups) for x in (w.transpose(*order, 0), y))
        rows, summed = (taps, pixels) if problem.of_weights else (pixels, taps)
        out, factors = (
            (by_tap, _stretches(by_pixel)) if problem.of_weights else (by_pixel, _stretches(by_tap))
        )

        units, cores = tile_width(problem.target, dtype, out.shape[-1]), problem.target.processors
        across, tiles = (
            problem.groups * cj.div_ceil(out.shape[-1], units),
            cj.div_ceil(math.prod(rows.shape), TILE_ROWS),
        )
        depth = evenly(factors.shape[2], BLOCK_DEPTH_BYTES // dtype.size)
        pieces = factors.shape[1] * cj.div_ceil(factors.shape[2], depth)
        fewest = cj.div_ceil(tiles, _BLOCK_ROWS // TILE_ROWS)
        # A gradient's long sums are split among the cores, as far as its operands' size allows.
        room = (problem.x.nbytes + y.nbytes) // splitting.part_bytes(out.shape, dtype)
        parts = (
            max(1, min(cores // math.gcd(cores, across * fewest), pieces, room)) if problem.of_weights else 1
        )
        # Copying the factors costs each cube about as much as four tiles.
        down = min(
            range(fewest, fewest + cores),
            key=lambda count: cj.div_ceil(count * across * parts, cores) * (cj.div_ceil(tiles, count) + 4),
        )
        height, each = cj.div_ceil(tiles, down), cj.div_ceil(pieces, parts)
        parts = cj.div_ceil(pieces, each)
        sums = splitting.new_parts(out, parts, dtype) if parts > 1 else out[None]
        first_of_group = channel * w.shape[-1]
        flat = images.as_strided(
            (problem.groups, images.size - (problem.groups - 1) * first_of_group), (first_of_group, 1)
        )
        product = _Product(
            flat, rows, summed, factors, sums, problem.epilogue, height * TILE_ROWS, depth, each
        )
        along_rows = abs(sums.steps[-2]) < abs(sums.steps[-1])
        _multiply[(across, cj.div_ceil(tiles, height), parts), units](product, along_rows)
        if parts > 1:
            splitting.add_up(sums, out, Epilogue())


def _in_memory_order(x: cj.Array, axes: Sequence[int]) -> list[int]:
    return sorted(axes, key=lambda axis: -abs(x.steps[axis]) if x.shape[axis] > 1 else -math.inf)


def _stretches(x: cj.Array) -> cj.Array:
    """(groups, *axes, columns) with the axes as two. It is a copy if the strides allow no such view."""
    groups, outer, *_, columns = x.shape
    for count in 1, outer:
        try:
            return x.reshape(groups, count, -1, columns)
        except ValueError:
            continue
    copy = x.device.empty(x.shape, x.dtype)
    _copy_shifted.over(x.shape)(x, copy, (0,) * x.ndim)
    return _stretches(copy)


def _padded_shape(problem: Convolution) -> tuple[int, ...]:
    x, window = problem.x, problem.window
    spatial = zip(problem.y.shape[1:-1], window.stride, problem.taps, window.dilation, strict=True)
    sizes = ((pixels - 1) * stride + (taps - 1) * dilation + 1 for pixels, stride, taps, dilation in spatial)
    return len(x), *sizes, x.shape[-1]


def _padded(problem: Convolution) -> cj.Array:
    """All that the filter meets, in the type of the sums and with the axes in the order that they have."""
    x, shape, shift = problem.x, _padded_shape(problem), (0, *problem.window.padding, 0)
    order = _in_memory_order(x, range(x.ndim))
    copy = x.device.empty([shape[axis] for axis in order], problem.sum_type)
    _copy_shifted.over(copy.shape)(x.transpose(*order), copy, tuple(shift[axis] for axis in order))
    return copy.transpose(*map(order.index, range(x.ndim)))


@cj.kernel(checked=False)
def _copy_shifted(x: cj.Tensor, out: cj.Tensor, shift: cj.Const[tuple[int, ...]]) -> None:
    source = tuple(at - by for at, by in zip(cj.position(), shift, strict=True))
    out[cj.position()] = cj.cast(x.read_checked(source), out.dtype)


@cj.func
def _position(item: Any, shape: Sequence[Any]) -> list[Any]:
    return [int(at) for at in unravel(cj.u32(item), [cj.u32(size) for size in shape])]


@cj.kernel(checked=False)
def _multiply(product: _Product, along_rows: cj.Const[bool]) -> None:
    """A cube has some rows of one panel of columns. `along_rows` tells how the result lies in memory."""
    unit, width, dtype, factors = cj.UNIT_POS, cj.CUBE_DIM, product.images.dtype, product.factors
    deepest, columns = BLOCK_DEPTH_BYTES // dtype.size, factors.shape[-1]
    panel = cj.shared((deepest, width), dtype, align=64)
    totals = cj.shared((_BLOCK_ROWS, width + 16), dtype, align=64)
    row_places, summed_places = cj.shared(_BLOCK_ROWS, cj.i64), cj.shared(deepest, cj.i64)

    group, across = divmod(cj.CUBE_POS_X, cj.div_ceil(columns, width))
    top, left, images = cj.CUBE_POS_Y * product.height, across * width, product.images[group]
    height = min(product.height, math.prod(product.rows.shape) - top)
    _tabulate(row_places[:height], product.rows, top)

    def row(i: Any) -> _Row:
        return _Row(images, row_places[i], summed_places)

    length, first = factors.shape[2], cj.CUBE_POS_Z * product.pieces
    in_each = cj.div_ceil(length, product.depth)
    for piece in range(first, min(first + product.pieces, factors.shape[1] * in_each)):
        stretch, start = piece // in_each, piece % in_each * product.depth
        depth = min(product.depth, length - start)
        _tabulate(summed_places[:depth], product.summed, stretch * length + start)
        for k in range(depth):
            panel[k, unit] = cj.cast(factors[group, stretch, start + k].read_checked(left + unit), dtype)
        add_products(totals, height, row, panel[:depth], piece == first)

    out = product.out[cj.CUBE_POS_Z, group]

    def store(i: Any, j: Any, position: list[Any]) -> None:
        value = product.epilogue(totals[i, j], (group * columns + left + j,))
        out[*position, left + j] = cj.cast(value, out.dtype)

    cj.sync_cube()
    for i in range(unit, height, width) if along_rows else range(height):
        position = _position(top + i, out.shape[:-1])
        breadth = min(width, columns - left)
        for j in range(breadth) if along_rows else range(unit, breadth, width):
            store(i, j, position)


@cj.func
def _tabulate(table: Any, places: _Places, first: Any) -> None:
    cj.sync_cube()
    for n in range(cj.UNIT_POS, len(table), cj.CUBE_DIM):
        table[n] = places.of(first + n)
    cj.sync_cube()
