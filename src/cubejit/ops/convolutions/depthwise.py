"""Depthwise convolutions and small groups on plain arithmetic, for any GPU. This file cuts up the work."""

import itertools
import math
from dataclasses import dataclass, replace

import cubejit as cj
from cubejit.ops.convolutions.depthwise_arrays import (
    CHANNELS,
    COLUMNS,
    Axis,
    Flat,
    as_flat,
    fits_32_bits,
    in_parts,
    in_three_dimensions,
    is_channels_last,
    is_small,
    registers_for,
    resident_cubes,
    widest,
)
from cubejit.ops.convolutions.depthwise_kernel import Strip, Work, forward, of_weights
from cubejit.ops.convolutions.problem import Convolution
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.products.cpu import evenly
from cubejit.ops.products.registers import with_registers

_MOST_CHANNELS = 8  # of a group
_WEIGHT_BYTES = 400  # the most of a unit's registers that one filter takes
_SHORTEST_BAND = 7  # times the steps that it takes to start one


def can_run(problem: Convolution) -> bool:
    if not (problem.w.shape[-1] <= _MOST_CHANNELS and fits_32_bits(problem)):
        return False
    has_room = problem.y.nbytes <= problem.x.nbytes + problem.w.nbytes or problem.y.dtype is problem.sum_type
    return problem.of_weights or has_room or len(_pieces(problem)) == 1


def suits(problem: Convolution) -> bool:
    """Unless a group is large enough to be a matrix product of its own."""
    filters, channels = len(problem.w) // problem.groups, problem.w.shape[-1]
    return filters * channels <= (64 if problem.groups > 1 else 1)


