"""What is decided about a kernel before any code is written."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cubejit import passes
from cubejit.backends.cpu.codegen.loops import Kind, loop_kinds
from cubejit.backends.cpu.codegen.memory import MAX_SPARSENESS
from cubejit.backends.cpu.codegen.phases import busy_units
from cubejit.backends.cpu.codegen.walks import loop_walks, walks
from cubejit.backends.cpu.codegen.widths import best_width, power_of_two
from cubejit.backends.cpu.machine import Machine
from cubejit.ir import Buffer, Cubes, Op, Over, Program, Region, Value, ops
from cubejit.passes.rewriting import merges

PLANE = 32
GUESSED_TRIPS = 16
MANY_ACCESSES = 200

_PLANE_CODES = frozenset({ops.SYNC_PLANE, ops.BALLOT, ops.SHUFFLE, ops.PLANE_REDUCE, ops.PLANE_SCAN})


@dataclass(frozen=True)
class Plan:
    width: int  # of a gang
    lane_axis: int  # of the grid or the cube
    loose: frozenset[Value]  # what is not known to be uniform or affine
    walks: Mapping[Op | None, Sequence[Op]]  # the accesses with tiles, by their loop; None for the strip
    cost: int  # roughly the instructions for one gang, or one cube
    loops: Mapping[Op, Kind]
    is_compact: bool  # whether accesses do without their quick paths, which would swamp LLVM
    # An axis of an `Over` grid, along which a gang takes a strip of steps because its addresses do.
    strip_axis: int | None = None
    anchor: Buffer | None = None  # the array whose cache lines the gangs of an `Over` grid should follow
    dim: tuple[int, int, int] = (1, 1, 1)  # of a cube, padded so that gangs tile it
    polls: frozenset[Op] = frozenset()  # the loops that may wait for another unit
    # The barriers, and all control flow in which one gang gives way to another.
    suspended: frozenset[Op] = frozenset()
    busy: Mapping[Op, Sequence[int]] = field(
        default_factory=dict
    )  # gangs with work before and after a barrier

    @property
    def gangs(self) -> int:
        """In a cube."""
        return -(-math.prod(self.dim) // self.width)


def _lane_axis(program: Program) -> tuple[int, passes.Variation]:
    """The axis along which a gang's units lie, and how values vary along it."""
    if isinstance(grid := program.grid, Cubes):
        axis = next((axis for axis in range(3) if grid.dim[axis] > 1), 0)
    else:
        axis = passes.lane_axis(program)
    return axis, passes.variation(program, {(ops.UNIT_POS, axis): (0, 1), (ops.POSITION, axis): (0, 1)})


def loop_addresses(program: Program) -> set[Value]:
    """What goes into the scalar addresses in loops. In 32 bits, each trip would widen them anew."""
    body, (_, variation) = list(program.body.walk()), _lane_axis(program)
    accesses = {op for op in body if op.code in (ops.LOAD, ops.STORE)}
    loops = [op for op in body if op.code is ops.LOOP]
    outermost = set(loops).difference(inner for loop in loops for inner in loop.regions[0].walk())
    pending = [op.args[0] for loop in outermost for op in loop.regions[0].walk() if op in accesses]
    sources = {value: given for op in body if op.regions for value, given in merges(op)}
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in found and value.dtype.is_integer and variation.offsets(value) is not None:
            found.add(value)
            pending += sources.get(value) or (value.op.args if value.op else ())
    return found


