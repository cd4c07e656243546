"""One pass, in which a cube takes a tile of `(outer * length, inner)`. Scans may start anywhere in it."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import position
from cubejit.ops.parts.sizes import power_above
from cubejit.ops.scans import staged, striped
from cubejit.ops.scans.problem import Arrays, Operator, Problem
from cubejit.ops.scans.records import Records
from cubejit.ops.scans.tiles import Extents, Tile, Tiling

_UNITS = 256
# A staged cube's units, and the shared memory of each. More would leave the nearest cache too little.
_FOR_FEW_COLUMNS, _FOR_MORE_COLUMNS, _FOR_SMALL_ARRAYS = (512, 96), (256, 128), (256, 32)
_FEW_COLUMNS = 8
_SMALL_ARRAY, _SHORT_SCAN = 1 << 20, 256  # items; small tiles of short scans still need no records
_STAGED_ROW_BYTES = 192  # at most
_MOST_ALONG = 64
_REGISTERS = 64  # for a unit's stripes
_LINE = 128  # bytes of a row in a stripe, if the array is as wide
_CPU_REGISTERS = 8
_CPU_NARROW = 8  # a unit takes all of a row up to this long
_LEAST_FILL = 0.7  # of tiles that hold whole scans, and so need nothing from each other


@dataclass(frozen=True)
class Tiled:
    scan: Callable[..., None]  # of one tile
    tiling: Tiling
    polls: bool  # whether a cube may wait for another

    @staticmethod
    def of(problem: Problem) -> "Tiled":
        target = problem.device.target
        polls = target.has("progress") and target.has("atomic64")
        row_bytes = problem.inner * problem.inputs[0].dtype.size
        has_room = problem.inner * problem.words * 2 * _UNITS <= target.shared_bytes
        if row_bytes <= _STAGED_ROW_BYTES and row_bytes != _LINE and has_room and not problem.is_on_cpu:
            return Tiled(staged.scan, _staged_tiling(problem), polls)
        return Tiled(striped.scan, _striped_tiling(problem), polls)

    @property
    def is_staged(self) -> bool:
        return self.scan is staged.scan

    def run(self, problem: Problem) -> None:
        tiling, length, rows = self.tiling, problem.length, problem.outer * problem.length
        grain = tiling.lanes // math.gcd(tiling.lanes, problem.inner)  # the rows that fill whole vectors
        whole = tiling.rows if rows <= tiling.rows else tiling.rows - tiling.rows % math.lcm(length, grain)
        is_alone = whole >= _LEAST_FILL * tiling.rows
        span = whole if is_alone else tiling.rows
        down, across = cj.div_ceil(rows, span), cj.div_ceil(problem.inner, tiling.columns)
        extents = Extents.of(problem, tiling, span, (down, across))

        def launch(tiles: int, records: Records | None = None, tickets: cj.Array | None = None) -> None:
            grid = _scan_tiles[tiles * across, tiling.planes * tiling.depth * tiling.width]
            grid(self.scan, problem.operator, problem.arrays(tiling.lanes), tiling, extents, records, tickets)

        if is_alone:
            return launch(down)
        levels = next(n for n in itertools.count(1) if tiling.radix**n * span >= length)
        counts = [down // tiling.radix**level for level in range(levels)]
        *starts, count = itertools.accumulate(counts, initial=0)
        shape = count, across * tiling.columns * problem.words
        if self.polls:
            memory = problem.device.empty(math.prod(shape) + 1, cj.u64)
            _clear[cj.div_ceil(memory.size, _UNITS), _UNITS](memory)
            records = Records(memory[:-1].reshape(shape), tuple(starts), tiling.radix, None)
            return launch(down, records, memory[-1:].view(cj.u32))
        words = problem.device.empty(shape, cj.u32)
        for stage, tiles in enumerate([*counts, down]):
            launch(tiles, Records(words, tuple(starts), tiling.radix, stage))
        return None


def _staged_tiling(problem: Problem) -> Tiling:
    target, inner = problem.device.target, problem.inner
    pairs = zip(problem.inputs, problem.outputs, strict=True)
    item_bytes = sum(x.dtype.size + out.dtype.size * (out.dtype is not x.dtype) for x, out in pairs)
    is_small = problem.inputs[0].size <= _SMALL_ARRAY and problem.length * inner <= _SHORT_SCAN
    units, room = (
        _FOR_SMALL_ARRAYS if is_small else _FOR_FEW_COLUMNS if inner <= _FEW_COLUMNS else _FOR_MORE_COLUMNS
    )
    units, width = min(units, target.max_cube_units), min(target.plane_dim, power_above(inner))
    room = min(room, target.shared_bytes // (2 * units))
    along = cj.clamp(room * width // (item_bytes * inner), 1, _MOST_ALONG)
    along = along - 1 | 1 if width < target.plane_dim else along  # an odd step spreads over the banks
    return _tiling(problem, units, along, cj.div_ceil(inner, width), width, inner)


def _striped_tiling(problem: Problem) -> Tiling:
    inner, lanes = problem.inner, math.gcd(problem.lanes, problem.inner)
    if problem.is_on_cpu and inner <= _CPU_NARROW:
        return _tiling(problem, _UNITS, max(1, _CPU_REGISTERS // (inner * problem.words)), inner, 1, inner)
    columns = min(inner, _LINE // min(x.dtype.size for x in problem.inputs))
    width = min(problem.device.target.plane_dim, power_above(cj.div_ceil(columns, lanes)))
    # Ragged rows end within sectors at a tile's sides, so their tiles are wider.
    across = lanes if lanes == problem.lanes else max(lanes, 2)
    along = (_CPU_REGISTERS if problem.is_on_cpu else _REGISTERS) // (across * problem.words)
    needed = power_above(cj.div_ceil(problem.outer * problem.length * width, _UNITS))
    return _tiling(problem, _UNITS, cj.clamp(along, 1, needed), across, width, None)


def _tiling(problem: Problem, units: int, along: int, across: int, width: int, inner: int | None) -> Tiling:
    plane_dim = problem.device.target.plane_dim
    depth = plane_dim // width
    planes = 1 if problem.outer * problem.length <= depth * along else units // plane_dim
    radix = max(planes, min(32, planes * plane_dim // power_above(width * across)))
    lanes = math.gcd(problem.lanes, planes * depth * along * inner if inner else problem.inner)
    return Tiling(along, across, width, depth, planes, radix, inner, lanes)


@cj.kernel
def _clear(memory: cj.Tensor) -> None:
    cj.allow_next()
    memory.write_checked(cj.ABSOLUTE_POS, 0)


@cj.kernel(checked=False)
def _scan_tiles(
    scan: cj.Const[Any],
    operator: Operator,
    arrays: Arrays,
    tiling: cj.Const[Tiling],
    extents: Extents,
    records: Records | None,
    tickets: cj.Tensor | None,
) -> None:
    cj.wait_for_previous()
    down, across, *_ = *position(cj.CUBE_POS if tickets is None else _ticket(tickets), extents.tiles), 0
    is_final = records is None or records.stage is None or records.stage == len(records.starts)
    if records is not None and not is_final:  # only the tiles that publish at this level run
        down = (down + 1 << records.stage * records.bits) - 1
    scan(operator, arrays, Tile(tiling, extents, down, across), records, is_final)


@cj.func
def _ticket(tickets: cj.Tensor) -> Any:
    """Tiles are handed out as cubes start, so a cube only ever waits for one that is running."""
    ticket = cj.shared((), cj.u32)
    if cj.UNIT_POS == 0:
        ticket[()] = cj.atomic.add(tickets, 0, 1)
    cj.sync_cube()
    return int(ticket[()])
