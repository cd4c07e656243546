"""What is decided about a kernel before any code is written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cubejit import passes
from cubejit.backends.cpu.machine import Machine
from cubejit.ir import Cubes, Op, Program, Region, Value, dtypes, ops

PLANE = 32
MAX_WIDTH = 64  # a mask fits a word
GUESSED_TRIPS = 16

_PLANE_CODES = frozenset({ops.SYNC_PLANE, ops.BALLOT, ops.SHUFFLE, ops.PLANE_REDUCE, ops.PLANE_SCAN})


@dataclass(frozen=True)
class Plan:
    width: int  # of a gang
    lane_axis: int  # of the grid or the cube
    dim: tuple[int, int, int]  # of a cube, padded so that gangs tile it
    polls: frozenset[Op]  # the loops that may wait for another unit
    suspended: frozenset[Op]  # the barriers, and all control flow in which one gang gives way to another
    loose: frozenset[Value]  # what is not known to be uniform or affine
    cost: int  # roughly the instructions for one gang, or one cube
    has_loops: bool

    @property
    def gangs(self) -> int:
        """In a cube."""
        return -(-self.dim[0] * self.dim[1] * self.dim[2] // self.width)


def make_plan(program: Program, machine: Machine) -> Plan:
    grid, body = program.grid, list(program.body.walk())
    polls: frozenset[Op] = frozenset()
    if isinstance(grid, Cubes):
        axis = next((axis for axis in range(3) if grid.dim[axis] > 1), 0)
        used = {arg for op in body for arg in op.args}
        watching = {op for op in body if op.code is ops.ATOMIC and used.intersection(op.results)}
        polls = frozenset(op for op in _enclosing(program.body, watching) if op.code is ops.LOOP)
    else:
        axis = passes.lane_axis(program) if grid.rank else 0
    variation = passes.variation(program, {(ops.UNIT_POS, axis): (0, 1), (ops.POSITION, axis): (0, 1)})
    values = [value for op in body for value in (*op.results, *(a for r in op.regions for a in r.args))]
    loose = frozenset(value for value in values if variation.offsets(value) is None)
    width, dim = _best_width(program, machine, loose), (1, 1, 1)
    if isinstance(grid, Cubes):
        dim = grid.dim
        if any(op.code in _PLANE_CODES for op in body):
            width = PLANE
        elif polls:  # a gang must not span planes, which may wait for each other
            width = min(width, PLANE, _power_of_two(grid.units))
        else:
            width, dim = _tile_cube(grid, axis, width)
    elif not grid.rank:
        width = 1
    gangs = -(-dim[0] * dim[1] * dim[2] // width)
    waits = {op for op in body if op.code is ops.SYNC_CUBE} | polls if gangs > 1 else set()
    registers = -(-4 * width // machine.vector_bytes)
    return Plan(
        width,
        axis,
        dim,
        polls,
        frozenset({*waits, *_enclosing(program.body, waits)}),
        loose,
        cost=gangs * _cost(program.body, loose, registers, width),
        has_loops=any(op.code is ops.LOOP for op in body),
    )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _tile_cube(grid: Cubes, axis: int, width: int) -> tuple[int, tuple[int, int, int]]:
    """Gangs stay inside a row of the cube, where addresses are consecutive, unless rows are tiny."""
    row = grid.dim[axis]
    if row < 4:
        return min(width, _power_of_two(grid.units)), grid.dim
    width = min(width, _power_of_two(row))
    while width > 16 and -row % width >= width // 2:
        width //= 2
    x, y, z = (size + -size % width if n == axis else size for n, size in enumerate(grid.dim))
    return width, (x, y, z)


def _best_width(program: Program, machine: Machine, loose: frozenset[Value]) -> int:
    """Several registers wide hides latencies and spreads the scalar work, until values no longer fit."""
    unit_bytes = max(
        (v.lanes * max(4, v.dtype.size) for v in loose if v.dtype.is_float or v.lanes > 1), default=4
    )
    innermost = [op for op in program.body.walk() if op.code is ops.LOOP and not _has_loop(op.regions[0])]
    live = max((_live_in(loop.regions[0], loose) for loop in innermost), default=0)
    if len(loose) > 1500 or 2 * live > machine.vector_registers:
        registers = 1
    else:
        registers = 4 if innermost and 4 * live <= machine.vector_registers else 2
    return max(2, min(MAX_WIDTH, _power_of_two(-(-registers * machine.vector_bytes // unit_bytes))))


def _has_loop(region: Region) -> bool:
    return any(op.code is ops.LOOP for op in region.walk())


def _live_in(body: Region, loose: frozenset[Value]) -> int:
    """How many vectors a loop carries or reads from outside, and one to work with."""
    made = {result for op in body.walk() for result in op.results}
    read = {arg for op in body.walk() for arg in op.args}
    return 1 + sum(value.dtype is not dtypes.bool_ for value in (read - made) & loose)


def _enclosing(region: Region, wanted: set[Op]) -> Iterator[Op]:
    """The control flow that has one of `wanted` inside."""
    parents = {inner: op for op in region.walk() for part in op.regions for inner in part.ops}
    found: set[Op] = set()
    for op in wanted:
        while op in parents and (op := parents[op]) not in found:
            found.add(op)
            yield op


def _cost(region: Region, loose: frozenset[Value], registers: int, width: int) -> int:
    total = 0
    for op in region.ops:
        if op.regions:
            inside = sum(_cost(r, loose, registers, width) for r in op.regions if not passes.is_cold(r))
            total += min(1 << 40, inside * GUESSED_TRIPS if op.code is ops.LOOP else inside)
        elif op.code is ops.ATOMIC:
            total += 16 * width
        elif op.code in (ops.LOAD, ops.STORE):
            total += 4 * width if op.args[0] in loose else 8 * registers
        else:
            total += registers if loose.intersection(op.results) else int(op.code is not ops.CONST)
    return total