def candidates(problem: Convolution) -> list["Depthwise"]:
    piece = _pieces(problem)[0]
    weights = piece.w[0].size * problem.sum_type.size // 4
    long = min(7, 8, key=lambda n: cj.div_ceil(piece.y.shape[COLUMNS], n) * n)
    if not is_channels_last(piece.x):
        width = widest(piece.y, COLUMNS)
        blocks = [(1, width), (1, 2 * width), (1, width // 2 if width > 2 else 4 * width)]
    elif weights <= 12:
        blocks = [(4, 2), (2, long), (2, 4)]
    elif weights <= 36:
        blocks = [(2, 4), (2, long), (1, long)]
    else:
        blocks = [(1, long), (1, 4), (1, 2)]
    if is_small(problem):
        blocks = [(1, 2), *blocks[::2]]
    return list(dict.fromkeys(Depthwise(*block).fitted(piece) for block in blocks))


def _pieces(problem: Convolution) -> list[Convolution]:
    """Convolutions in three dimensions, with parts of the taps that are small enough for registers."""
    problem = in_three_dimensions(problem)
    nbytes = min(_WEIGHT_BYTES, problem.target.shared_bytes // (Depthwise.units + 1))
    room = nbytes // (problem.sum_type.size * problem.w.shape[-1])
    cuts: list[list[slice]] = []
    for taps, most in zip(problem.taps[::-1], (max(4, room // 3), 13, 5), strict=True):
        length = evenly(taps, min(room, most))
        cuts.insert(0, [slice(first, first + length) for first in range(0, taps, length)])
        room //= length

    def piece(cut: tuple[slice, ...]) -> Convolution:
        window = problem.window
        padding = [
            p - part.start * d for part, p, d in zip(cut, window.padding, window.dilation, strict=True)
        ]
        return replace(problem, w=problem.w[:, *cut], window=replace(window, padding=tuple(padding)))

    return list(map(piece, itertools.product(*cuts)))


@dataclass(frozen=True)
class Depthwise:
    """The most filters that a unit takes, its columns, and the steps that it loads ahead."""

    filters: int
    columns: int
    ahead: int = 1
    registers: int = 128
    waves: float = 4  # how many times the units should fill the device, if that leaves bands long
    units: int = 128

    def fitted(self, piece: Convolution) -> "Depthwise":
        """Narrower if registers run out, and otherwise loading as far ahead as they allow."""
        x, y, strip = self._strip(piece)
        products, words = list(strip.products()), piece.sum_type.size // 4
        inputs, results = len({place for place, _, _ in products}), strip.columns * strip.filters
        loading = inputs * _registers_each(x) + piece.of_weights * results * _registers_each(y)
        fixed = (
            (strip.weights + (strip.lag + 1) * results + min(inputs, 24)) * words + 20 + 8 * piece.of_weights
        )
        if fixed + loading > 240 and self.columns > 1:
            return replace(self, columns=self.columns // 2).fitted(piece)
        least = 2 if loading <= (16 if piece.of_weights else 20) and fixed + 2 * loading <= 240 else 1
        registers = registers_for(int(fixed + least * loading))
        ahead = max(1, min(max(least, int((registers - fixed - 6) / loading)), 4, 800 // len(products)))
        units = 256 if strip.filters == 4 and registers <= 128 else 128
        waves = 1 if piece.of_weights or (units == 256 and ahead > 2) else self.waves
        return replace(self, ahead=ahead, registers=registers, waves=waves, units=units)

    def run(self, problem: Convolution) -> None:
        *firsts, last = pieces = _pieces(problem)
        if problem.of_weights:
            for piece in pieces:
                self._of_weights(piece)
            return
        sums, earlier = _for_sums(last) if firsts else last.y, None
        for piece in firsts:
            self._forward(replace(piece, y=sums, epilogue=Epilogue()), earlier)
            earlier = sums
        self._forward(last, earlier)

    def _forward(self, piece: Convolution, earlier: cj.Array | None) -> None:
        x, y, strip = self._strip(piece)
        work, blocks, turns = self._work(piece, strip)
        launch = with_registers(forward, self.registers)[blocks * turns, self.units]
        launch(x, as_flat(piece.w), y, work, strip, piece.epilogue, earlier)

    def _of_weights(self, piece: Convolution) -> None:
        x, y, strip = self._strip(piece)
        work, blocks, turns = self._work(piece, strip)
        kernel = with_registers(of_weights, self.registers)
        in_parts(
            piece,
            evenly(turns, max(1, self._resident(piece) // blocks)),
            lambda parts, count: kernel[blocks * count, self.units](x, as_flat(parts), y, work, strip),
        )

    def _resident(self, problem: Convolution) -> int:
        return resident_cubes(problem.target, self.units, self.registers)

    def _strip(self, problem: Convolution) -> tuple[Flat, Flat, Strip]:
        window, count = problem.window, len(problem.w)
        axes = Axis.of(problem)
        group, across = (count // problem.groups, problem.w.shape[-1]), axes[2]
        filters = max(
            n for n in range(1, self.filters + 1) if count % n == 0 and 0 in (n % group[0], group[0] % n)
        )
        last = is_channels_last(problem.x)
        most_lanes = 64 if last and filters * problem.w[0].size <= 40 else 32
        strip = Strip(axes, group, filters, self.columns, self.ahead, 0, most_lanes, last, problem.sum_type)
        x = _vectors(problem.x, strip.channels, self.columns * across.stride if across.dilation == 1 else 1)
        y = _vectors(problem.y, filters, self.columns if across.spacing == 1 else 1)
        return x, y, replace(strip, shift=-window.padding[2] % x.width if x.axis == COLUMNS else 0)

    def _work(self, problem: Convolution, strip: Strip) -> tuple[Work, int, int]:
        images, planes, rows, columns, filters = problem.y.shape
        sets, strips = filters // strip.filters, strip.axes[2].runs(columns, strip.columns)
        filling = self._resident(problem) * self.units / (images * planes * strips * sets)
        long = rows / (_SHORTEST_BAND * max(1, strip.lag))
        wanted, spacing = min(self.waves * filling, max(filling, long)), strip.axes[1].spacing
        band = cj.div_ceil(rows, spacing * max(1, int(wanted / spacing)))
        bands = strip.axes[1].runs(rows, band)
        items = images * planes * bands * strips
        if strip.channels_last:
            lanes = max(
                range(1, min(sets, strip.most_lanes) + 1), key=lambda n: self._yield(problem, strip, n)
            )
        else:
            lanes = min(sets, strip.most_lanes, max(1, self.units // (items // images)))
        slots, blocks = self.units // lanes, cj.div_ceil(sets, lanes)
        if not strip.channels_last and strips <= min(slots, 32):
            slots -= slots % strips  # cubes that share a row would each write parts of its sectors
        work = Work(
            cj.FastDivmod(lanes),
            cj.FastDivmod(slots),
            cj.FastDivmod(blocks),
            tuple(map(cj.FastDivmod, (strips, bands, planes))),
            cj.u32(items),
            cj.i32(filters),
            cj.i32(band),
            tuple(map(cj.i32, problem.window.padding)),
        )
        return work, blocks, cj.div_ceil(items, slots)

    def _yield(self, problem: Convolution, strip: Strip, lanes: int) -> float:
        """The share of the units that work, less a charge for reading short or ragged pieces of a pixel."""
        sets, nbytes = len(problem.w) // strip.filters, lanes * strip.channels * problem.x.dtype.size
        busy = self.units // lanes * sets / cj.div_ceil(sets, lanes) / self.units
        waste = 0 if lanes == sets else 8 + 2 * (32 - math.gcd(nbytes, 32)) + 8 * (nbytes % 128 > 0)
        return busy * nbytes / (nbytes + waste)


def _vectors(x: cj.Array, channels: int, columns: int) -> Flat:
    """For units that start at multiples of so many channels and columns."""
    return (
        as_flat(x, CHANNELS, channels, fixed=COLUMNS) if is_channels_last(x) else as_flat(x, COLUMNS, columns)
    )


def _registers_each(x: Flat) -> float:
    return max(x.dtype.size / 4, 1 / x.width)


def _for_sums(problem: Convolution) -> cj.Array:
    """The result itself if its type can hold unfinished sums, or else scratch in its layout."""
    y = problem.y
    if y.dtype is problem.sum_type:
        return y
    if is_channels_last(y):
        return y.device.empty(y.shape, problem.sum_type)
    return y.device.empty((len(y), y.shape[-1], *y.shape[1:-1]), problem.sum_type).transpose(0, 2, 3, 4, 1)
