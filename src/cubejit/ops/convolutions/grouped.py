"""Groups of up to 32 channels of 16-bit floats, on the matrix units. This file chooses the tiles."""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.convolutions.depthwise_arrays import (
    CHANNELS,
    COLUMNS,
    ROWS,
    Axis,
    Flat,
    as_flat,
    fits_32_bits,
    in_parts,
    in_three_dimensions,
    is_small,
    registers_for,
    resident_cubes,
    widest,
)
from cubejit.ops.convolutions.grouped_kernel import SIDE, VECTOR, Tiling, Work, forward, of_weights
from cubejit.ops.convolutions.problem import Convolution
from cubejit.ops.products.cpu import evenly
from cubejit.ops.products.registers import with_registers

_MOST_HELD = 150  # registers, of a lane's weights or their sums


def can_run(problem: Convolution) -> bool:
    group = problem.w.shape[-1]
    is_square = len(problem.w) == problem.groups * group and 2 * SIDE % group == 0
    has_units = problem.x.dtype.size == 2 and (SIDE, VECTOR, SIDE) in problem.target.mma_shapes
    if not (is_square and has_units and len(problem.taps) < 3):
        return False
    spatial = in_three_dimensions(problem)
    side_by_side = (len(spatial.y) + SIDE) * _period(spatial) * spatial.window.stride[-1]
    return fits_32_bits(problem) and side_by_side < 2**30 and bool(candidates(problem))


def suits(problem: Convolution) -> bool:
    return problem.groups > 1 and problem.w.shape[-1] > 1


def candidates(problem: Convolution) -> list["Grouped"]:
    depth, rows = max(SIDE, problem.w.shape[-1]), in_three_dimensions(problem).y.shape[ROWS]
    held = math.prod(problem.taps) * depth // (2 if problem.of_weights else 4)

    def way(most_rows: int, most_planes: int) -> Grouped:
        tall = evenly(rows, most_rows)
        together = max(n for n in range(1, 8) if tall % n == 0)
        registers = registers_for(held + 56 + (0 if problem.of_weights else 8 * together))
        planes = evenly(cj.div_ceil(len(problem.w), depth), most_planes * SIDE // depth) * depth // SIDE
        return Grouped(tall, together, max(registers, 96), planes)

    ways = [way(8, 4), way(4, 4), way(2, 2)]
    if is_small(problem):
        ways.reverse()
    fitting = [each for each in ways if each.tiling(problem).shared_bytes <= problem.target.shared_bytes]
    return list(dict.fromkeys(fitting)) if held <= _MOST_HELD else []


@dataclass(frozen=True)
class Grouped:
    rows: int  # of a tile
    together: int
    registers: int = 128
    planes: int = 4

    def tiling(self, problem: Convolution) -> Tiling:
        _, down, across = Axis.of(in_three_dimensions(problem))
        return Tiling(down, across, problem.w.shape[-1], self.planes, self.rows, self.together)

    def run(self, problem: Convolution) -> None:
        tiling, problem = self.tiling(problem), in_three_dimensions(problem)
        (images, _, rows, columns, channels), period = problem.y.shape, _period(problem)
        blocks, down, units = (
            cj.div_ceil(channels, tiling.channels),
            cj.div_ceil(rows, tiling.rows),
            problem.target.plane_dim * self.planes,
        )
        tiles = down * cj.div_ceil((images - 1) * period + columns, SIDE)
        resident = resident_cubes(problem.target, units, self.registers, tiling.shared_bytes)
        wanted = evenly(tiles, max(1, resident // blocks))
        periods = cj.FastDivmod(period * tiling.across.stride), cj.FastDivmod(period)
        x, y, padding = (
            _vectors(problem.x),
            _vectors(problem.y),
            tuple(map(cj.i32, problem.window.padding[1:])),
        )

        def launch(w: cj.Array, turns: int) -> None:
            counts = cj.i32(tiles), cj.i32(turns), cj.i32(channels)
            work = Work(cj.FastDivmod(blocks), cj.FastDivmod(down), periods, *counts, padding)
            function, more = (of_weights, ()) if problem.of_weights else (forward, (problem.epilogue,))
            kernel = with_registers(function, self.registers)
            kernel[blocks * turns, units](x, as_flat(w, most=2), y, work, tiling, *more)

        if problem.of_weights:
            in_parts(problem, wanted, launch)
        else:
            launch(problem.w, wanted)


def _period(problem: Convolution) -> int:
    """The columns of y from one image to the next, whose padding the last taps may fall in."""
    across, padding, columns = Axis.of(problem)[-1], problem.window.padding[-1], problem.y.shape[COLUMNS]
    reach = across.reach(columns)
    shared = max(problem.x.shape[COLUMNS] + padding, reach - padding)
    return max(columns, cj.div_ceil(min(reach, shared), across.stride))


def _vectors(x: cj.Array) -> Flat:
    return as_flat(x, most=VECTOR if widest(x, CHANNELS) == VECTOR else 1, packed=False)
