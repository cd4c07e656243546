"""One pass, in which a cube takes a tile of `(outer * length, inner)`. Scans may start anywhere in it."""

import itertools
import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.scans.problem import Problem
from cubejit.ops.scans.records import Records
from cubejit.ops.scans.tiled_kernel import Extents, Tiling, scan_tiles

_UNITS = 256
_REGISTERS = 32  # for a unit's items
_CPU_REGISTERS = 8
_AHEAD = 4 << 20  # bytes between the tile that a cube reads and the one that it asks the cache for
_NARROW = 8  # with fewer columns, a unit takes whole rows
_ROW_BYTES = 128  # of a tile, if the array is as wide
_LEAST_FILL = 0.7  # of tiles that hold whole scans, and so need nothing from each other


@dataclass(frozen=True)
class Tiled:
    tiling: Tiling
    polls: bool  # whether a cube may wait for another

    @staticmethod
    def of(problem: Problem) -> "Tiled":
        target, inner = problem.device.target, problem.inner
        across = math.gcd(problem.lanes, inner)
        along = problem.lanes // across
        if is_narrow := inner == 1 or (inner < _NARROW and along * inner * problem.words <= 2 * _REGISTERS):
            across, width = inner, 1
        else:
            columns = min(inner, _ROW_BYTES // min(x.dtype.size for x in problem.inputs))
            along, width = 1, min(target.plane_dim, _power_of_two(cj.div_ceil(columns, across)))
        registers = _CPU_REGISTERS if problem.is_on_cpu else _REGISTERS
        stripes, depth = max(1, registers // (along * across * problem.words)), target.plane_dim // width
        planes = (
            1 if problem.outer * problem.length <= stripes * depth * along else _UNITS // target.plane_dim
        )
        radix = max(planes, min(32, planes * target.plane_dim // _power_of_two(width * across)))
        tiling = Tiling(along, across, width, depth, stripes, planes, radix, is_narrow)
        return Tiled(tiling, target.has("progress") and target.has("atomic64"))

    def run(self, problem: Problem) -> None:
        tiling, length, rows = self.tiling, problem.length, problem.outer * problem.length
        whole = tiling.rows - tiling.rows % math.lcm(length, tiling.along)
        is_alone = rows <= tiling.rows or whole >= _LEAST_FILL * tiling.rows
        span = whole if is_alone and rows > tiling.rows else tiling.rows
        down, across = -(-rows // span), -(-problem.inner // tiling.columns)
        ahead = _AHEAD // (span * tiling.columns * sum(x.dtype.size for x in problem.inputs))
        extents = Extents.of(problem, tiling, span, across, 0 if is_alone else ahead)
        lanes = math.gcd(problem.lanes, tiling.along * tiling.across)
        given = problem.operator, problem.arrays(lanes), tiling, extents
        units = tiling.planes * tiling.depth * tiling.width
        if is_alone:
            scan_tiles[down * across, units](*given, None, None)
            return
        levels = 1
        while tiling.radix**levels < -(-length // span):
            levels += 1
        counts = [down // tiling.radix**level for level in range(levels)]
        *starts, count = itertools.accumulate(counts, initial=0)
        shape = count, across * tiling.columns * problem.words
        if self.polls:
            memory = problem.device.empty(math.prod(shape) + 1, cj.u64)
            _clear[cj.div_ceil(memory.size, _UNITS), _UNITS](memory)
            records = Records(memory[:-1].reshape(shape), tuple(starts), tiling.radix, None)
            scan_tiles[down * across, units](*given, records, memory[-1:].view(cj.u32))
            return
        words = problem.device.empty(shape, cj.u32)
        for stage, tiles in enumerate([*counts, down]):
            scan_tiles[tiles * across, units](
                *given, Records(words, tuple(starts), tiling.radix, stage), None
            )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@cj.kernel
def _clear(memory: cj.Tensor) -> None:
    cj.allow_next()
    memory.write_checked(cj.ABSOLUTE_POS, 0)
