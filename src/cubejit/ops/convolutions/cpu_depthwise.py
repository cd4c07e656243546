"""Convolutions on a CPU with one channel for each filter.

The units lie along the axis that is contiguous: the channels, or else the last spatial one. Each goes down a
*line* of pixels along the spatial axis before that, and uses what it reads for all the taps along the line.
"""

import math
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions.problem import Convolution
from cubejit.ops.parts import splitting
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.products.cpu import evenly, tile_width

_PART_BYTES = 256 << 10
_MOST_TAPS = 16  # along a line: they are unrolled


def suits(problem: Convolution) -> bool:
    return (
        problem.groups == problem.x.shape[-1] == len(problem.w) > 1 and max(problem.taps[-2:]) <= _MOST_TAPS
    )


@cj.struct(frozen=True)
class _Lines:
    """The arrays, with the line's axis last but one and the units' axis last.

    Stride, dilation and padding are given for every axis. The filter has one tap along images and channels.
    """

    x: Any
    y: Any
    taps: cj.Const[tuple[int, ...]]
    stride: cj.Const[tuple[int, ...]]
    dilation: cj.Const[tuple[int, ...]]
    padding: cj.Const[tuple[int, ...]]
    channel_axis: cj.Const[int]

    def read(self, pixel: list[Any], tap: list[Any], dtype: cj.DType) -> Any:
        """A tap of a pixel. Along the line, `tap` counts elements, not steps of the dilation."""
        dilation = (*self.dilation[:-2], 1, self.dilation[-1])
        axes = zip(pixel, self.stride, tap, dilation, self.padding, strict=True)
        source = tuple(at * stride + step * by - padding for at, stride, step, by, padding in axes)
        return cj.cast(self.x.read_checked(source), dtype)

    def tap(self, number: Any, along_line: int) -> list[Any]:
        """`number` counts the taps of the other axes."""
        *outer, last = unravel(number, (*self.taps[:-2], self.taps[-1]))
        steps = [0 if size == 1 else at for at, size in zip((*outer, 0, last), self.taps, strict=True)]
        return [*steps[:-2], along_line, steps[-1]]

    @property
    def other_taps(self) -> int:
        return math.prod(self.taps) // self.taps[-2]


