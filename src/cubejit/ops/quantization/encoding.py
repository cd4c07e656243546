"""From floats to scales and codes. Here every array has the packed axis last.

A team of units measures a block and then encodes it, so that it is read from memory once. Where blocks are
too few for that, or share bytes, measuring and encoding are passes of their own.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import cubejit as cj
from cubejit.ops.axes import by_stride, merged
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.sizes import power_above, power_below
from cubejit.ops.parts.teams import combined
from cubejit.ops.products.registers import vector_width
from cubejit.ops.quantization.rows import WHOLE, Position, Scales, in_vectors
from cubejit.ops.quantization.scaling import TOP_SCALE, Coding, rounded_up

_UNITS = 256
_RUN_BYTES = 32  # of x
_HELD_BYTES = 64  # that a unit keeps between measuring and encoding, if the team can be large enough
_MOST_HELD = 64  # elements
_TOGETHER = 4  # runs that a unit loads at a time from a larger block
_BUSY_UNITS = 1024  # for a processor
_CPU_PART = 1 << 16  # elements


def fill_scales(given: Any, scales: cj.Array) -> None:
    """From a number, or an array of their shape."""
    _fill.over(scales.shape)(given, scales)


@cj.kernel(checked=False)
def _fill(given: Any, scales: cj.Tensor) -> None:
    scales[cj.position()] = _given_scale(given, cj.position(), scales.dtype)


def _given_scale(given: Any, position: Position, dtype: cj.DType) -> Any:
    return rounded_up(cj.f32(given[position] if isinstance(given, cj.Tensor) else given), dtype)


def measure_tensor(x: cj.Array, coding: Coding, tensor_scale: cj.Array) -> None:
    scales = tensor_scale.reshape((1,) * x.ndim)
    _measure(x, coding, Scales(scales, None, (WHOLE,) * x.ndim), TOP_SCALE)


def measure_and_encode(x: cj.Array, coding: Coding, scales: Scales, values: cj.Array) -> None:
    edge, per_byte = scales.block[-1], coding.format.per_byte
    is_short = 1 < edge < x.device.target.plane_dim * per_byte and math.prod(scales.block[:-1]) == 1
    if x.device.target.vector_bytes and is_short and WHOLE not in scales.block:
        _measure_short.over(scales.array.shape)(x, _Outcome(coding, scales, None, 1), x.shape[-1] % edge > 0)
        return encode(x, coding, scales, values)
    if edge == WHOLE or edge % per_byte == 0:
        run = _run(x, coding) if edge == WHOLE else math.gcd(_run(x, coding), edge)
        plan = _plan(x, scales.block, run)
        if plan.parts == 1:
            return plan.launch(x, _Outcome(coding, scales, _Codes.of(values, coding, run), 1))
    _measure(x, coding, scales, 1)
    return encode(x, coding, scales, values)


def encode(x: cj.Array, coding: Coding, scales: Scales, values: cj.Array, only: Any = None) -> None:
    """`only` is the given scale of a tensor that has just one. Storing it here saves a launch."""
    run, order = _run(x, coding), tuple(by_stride(x))
    runs = (*x.shape[:-1], cj.div_ceil(x.shape[-1], run))
    launch = _encode.over([runs[axis] for axis in order])
    launch(
        _Runs.of(x, run), coding, scales, only, _Codes.of(values, coding, run), order, x.shape[-1] % run > 0
    )


def _measure(x: cj.Array, coding: Coding, scales: Scales, headroom: float) -> None:
    order = by_stride(x)
    x, array, block = x.transpose(order), scales.array.transpose(order), tuple(scales.block[n] for n in order)
    if array.size == 1:
        x = merged([x])[0] if x.size > 1 else x
        array, block = array.reshape((1,) * x.ndim), (WHOLE,) * x.ndim
    widest = 1 if x.device.target.vector_bytes else vector_width(x)
    plan = _plan(x, block, widest if block[-1] == WHOLE else math.gcd(widest, block[-1]))
    if plan.parts > 1:
        extents = x.device.empty((*array.shape, plan.parts), cj.f32)
        plan.launch(x, _Extents(coding, extents))
        x, array, block = extents, array[..., None], (*[1] * x.ndim, WHOLE)
        plan = replace(_plan(x, block, 1), parts=1)
    plan.launch(x, _Outcome(coding, Scales(array, scales.overall, block), None, headroom))


def _run(x: cj.Array, coding: Coding) -> int:
    """How many elements a unit encodes together."""
    form = coding.format
    if by_stride(x)[-1] != x.ndim - 1:  # neighbours write to different rows, so each should write much
        longest = 4 if x.device.target.vector_bytes else 4 * form.per_word  # more compiles slowly on a CPU
    elif x.device.target.vector_bytes or coding.table is not None:
        longest = form.per_byte
    else:
        longest = min(_RUN_BYTES // x.dtype.size, 4 * vector_width(x))
    return max(form.per_byte, min(longest, power_above(x.shape[-1])))


@cj.struct(frozen=True)
class _Runs:
    vectors: Any
    run: cj.Const[int]

    @staticmethod
    def of(x: cj.Array, run: int) -> "_Runs":
        return _Runs(cj.vectorized(x, math.gcd(run, vector_width(x))), run)

    def read(self, position: Position, checked: bool) -> list[Any]:
        vectors, count = self.vectors, self.run // self.vectors.vector_size
        places = [(*position[:-1], position[-1] * count + n) for n in range(count)]
        return [x for at in places for x in cj.f32(vectors.read_checked(at) if checked else vectors[at])]


@cj.struct(frozen=True)
class _Codes:
    packed: Any
    count: cj.Const[int]  # of its vectors in a run

    @staticmethod
    def of(values: cj.Array, coding: Coding, run: int) -> "_Codes":
        packed = in_vectors(values, nbytes := coding.format.bytes_for(run))
        return _Codes(packed, nbytes // (packed.lanes * packed.array.dtype.size))

    def write(self, position: Position, words: list[Any], checked: bool) -> None:
        packed, lanes = self.packed, self.packed.vector_size
        pieces = [packed.dtype(word >> shift) for word in words for shift in range(0, 32, packed.dtype.bits)]
        for n in cj.unroll(range(self.count)):
            at, vector = (*position[:-1], position[-1] * self.count + n), pieces[n * lanes : (n + 1) * lanes]
            if checked:
                packed.write_checked(at, cj.vector(*vector))
            else:
                packed[at] = cj.vector(*vector)


@cj.kernel(checked=False)
def _encode(
    x: _Runs,
    coding: Coding,
    scales: Scales,
    only: Any,
    codes: _Codes,
    order: cj.Const[Any],
    ragged: cj.Const[bool],
) -> None:
    position = _unordered(cj.position(), order)
    if only is None:
        own = scales.of_run(position[:-1], position[-1], x.run, ragged)
    else:
        scale = _given_scale(only, (), scales.array.dtype)
        own = [scales.whole(scale)]
        if cj.ABSOLUTE_POS == 0:
            scales.array[(0,) * len(order)] = scale
    codes.write(position, coding.words(x.read(position, ragged), own, True), ragged)


def _unordered(items: Any, order: tuple[int, ...]) -> Position:
    return tuple(items[order.index(axis)] for axis in range(len(order)))


@dataclass(frozen=True)
class _Layout:
    run: int
    team: int
    held: int | None  # the runs of a unit, if it keeps them in registers
    order: tuple[int, ...]  # of the axes, in the memory of x
    ragged: bool  # whether some block passes the end of x


@dataclass(frozen=True)
class _Plan:
    grid: tuple[int, ...]  # of blocks
    edges: tuple[int, ...]  # of a block, in runs along the last axis
    block: tuple[int, ...]
    units: int
    parts: int  # of a block, each for a team
    layout: _Layout

    def launch(self, x: cj.Array, outcome: Any) -> None:
        layout, teams = self.layout, math.prod(self.grid) * self.parts
        grid = tuple(None if edge == WHOLE else n for n, edge in zip(self.grid, self.block, strict=True))
        fixed = tuple(None if edge == WHOLE else n for n, edge in zip(self.edges, self.block, strict=True))
        work = _Work(teams, grid, self.edges, fixed, self.parts if self.parts > 1 else None)
        _by_blocks[cj.div_ceil(teams, self.units // layout.team), self.units](
            _Runs.of(x, layout.run), outcome, work, layout
        )


def _plan(x: cj.Array, block: tuple[int, ...], run: int) -> _Plan:
    target, order = x.device.target, tuple(by_stride(x))
    lengths = [size if edge == WHOLE else edge for size, edge in zip(x.shape, block, strict=True)]
    grid = tuple(map(cj.div_ceil, x.shape, lengths))
    edges = (*lengths[:-1], cj.div_ceil(lengths[-1], run))
    blocks, runs = math.prod(grid), math.prod(edges)
    if target.vector_bytes:
        units, team = target.plane_dim, power_below(min(target.plane_dim, runs))
        wanted, least = 4 * target.processors * units, _CPU_PART // units // run
    else:
        units, each = _UNITS, max(1, _HELD_BYTES // (run * x.dtype.size))
        team = min(units, power_above(cj.div_ceil(runs, min(each, 8))))
        wanted, least = _BUSY_UNITS * target.processors, max(_MOST_HELD // run, 2 * _TOGETHER)
    team = 1 if edges[order[-1]] == 1 else team  # then neighbours in memory are in different blocks
    each = cj.div_ceil(runs, team)
    parts = max(1, min(wanted // (blocks * team), each // least))
    most_held = min(_MOST_HELD // run, 4 if target.vector_bytes else 16)
    held = each if each <= most_held and parts == 1 else None
    ragged = any(
        n * edge != size for n, edge, size in zip(grid, (*edges[:-1], edges[-1] * run), x.shape, strict=True)
    )
    return _Plan(grid, edges, block, units, parts, _Layout(run, team, held, order, ragged))


@cj.struct(frozen=True)
class _Work:
    teams: int
    grid: tuple[int | None, ...]  # None is 1
    edges: tuple[int, ...]
    fixed: cj.Const[tuple[int | None, ...]]  # the edges that do not depend on the size of x
    parts: int | None


@cj.struct(frozen=True)
class _Extents:
    """Keeps what each part of a block has measured."""

    coding: Coding
    array: Any
    codes: None = None

    def settle(self, blocks: Position, part: Any, extent: Any, writes: Any) -> None:
        if writes:
            self.array[*blocks, part] = cj.reinterpret(extent, cj.f32)


@cj.struct(frozen=True)
class _Outcome:
    coding: Coding
    scales: Scales
    codes: _Codes | None
    headroom: cj.Const[float]

    def settle(self, blocks: Position, part: Any, extent: Any, writes: Any) -> Any:
        """Gives the whole factor of the block's numbers."""
        array, overall = self.scales.array, self.scales.overall
        scale = self.coding.scale(extent, array.dtype, overall, self.headroom)
        if writes:
            array[blocks] = scale
        return self.scales.whole(scale)