def make_plan(program: Program, machine: Machine) -> Plan:
    grid, body, (axis, variation) = program.grid, list(program.body.walk()), _lane_axis(program)
    values = [value for op in body for value in (*op.results, *(a for r in op.regions for a in r.args))]
    loose = frozenset(value for value in values if variation.offsets(value) is None)
    scattered = loose | {value for value in values if abs(variation.stride(value) or 0) > MAX_SPARSENESS}
    loops = loop_kinds(program)
    outer = set(_enclosing(program.body, set(loops)))
    walks: dict[Op | None, Sequence[Op]] = {op: loop_walks(op, scattered) for op in loops if op not in outer}
    accesses = sum(op.code in (ops.LOAD, ops.STORE) and op.attr.buffer.space == "global" for op in body)
    width = best_width(program, machine, loose, walks)
    plan = Plan(width, axis, loose, walks, 0, loops, is_compact=accesses > MANY_ACCESSES)
    plan = (
        _for_cubes(plan, program, grid)
        if isinstance(grid, Cubes)
        else _for_over(plan, program, grid, scattered)
    )
    if isinstance(grid, Over) and not loops:
        plan = replace(plan, anchor=_anchor(body, variation, machine))
    registers = -(-4 * plan.width // machine.vector_bytes)
    cost = plan.gangs * _cost(program.body, loose, registers, plan.width)
    return replace(plan, cost=cost, walks=plan.walks if plan.width >= 4 else {})


def _anchor(body: list[Op], variation: passes.Variation, machine: Machine) -> Buffer | None:
    """Only kernels that stream through their arrays gain, and only if a partial gang is cheap."""
    accesses = [op for op in body if op.code in (ops.LOAD, ops.STORE, ops.ATOMIC)]
    for op in accesses:
        if variation.stride(op.args[0]) not in (0, 1) or not machine.masks_accesses(
            op.attr.buffer.dtype.size
        ):
            return None
    stores = (op for op in accesses if op.code is ops.STORE and variation.stride(op.args[0]))
    return next((op.attr.buffer for op in stores if op.attr.buffer.space == "global"), None)


def _for_over(plan: Plan, program: Program, grid: Over, scattered: frozenset[Value]) -> Plan:
    if not grid.rank:
        return replace(plan, width=1)
    accesses = (op for op in program.body.walk() if op.code in (ops.LOAD, ops.STORE))
    if plan.loops or scattered.isdisjoint(op.args[0] for op in accesses):
        return plan
    for axis in set(range(grid.rank)) - {plan.lane_axis}:
        along = passes.variation(program, {(ops.POSITION, axis): (0, 1)})
        if found := walks(program.body, {value for value in scattered if along.stride(value) == 1}):
            return replace(plan, strip_axis=axis, walks={None: found})
    return plan


def _for_cubes(plan: Plan, program: Program, grid: Cubes) -> Plan:
    body = list(program.body.walk())
    polls = frozenset(op for op, kind in plan.loops.items() if kind in (Kind.POLLING, Kind.WAITING))
    if any(op.code in _PLANE_CODES for op in body):
        width, dim = PLANE, grid.dim
    elif polls:  # a gang must not span planes, which may wait for each other
        width, dim = min(plan.width, PLANE, power_of_two(grid.units)), grid.dim
    else:
        width, dim = _tile_cube(grid, plan.lane_axis, plan.width)
    plan = replace(plan, width=width, dim=dim, polls=polls)
    if plan.gangs == 1:
        return plan
    waits = {op for op in body if op.code is ops.SYNC_CUBE} | polls
    units = busy_units(program, grid.units) if grid.dim[0] == grid.units and not polls else {}
    busy = {
        op: [plan.gangs if n == grid.units else -(-n // width) for n in pair] for op, pair in units.items()
    }
    return replace(plan, suspended=frozenset({*waits, *_enclosing(program.body, waits)}), busy=busy)


def _tile_cube(grid: Cubes, axis: int, width: int) -> tuple[int, tuple[int, int, int]]:
    """Gangs stay inside a row of the cube, where addresses are consecutive, unless rows are tiny."""
    row = grid.dim[axis]
    if row < 4:
        return min(width, power_of_two(grid.units)), grid.dim
    width = min(width, power_of_two(row))
    while width > 16 and -row % width >= width // 2:
        width //= 2
    x, y, z = (size + -size % width if n == axis else size for n, size in enumerate(grid.dim))
    return width, (x, y, z)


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