@dataclass(frozen=True)
class Depthwise:
    def run(self, problem: Convolution) -> None:
        x, window, target, dtype = problem.x, problem.window, problem.target, problem.sum_type
        channel = x.ndim - 1
        is_last = x.shape[-2] == 1 or abs(x.steps[-1]) <= abs(x.steps[-2])
        order = list(range(x.ndim)) if is_last else [channel, *range(channel)]
        if not is_last and x.ndim > 3:  # each image's channels in turn, as in memory
            order[:2] = 0, channel

        def per_axis(spatial: tuple[int, ...], other: int) -> tuple[int, ...]:
            return tuple((other, *spatial, other)[axis] for axis in order)

        taps, y = per_axis(problem.taps, 1), problem.y.transpose(*order)
        geometry = per_axis(window.stride, 1), per_axis(window.dilation, 1), per_axis(window.padding, 0)
        lines = _Lines(x.transpose(*order), y, taps, *geometry, order.index(channel))
        # As (taps along each axis but the channels', and there the channels).
        w = problem.w[:, ..., 0].transpose(*range(1, channel), 0)[None].transpose(*order)
        units = tile_width(target, dtype, y.shape[-1])
        while units * dtype.size > target.vector_bytes and -y.shape[-1] % units > y.shape[-1] // 6:
            units //= 2
        across, count = cj.div_ceil(y.shape[-1], units), math.prod(y.shape[:-2])
        if not problem.of_weights:
            weights = x.device.empty(w.shape, dtype)
            _convert.over(w.shape)(w, weights)
            room = target.vector_registers * target.vector_bytes // (2 * units * dtype.size)
            is_light = taps[-2] <= 3 and y.shape[-2] > 16  # and so bound by memory, which likes short steps
            pixels = evenly(y.shape[-2], min(room, 4 if is_light else 8))
            _forward[count, units](lines, weights, problem.epilogue, pixels)
        elif is_last:
            # A part's lines stay in the cache for all its cubes, and the sums take less room than y.
            wanted = max(4 * target.processors, x.nbytes // _PART_BYTES)
            parts = max(1, min(wanted, count, y.nbytes // splitting.part_bytes(w.shape, dtype)))
            sums = splitting.new_parts(w, parts, dtype)
            _gradient_by_lanes[(across, lines.other_taps, parts), units](lines, sums)
            splitting.add_up(sums, w, Epilogue())
        else:
            _gradient_by_cubes[(lines.other_taps, len(problem.w)), units](lines, w, dtype)


@cj.kernel(checked=False)
def _convert(x: cj.Tensor, out: cj.Tensor) -> None:
    out[cj.position()] = cj.cast(x[cj.position()], out.dtype)


def _with_channel(lines: _Lines, position: list[Any], channel: Any) -> tuple[Any, ...]:
    return tuple(channel if axis == lines.channel_axis else at for axis, at in enumerate(position))


@cj.kernel(checked=False)
def _forward(lines: _Lines, w: cj.Tensor, epilogue: Epilogue, pixels: cj.Const[int]) -> None:
    """A unit takes so many `pixels` of its line at a time."""
    y, stride, dilation = lines.y, lines.stride[-2], lines.dilation[-2]
    outer = unravel(cj.CUBE_POS_X, y.shape[:-2])
    needed = sorted({p * stride + t * dilation for p in range(pixels) for t in range(lines.taps[-2])})
    for first in range(0, y.shape[-2], pixels):
        for start in range(0, y.shape[-1], cj.CUBE_DIM):
            lane, sums = start + cj.UNIT_POS, [w.dtype(0)] * pixels
            channel = (*outer, 0, lane)[lines.channel_axis]
            for other in range(lines.other_taps):
                values = {
                    at: lines.read([*outer, first, lane], lines.tap(other, at), w.dtype) for at in needed
                }
                for t in cj.unroll(range(lines.taps[-2])):
                    weight = w.read_checked(_with_channel(lines, lines.tap(other, t), channel))
                    reads = [values[p * stride + t * dilation] for p in range(pixels)]
                    sums[:] = [cj.fma(x, weight, total) for x, total in zip(reads, sums, strict=True)]
            for p, total in enumerate(sums):
                y.write_checked((*outer, first + p, lane), cj.cast(epilogue(total, (channel,)), y.dtype))


@cj.func
def _add_line(sums: list[Any], lines: _Lines, outer: list[Any], lane: Any, other: Any) -> None:
    """Adds one line's share to the gradients of the taps along it."""
    dtype = sums[0].dtype
    if lane < lines.y.shape[-1]:
        for at in range(lines.y.shape[-2]):
            pixel = [*outer, at, lane]
            factor = cj.cast(lines.y[*pixel], dtype)
            values = [
                lines.read(pixel, lines.tap(other, t * lines.dilation[-2]), dtype) for t in range(len(sums))
            ]
            sums[:] = [cj.fma(value, factor, total) for value, total in zip(values, sums, strict=True)]


@cj.kernel(checked=False)
def _gradient_by_lanes(lines: _Lines, parts: cj.Tensor) -> None:
    """Each unit has a channel, and each cube a part of the lines."""
    lane, other, shape = cj.ABSOLUTE_POS_X, cj.CUBE_POS_Y, lines.y.shape[:-2]
    sums, count = [parts.dtype(0)] * lines.taps[-2], math.prod(shape)
    for line in range(count * cj.CUBE_POS_Z // len(parts), count * (cj.CUBE_POS_Z + 1) // len(parts)):
        _add_line(sums, lines, list(unravel(line, shape)), lane, other)
    for t, total in enumerate(sums):
        parts[cj.CUBE_POS_Z].write_checked(_with_channel(lines, lines.tap(other, t), lane), total)


@cj.kernel(checked=False)
def _gradient_by_cubes(lines: _Lines, w: cj.Tensor, dtype: cj.DType) -> None:
    """Each cube has a channel."""
    other, channel = cj.CUBE_POS_X, cj.CUBE_POS_Y
    shape = _with_channel(lines, list(lines.y.shape[:-2]), 1)
    sums, handed = [dtype(0)] * lines.taps[-2], cj.shared((lines.taps[-2], cj.CUBE_DIM), dtype)
    for line in range(math.prod(shape)):
        outer = list(_with_channel(lines, list(unravel(line, shape)), channel))
        for start in range(0, lines.y.shape[-1], cj.CUBE_DIM):
            _add_line(sums, lines, outer, start + cj.UNIT_POS, other)
    for t, total in enumerate(sums):
        handed[t, cj.UNIT_POS] = total
    cj.sync_cube()
    if cj.UNIT_POS == 0:
        for t in range(len(sums)):
            total = dtype(0)
            for share in handed[t]:
                total += share
            w[_with_channel(lines, lines.tap(other, t), channel)] = cj.cast(total, w.dtype)
