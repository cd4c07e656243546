"""A unit holds a few filters in registers and walks down a strip of the image, reading each row once.

A row adds to all the rows of the result that overlap it, so a window of those slides along in registers too:
their sums in the forward pass, and their gradients in the filter's.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions.depthwise_arrays import CHANNELS, COLUMNS, DEPTH, ROWS, Axis, Flat
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel


@dataclass(frozen=True)
class Strip:
    """A unit's work: `filters` neighbouring filters, at `columns` spaced columns."""

    axes: tuple[Axis, ...]
    group: tuple[int, int]  # the filters and the channels that one has
    filters: int
    columns: int
    ahead: int  # steps whose loads are in flight
    shift: int  # of the first input column in its vector
    most_lanes: int
    channels_last: bool
    sum_type: cj.DType

    @property
    def filter_shape(self) -> tuple[int, ...]:
        return (*(axis.taps for axis in self.axes), self.group[1])

    @property
    def weights(self) -> int:
        return self.filters * math.prod(self.filter_shape)

    @property
    def channels(self) -> int:
        return self.group[1] * cj.div_ceil(self.filters, self.group[0])

    @property
    def lag(self) -> int:
        """The steps between the first and the last that add to a row of the result."""
        return (self.axes[1].taps - 1) // self.axes[1].hop

    def products(self) -> Iterator[tuple[tuple[int, ...], int, tuple[int, int]]]:
        """Of a step: the input's place, the weight's number, and the result's place in the window."""
        _, down, across = self.axes
        weights = itertools.product(range(self.filters), *map(range, self.filter_shape))
        for number, (f, plane, i, j, c) in enumerate(weights):
            channel = f // self.group[0] * self.group[1] + c
            for q in range(self.columns):
                place = plane, i % down.hop, q * across.hop + j, channel
                yield place, number, (self.lag - i // down.hop, q * self.filters + f)


@cj.struct(frozen=True)
class Work:
    """An item is a band of a strip. A cube has `lanes` sets of filters, and `slots` items at a time."""

    lanes: cj.FastDivmod
    slots: cj.FastDivmod
    blocks: cj.FastDivmod  # of lanes, that cover the filters
    places: tuple[cj.FastDivmod, ...]  # strips, bands, and planes of an image
    items: Any
    filters: Any
    band: Any
    padding: tuple[Any, ...]


class _Unit:
    def __init__(self, work: Work, strip: Strip) -> None:
        own = cj.u32(cj.UNIT_POS)
        self.turn, block = divmod(cj.u32(cj.CUBE_POS), work.blocks)
        self.slot, self.lane = (
            divmod(own, work.lanes) if strip.channels_last else divmod(own, work.slots)[::-1]
        )
        self.cube_filter = cj.i32(block * work.lanes.divisor) * strip.filters
        self.filter = self.cube_filter + cj.i32(self.lane) * strip.filters
        self.works = (self.slot < work.slots.divisor) & (self.lane < work.lanes.divisor)
        self.works &= self.filter < work.filters


class _Columns:
    """Which of a strip's columns are inside an image. As bits they take one register, not one each."""

    def __init__(self, x: Flat, left: Any, columns: set[int]) -> None:
        self.places = {column: divmod(number, 32) for number, column in enumerate(sorted(columns))}
        self.words = [cj.u32(0)] * cj.div_ceil(len(columns), 32)
        for column, (word, bit) in self.places.items():
            self.words[word] |= cj.u32(x.has(COLUMNS, left + column)) << bit

    def inside(self, row_exists: Any) -> dict[int, Any]:
        words = [cj.select(row_exists, word, 0) for word in self.words]
        return {column: words[word] & 1 << bit != 0 for column, (word, bit) in self.places.items()}


class _Band:
    """An item's rows of x, a step at a time, and its rows of y."""

    def __init__(self, x: Flat, y: Flat, item: Any, unit: _Unit, work: Work, strip: Strip) -> None:
        self.x, self.y, self.strip = x, y, strip
        (_, down, across), (rest, run) = strip.axes, divmod(item, work.places[0])
        rest, band = divmod(rest, work.places[1])
        image, plane = map(cj.i32, divmod(rest, work.places[2]))
        corner = plane, down.first(band, work.band), across.first(run, strip.columns)
        origin = [
            k * axis.stride - pad for k, axis, pad in zip(corner, strip.axes, work.padding, strict=True)
        ]
        self.x_at = _in_vectors(x, (image, *origin, unit.filter // strip.group[0] * strip.group[1]))
        self.corner = image, *corner, unit.filter
        self.y_at = _in_vectors(y, self.corner)
        left = (y.shape[ROWS] - corner[1] + (down.spacing - 1)) // down.spacing
        self.rows = cj.select(unit.works & (item < work.items), cj.min(work.band, left), 0)
        self.x_rows = cj.select(self.rows > 0, (self.rows - 1) * down.hop + down.taps, 0)
        # Steps that only see the padding are left out.
        first = cj.clamp(-origin[1] // (down.hop * down.dilation), 0, strip.lag)
        self.steps = first, cj.select(self.rows > 0, self.rows + strip.lag, 0)
        self.x_offset, self.y_offset = x.offset(self.x_at), y.offset(self.y_at)
        self.inputs = {place: self._x_cell(*place) for place, _, _ in strip.products()}
        self.cells = sorted({cell for cell, _ in self.inputs.values()})
        self.x_columns = _Columns(x, self.x_at[COLUMNS], {cell[2] for cell in self.cells})
        self.y_columns = _Columns(y, self.y_at[COLUMNS], {column for column, _, _ in self.y_cells()})

    def _x_cell(self, plane: int, row: int, column: int, channel: int) -> tuple[tuple[int, ...], int]:
        """Which vector holds an input, and in which of its lanes."""
        cell = [plane, row, column * self.strip.axes[2].dilation + self.strip.shift, channel]
        cell[self.x.axis - 1], lane = divmod(cell[self.x.axis - 1], self.x.width)
        return tuple(cell), lane

    def read_x(self, step: Any) -> list[Any]:
        x, at, (deep, down, _) = self.x, self.x_at, self.strip.axes
        vectors = []
        for (plane, row), cells in itertools.groupby(self.cells, lambda cell: cell[:2]):
            number = step * down.hop + row
            below, behind = number * down.dilation, plane * deep.dilation
            exists = (number < self.x_rows) & x.has(ROWS, at[ROWS] + below) & x.has(DEPTH, at[DEPTH] + behind)
            offset = self.x_offset + below * x.steps[ROWS] + behind * x.steps[DEPTH]
            inside = self.x_columns.inside(exists)
            vectors += [x.read(_beside(x, offset, q, c), inside[q]) for _, _, q, c in cells]
        return vectors

    def x_numbers(self, vectors: list[Any]) -> dict[tuple[int, ...], Any]:
        numbers = {
            cell: self.x.numbers(v, self.strip.sum_type) for cell, v in zip(self.cells, vectors, strict=True)
        }
        return {place: numbers[cell][lane] for place, (cell, lane) in self.inputs.items()}

    def y_cells(self) -> Iterator[tuple[int, int, range]]:
        """For each vector of a row: its column, its channel, and the numbers of the results in it."""
        y, filters, spacing = self.y, self.strip.filters, self.strip.axes[2].spacing
        wide, deep = (1, y.width) if y.axis == CHANNELS else (y.width, 1)
        for q, f in itertools.product(range(0, self.strip.columns, wide), range(0, filters, deep)):
            first, apart = q * filters + f, 1 if y.axis == CHANNELS else filters
            yield q * spacing // wide, f // deep, range(first, first + y.width * apart, apart)

    def _y_row(self, row: Any) -> tuple[Any, Any]:
        offset = self.y_offset + row * self.strip.axes[1].spacing * self.y.steps[ROWS]
        return offset, self.y_columns.inside(cj.u32(row) < cj.u32(self.rows))

    def read_y(self, row: Any) -> list[Any]:
        offset, inside = self._y_row(row)
        return [self.y.read(_beside(self.y, offset, q, f), inside[q]) for q, f, _ in self.y_cells()]

    def y_numbers(self, vectors: list[Any]) -> list[Any]:
        numbers: dict[int, Any] = {}
        for (_, _, held), vector in zip(self.y_cells(), vectors, strict=True):
            numbers.update(zip(held, self.y.numbers(vector, self.strip.sum_type), strict=True))
        return [numbers[k] for k in sorted(numbers)]

    def read_like_y(self, array: cj.Tensor, row: Any) -> list[Any]:
        (image, plane, top, left, first), (_, down, across) = self.corner, self.strip.axes
        row = cj.select(cj.u32(row) < cj.u32(self.rows), top + row * down.spacing, -1)
        places = itertools.product(range(self.strip.columns), range(self.strip.filters))
        return [
            array.read_checked((image, plane, row, left + q * across.spacing, first + f)) for q, f in places
        ]

    def write_y(self, row: Any, values: list[Any]) -> None:
        offset, inside = self._y_row(row)
        for q, f, held in self.y_cells():
            self.y.write(_beside(self.y, offset, q, f), inside[q], [values[k] for k in held])


def _in_vectors(x: Flat, position: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(k // x.width if axis == x.axis else k for axis, k in enumerate(position))


def _beside(x: Flat, offset: Any, column: int, channel: int) -> Any:
    return x.moved(offset, (COLUMNS, column), (CHANNELS, channel))


def forward(
    x: Flat,
    w: Flat,
    y: Flat,
    work: Work,
    strip: cj.Const[Strip],
    epilogue: Epilogue,
    earlier: cj.Tensor | None,
) -> None:
    """`earlier` holds the sums over other taps, if the filter is taken in pieces."""
    unit = _Unit(work, strip)
    band = _Band(x, y, unit.turn * work.slots.divisor + unit.slot, unit, work, strip)
    (first, last), zeros = band.steps, [strip.sum_type(0)] * (strip.columns * strip.filters)
    loaded = [band.read_x(first + k) for k in range(strip.ahead)]
    weights = _weights(w, unit, work, strip)
    window = [list(zeros) for _ in range(strip.lag)]
    for start in range(first, last, strip.ahead):
        for k in cj.unroll(range(strip.ahead)):
            inputs, sums = band.x_numbers(loaded[k]), [list(row) for row in (*window, zeros)]
            loaded[k][:] = band.read_x(start + k + strip.ahead)
            addends = None if earlier is None else band.read_like_y(earlier, start + k - strip.lag)
            _add_to_results(sums, inputs, weights, strip)
            if addends is not None:
                sums[0] = [total + addend for total, addend in zip(sums[0], addends, strict=True)]
            results = [epilogue(total, (unit.filter + n % strip.filters,)) for n, total in enumerate(sums[0])]
            band.write_y(start + k - strip.lag, results)
            window = sums[1:]


def _add_to_results(sums: list[list[Any]], inputs: dict[Any, Any], weights: list[Any], strip: Strip) -> None:
    for place, weight, (row, number) in strip.products():
        sums[row][number] = cj.fma(inputs[place], weights[weight], sums[row][number])


def _add_to_weights(sums: list[Any], inputs: dict[Any, Any], window: list[list[Any]], strip: Strip) -> None:
    for place, weight, (row, number) in sorted(strip.products()):
        sums[weight] = cj.fma(inputs[place], window[row][number], sums[weight])


@cj.func
def _weights(w: Flat, unit: _Unit, work: Work, strip: Strip) -> list[Any]:
    """Through shared memory: a filter's taps are neighbours in `w`, and each unit wants other filters."""
    length = math.prod(strip.filter_shape)
    staged = cj.shared((strip.most_lanes * strip.filters, length | 1), strip.sum_type)
    own, tap = divmod(cj.i32(cj.UNIT_POS), length)
    count = cj.min(cj.i32(work.lanes.divisor) * strip.filters, work.filters - unit.cube_filter)
    count = cj.select(own < cj.CUBE_DIM // length, count, 0)
    offset = w.offset((unit.cube_filter + own, *unravel(tap, strip.filter_shape)))
    passes = tuple(range(0, len(staged), cj.CUBE_DIM // length))
    values = [w.read(w.moved(offset, (0, f)), own + f < count) for f in passes]
    for f, value in zip(passes, values, strict=True):
        if own + f < count:
            staged[own + f, tap] = w.numbers(value, strip.sum_type)[0]
    cj.sync_cube()
    first = cj.select(unit.works, unit.lane, 0) * strip.filters
    return [staged[first + f, k] for f in range(strip.filters) for k in range(length)]


def of_weights(x: Flat, parts: Flat, y: Flat, work: Work, strip: cj.Const[Strip]) -> None:
    """A cube sums over every item of its turns, into one of the (*w.shape, parts)."""
    cj.allow_next()
    unit, zero = _Unit(work, strip), strip.sum_type(0)
    sums, slots = [zero] * strip.weights, work.slots.divisor
    for item in range(unit.turn * slots + unit.slot, work.items, cj.u32(parts.shape[-1]) * slots):
        band = _Band(x, y, cj.u32(item), unit, work, strip)
        first, last = band.steps
        loaded = [[band.read_x(first + k), band.read_y(first + k)] for k in range(strip.ahead)]
        window = [band.y_numbers(band.read_y(first - back)) for back in range(strip.lag, 0, -1)]
        for start in range(first, last, strip.ahead):
            for k in cj.unroll(range(strip.ahead)):
                inputs, rows = band.x_numbers(loaded[k][0]), [*window, band.y_numbers(loaded[k][1])]
                loaded[k][0][:] = band.read_x(start + k + strip.ahead)
                loaded[k][1][:] = band.read_y(start + k + strip.ahead)
                _add_to_weights(sums, inputs, rows, strip)
                window = rows[1:]
    _add_slots(sums, parts, unit, work, strip)


@cj.func
def _add_slots(sums: list[Any], parts: Flat, unit: _Unit, work: Work, strip: Strip) -> None:
    """A filter at a time, to keep the shared memory small."""
    length, lanes, slots = math.prod(strip.filter_shape), work.lanes.divisor, work.slots.divisor
    handed = cj.shared((length, cj.CUBE_DIM + 1), strip.sum_type)
    lane_step, slot_step = (1, lanes) if strip.channels_last else (slots, 1)
    for f in cj.unroll(range(strip.filters)):
        for k in cj.unroll(range(length)):
            handed[k, cj.UNIT_POS] = sums[f * length + k]
        cj.sync_cube()
        for task in range(cj.UNIT_POS, lanes * length, cj.CUBE_DIM):
            lane, tap = divmod(cj.i32(task), length)
            total = strip.sum_type(0)
            for slot in range(slots):
                total += handed[tap, lane * lane_step + slot * slot_step]
            place = unit.cube_filter + lane * strip.filters + f, *unravel(tap, strip.filter_shape)
            parts.write(parts.offset((*place, cj.i32(unit.turn))), place[0] < work.filters, [total])
        cj.sync_cube()