def _position(flat: Any, sizes: Any, order: tuple[int, ...]) -> Position:
    """The position with this index, in the order of memory. A size of None or 1 takes no division."""
    axes = [
        axis
        for axis in order
        if sizes[axis] is not None and not (cj.is_const(sizes[axis]) and sizes[axis] == 1)
    ]
    places = dict(zip(axes, unravel(flat, [sizes[axis] for axis in axes]), strict=True))
    return tuple(places.get(axis, 0) for axis in range(len(order)))


@cj.kernel(checked=False)
def _by_blocks(x: _Runs, outcome: Any, work: _Work, layout: cj.Const[_Layout]) -> None:
    size, coding, codes = layout.team, outcome.coding, outcome.codes
    slot, member = (0, cj.UNIT_POS) if size == cj.CUBE_DIM else divmod(cj.UNIT_POS, size)
    team = cj.CUBE_POS * (cj.CUBE_DIM // size) + slot
    is_real = size == cj.CUBE_DIM or team < work.teams
    # Teams past the end repeat the last one's reading.
    part, *blocks = _position(
        min(team, work.teams - 1), (work.parts, *work.grid), (0, *(axis + 1 for axis in layout.order))
    )
    edges = [edge if fixed is None else fixed for edge, fixed in zip(work.edges, work.fixed, strict=True)]
    count = math.prod(edges)

    def place(item: Any) -> Position:
        inner = _position(item, edges, layout.order)
        return tuple(block * edge + at for block, edge, at in zip(blocks, edges, inner, strict=True))

    def read(item: Any) -> list[Any]:
        fills = cj.is_const(count) and count % (size * (layout.held or _TOGETHER)) == 0
        return x.read(place(item if fills else min(item, count - 1)), layout.ragged)

    def write(item: Any, values: list[Any], scale: Any) -> None:
        if is_real and item < count:
            codes.write(
                place(item), coding.words(values, [scale], outcome.scales.overall is not None), layout.ragged
            )

    together = [n * size + member for n in range(layout.held or _TOGETHER)]
    stride, extent = len(together) * size, cj.u32(0)
    starts = (
        (0,)
        if layout.held
        else range(part * stride, count, (1 if work.parts is None else work.parts) * stride)
    )
    for start in starts:
        runs = [read(start + item) for item in together]
        extent = cj.max(extent, *(coding.extent(value) for values in runs for value in values))
    if size == cj.PLANE_DIM:
        extent = cj.plane.max(extent)
    else:
        ((extent,),) = combined(lambda a, b: (cj.max(a[0], b[0]),), [(extent,)], size)
    scale = outcome.settle(tuple(blocks), part, extent, is_real and member == 0)
    if codes is not None:
        for start in starts:
            again = runs if layout.held else [read(start + item) for item in together]
            for item, values in zip(together, again, strict=True):
                write(start + item, values, scale)


@cj.kernel(checked=False)
def _measure_short(x: cj.Tensor, outcome: _Outcome, ragged: cj.Const[bool]) -> None:
    """For a CPU, and blocks that would not fill its lanes: each lane has one."""
    blocks, edge, extent = cj.position(), outcome.scales.block[-1], cj.u32(0)
    for along in range(edge):
        at = (*blocks[:-1], blocks[-1] * edge + along)
        extent = cj.max(extent, outcome.coding.extent(cj.f32(x.read_checked(at) if ragged else x[at])))
    outcome.settle(blocks, 0, extent, True)
