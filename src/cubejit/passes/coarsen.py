"""Gives each thread of an `over` kernel several units, so that it moves more bytes at a time.

The thread runs its units side by side, as lanes: what they share is done once, and consecutive accesses
become one vector. That code assumes that all the units exist, pass their checks and fall on the same side
of each boundary. A guard tests this first, and where it fails the thread runs its units one after another.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from cubejit.ir import Access, Builder, Op, Over, Program, Region, Value, constant_of, ops
from cubejit.ir.dtypes import bool_, i64
from cubejit.passes.checks import is_cold
from cubejit.passes.simplifier import simplify
from cubejit.passes.uniformity import variation
from cubejit.passes.value_ranges import ranges
from cubejit.targets import Target

_VECTOR_BYTES = 16
_MOST_OPERATIONS = 1500  # over all lanes; a kernel with more is not waiting for memory
_RESIDENT_THREADS = 1024  # what a processor needs to be busy
_ROW_SPACING = 8
_ALONE = frozenset({ops.DECLARE, ops.FENCE, ops.PRINT})
_PARTIAL = frozenset({ops.QUOTIENT, ops.REMAINDER, ops.SHIFT_LEFT, ops.SHIFT_RIGHT})

RARE = "rare"  # the attr of a LOOP that only finishes what faster code left, and is not worth unrolling

Lanes = Sequence[Value]


@dataclass(frozen=True)
class Coarsening:
    """Along `axis`, each run of `spacing` threads takes `count * spacing` units, dealt out in turn."""

    axis: int = 0
    count: int = 1
    spacing: int = 1
    least_units: int = 0  # a grid with fewer keeps a thread for each

    def needed(self, extents: Sequence[Any]) -> list[Any]:
        """The corner of the grid that has work to do. The extents may be any kind of integer."""
        spans = list(extents)
        if self.count > 1 and not (self.least_units and math.prod(extents) < self.least_units):
            runs = spans[self.axis] // (self.count * self.spacing)
            rest = spans[self.axis] - runs * (self.count * self.spacing)
            spans[self.axis] = runs * self.spacing + rest - (rest - self.spacing) * (rest > self.spacing)
        return spans


def coarsen(program: Program, target: Target, axes: Sequence[int]) -> Coarsening:
    """Rewrites a lowered program where that pays. Neighbouring threads lie on `axes[0]`, then `axes[1]`."""
    every = list(program.body.walk())
    accesses = [op for op in every if op.code in (ops.LOAD, ops.STORE)]
    if not axes or not accesses or any(map(_needs_own_thread, every)):
        return Coarsening()
    strides = {axis: variation(program, {(ops.POSITION, axis): (0, 1)}).stride for axis in axes}
    across = strides[axes[0]]
    moving = [op for op in accesses if across(op.args[0]) != 0] or accesses
    count = _VECTOR_BYTES // max(op.attr.buffer.dtype.size for op in moving)
    while count > 1 and count * len(every) > _MOST_OPERATIONS:
        count //= 2
    if count == 1:
        return Coarsening()

    # In a transposition the threads cover one array's rows, and the lanes can cover the other's.
    scattered = [op.args[0] for op in accesses if across(op.args[0]) is None]
    crosswise = [axis for axis in axes[1:] if any(strides[axis](offset) == 1 for offset in scattered)]
    loops = any(op.code is ops.LOOP for op in every)
    least_units = loops * count * _RESIDENT_THREADS * target.processors
    jam = _Jam(program, Coarsening((crosswise or axes)[0], count, 1, least_units))
    if loops:
        pays = jam.vectors and not (jam.diverges or jam.scalar_loads or jam.scalar_stores or crosswise)
        return jam.install() if pays else Coarsening()
    if crosswise or (jam.vectors and not jam.scalar_stores and jam.scalar_loads <= 2 * jam.vectors):
        return jam.install()
    # Without vectors, each access of a plane must stay consecutive by itself.
    axis, spacing = (axes[1], _ROW_SPACING) if len(axes) > 1 else (axes[0], target.plane_dim)
    return _Jam(program, Coarsening(axis, count, spacing)).install()


def _needs_own_thread(op: Op) -> bool:
    if op.code is ops.INSTRUCTION:
        return not op.attr.options.get("pure")
    ordered = op.code is ops.ATOMIC and op.attr.order != "relaxed"
    return ordered or op.code in _ALONE or any(value.lanes > 1 for value in (*op.args, *op.results))


def checked_in(region: Region) -> dict[Value, None]:
    """The conditions that must all hold for a unit to pass the region's own checks."""
    reports = [op.regions[0] for op in region.ops if op.code is ops.IF and is_cold(op.regions[0])]
    conditions = [op.args[0] for cold in reports for op in cold.ops if op.code is ops.CHECK]
    inside = {op for cold in reports for op in cold.ops}
    found: dict[Value, None] = {}
    while conditions:
        condition = conditions.pop()
        if condition not in found and condition.op not in inside and constant_of(condition) is None:
            found[condition] = None
            if condition.op and condition.op.code is ops.AND:
                conditions += condition.op.args
    return found


def is_index_arithmetic(op: Op) -> bool:
    """Whether an operation is cheap and harmless enough for a guard to run it early."""
    if op.code.effect != "none" or op.result.dtype.is_float:
        return False
    return op.code not in _PARTIAL or constant_of(op.args[1]) is not None


def _same(lanes: Lanes) -> bool:
    return all(lane is lanes[0] for lane in lanes)


def copy_op(
    builder: Builder, op: Op, find: Callable[[Value], Value], made: dict[Value, Value]
) -> list[Value]:
    """Appends a copy of an operation. `made` has the copies so far, and `find` gives any other value's."""
    copy = Op(op.code, [made.get(arg) or find(arg) for arg in op.args], [], op.line, op.attr)
    builder.region.ops.append(copy)
    for region in op.regions:
        copy.regions.append(Region(args=[Value(arg.dtype, arg.lanes) for arg in region.args]))
        made.update(zip(region.args, copy.regions[-1].args, strict=True))
        with builder.inside(copy.regions[-1]):
            for inner in region.ops:
                copy_op(builder, inner, find, made)
    made.update((result, copy.add_result(result.dtype, result.lanes)) for result in op.results)
    return copy.results


class _Jam:
    """One way to coarsen a program, and figures to judge it by. The program is unchanged until `install`."""

    def __init__(self, program: Program, plan: Coarsening) -> None:
        assert isinstance(program.grid, Over)
        self.program, self.grid, self.plan = program, program.grid, plan
        self.vectors = self.scalar_loads = self.scalar_stores = 0
        self.diverges = False  # whether the lanes would need loops of their own
        offsets = tuple(range(0, plan.count * plan.spacing, plan.spacing))
        self._variation = variation(program, {(ops.POSITION, plan.axis): offsets})
        self._ranges = ranges(program)
        self._lanes: dict[Value, Lanes] = {}
        self._late: set[Value] = set()  # the values that the guard cannot compute
        self._assumed: list[tuple[Value, Lanes]] = []  # with what they were before
        self._multiples: dict[Value, int] = {}
        self._unconditional = set(program.body.ops)
        self._positions = [
            op.result for op in program.body.walk() if op.code is ops.POSITION and op.attr == plan.axis
        ]

        line = program.body.ops[-1].line
        self._top, self._guard, self._fast = (Builder(Region(), line) for _ in range(3))
        self._true = self._top.const(True, bool_)
        self._holds = self._true
        self._extent = self._top.value(ops.EXTENT, dtype=i64, attr=plan.axis)
        self._coarse = self._is_coarse()
        thread = self._top.value(ops.POSITION, dtype=i64, attr=plan.axis)
        first = self._first_unit(thread)
        self._units = [self._top.apply(ops.ADD, first, self._top.const(offset, i64)) for offset in offsets]
        self._first = self._top.apply(ops.SELECT, self._coarse, first, thread)
        self._region(program.body, self._true)

    def install(self) -> Coarsening:
        top, guard = self._top, self._guard
        self._fast.op(ops.YIELD)
        guard.op(ops.IF, self._holds, regions=[self._fast.region, self._yielding()])
        guard.op(ops.YIELD, self._holds)
        whole = top.apply(ops.AND, self._coarse, top.apply(ops.LT, self._units[-1], self._extent))
        tried = top.op(ops.IF, whole, regions=[guard.region, self._yielding(top.const(False, bool_))])
        left = top.apply(ops.NOT, tried.add_result(bool_))
        left = top.apply(ops.AND, left, top.apply(ops.LT, self._first, self._extent))
        top.op(ops.IF, left, regions=[self._one_by_one(), self._yielding()])
        top.op(ops.YIELD)
        self.program.body = top.region
        simplify(self.program)
        return self.plan

    # Which units a thread has.

    def _is_coarse(self) -> Value:
        top = self._top
        if not self.plan.least_units:
            return self._true
        extents = [top.value(ops.EXTENT, dtype=i64, attr=axis) for axis in range(self.grid.rank)]
        units = reduce(lambda a, b: top.apply(ops.MUL, a, b), extents)
        return top.apply(ops.LE, top.const(self.plan.least_units, i64), units)

    def _first_unit(self, thread: Value) -> Value:
        top, plan = self._top, self.plan
        run = top.apply(ops.AND, thread, top.const(-plan.spacing, i64))
        place = top.apply(ops.AND, thread, top.const(plan.spacing - 1, i64))
        first = top.apply(ops.ADD, top.apply(ops.MUL, run, top.const(plan.count, i64)), place)
        return self._bounded(top, first, (plan.count - 1) * plan.spacing)

    def _bounded(self, builder: Builder, unit: Value, clear_bits: int = 0) -> Value:
        """The same position, in a form that shows how many bits it has."""
        bits = 31 if self.grid.small else 63
        return builder.apply(ops.AND, unit, builder.const((1 << bits) - 1 - clear_bits, i64))

    def _one_by_one(self) -> Region:
        plan, outer = self.plan, Builder(Region(), self._top.line)
        with outer.inside(Region(args=[Value(i64)])) as body:
            unit = self._bounded(outer, body.args[0])
            made = dict.fromkeys(self._positions, unit)
            for op in self.program.body.ops[:-1]:
                if not any(result in made for result in op.results):
                    copy_op(outer, op, lambda value: value, made)
            following = outer.apply(ops.ADD, unit, outer.const(plan.spacing, i64))
            mine = outer.apply(ops.AND, self._coarse, outer.apply(ops.LE, following, self._units[-1]))
            again = outer.apply(ops.AND, mine, outer.apply(ops.LT, following, self._extent))
            outer.op(ops.REPEAT, again, following)
        outer.op(ops.LOOP, self._first, attr=RARE, regions=[body])
        outer.op(ops.YIELD)
        return outer.region

    def _yielding(self, *values: Value) -> Region:
        return Region([Op(ops.YIELD, list(values), [], self._top.line)])

    # The guard.

    def _require(self, condition: Value, path: Value) -> None:
        guard = self._guard
        implied = guard.apply(ops.OR, guard.apply(ops.NOT, path), condition)
        self._holds = guard.apply(ops.AND, self._holds, implied)

    def _assume(self, condition: Value, path: Value) -> None:
        """Has the guard vouch for a condition if it can. It is then true to the end of the current region."""
        if condition not in self._late:
            for lane in dict.fromkeys(self._of(condition)):
                self._require(lane, path)
            self._assumed.append((condition, self._of(condition)))
            self._lanes[condition] = [self._true] * self.plan.count

    def _agree(self, comparison: Op, path: Value) -> None:
        """A position crosses a bound in few threads, so the guard turns those away."""
        guard, (first, *others) = self._guard, self._of(comparison.result)
        strides = [self._variation.stride(arg) for arg in comparison.args]
        if None in strides or _same([first, *others]):
            return
        moving = [(arg, stride) for arg, stride in zip(comparison.args, strides, strict=True) if stride]
        if comparison.code in (ops.LT, ops.LE) and len(moving) == 1:
            ((arg, stride),) = moving
            if abs(stride) * self.plan.count < 1 << arg.dtype.bits - 1:  # unless it wraps, the ends decide
                low, *_, high = self._of(arg)[:: 1 if stride > 0 else -1]
                self._require(guard.apply(ops.LE, low, high), path)
                others = others[-1:]
        for other in others:
            self._require(guard.apply(ops.EQ, first, other), path)
        self._lanes[comparison.result] = [first] * self.plan.count

    def _is_early(self, op: Op) -> bool:
        harmless = is_index_arithmetic(op) or (op.code in _PARTIAL and op in self._unconditional)
        return harmless and self._late.isdisjoint(op.args)

    # The lanes, side by side. `path` is true whenever the code runs, as far as the guard can tell.

    def _of(self, value: Value) -> Lanes:
        return self._lanes.get(value) or [value] * self.plan.count

    def _region(self, region: Region, path: Value) -> list[Lanes]:
        """Appends all but the terminator, and gives that one's operands."""
        assumed, checked = len(self._assumed), checked_in(region)
        for condition in filter(self._lanes.get, checked):
            self._assume(condition, path)
        for op in region.ops[:-1]:
            self._fast.line = self._guard.line = op.line
            if op.code is ops.POSITION and op.attr == self.plan.axis:
                self._lanes[op.result] = self._units
            elif self._is_early(op):
                self._repeat(self._guard, op)
                if op.code in ops.COMPARISONS:
                    self._agree(op, path)
                if op.result in checked:
                    self._assume(op.result, path)
            else:
                self._late.update(op.results)
                self._operation(op, path)
        handed = [self._of(value) for value in region.ops[-1].args]
        while len(self._assumed) > assumed:
            value, self._lanes[value] = self._assumed.pop()
        return handed

    def _operation(self, op: Op, path: Value) -> None:
        if op.code is ops.LOOP:
            self._loop(op, path)
        elif op.code is ops.IF and _same(self._of(op.args[0])):
            self._branch(op, path)
        elif op.code not in (ops.LOAD, ops.STORE) or not self._vector_access(op):
            self._repeat(self._fast, op)

    def _repeat(self, builder: Builder, op: Op) -> None:
        """Copies an operation for each lane, or once if that would do the same."""
        once = op.code is not ops.ATOMIC and all(_same(self._of(arg)) for arg in op.args)
        if not once:
            inside = [op, *(inner for region in op.regions for inner in region.walk())]
            self.scalar_loads += sum(inner.code is ops.LOAD for inner in inside)
            self.scalar_stores += sum(inner.code in (ops.STORE, ops.ATOMIC) for inner in inside)
            self.diverges |= any(inner.code is ops.LOOP for inner in inside)
        copies = [
            copy_op(builder, op, lambda value, k=k: self._of(value)[k], {})  # type: ignore[misc]
            for k in range(1 if once else self.plan.count)
        ]
        for result, lanes in zip(op.results, zip(*copies, strict=True), strict=True):
            self._lanes[result] = lanes * (self.plan.count // len(lanes))

    def _vector_access(self, op: Op) -> bool:
        fast, count, buffer = self._fast, self.plan.count, op.attr.buffer
        offset, predicate, *stored = map(self._of, op.args)
        if self._variation.stride(op.args[0]) != 1 or not _same(predicate):
            return False
        align = max(math.gcd(buffer.align, self._multiple(op.args[0]) * buffer.dtype.size), buffer.dtype.size)
        access, aligned = Access(buffer, align), align >= count * buffer.dtype.size
        self.vectors += aligned
        if stored:
            self.scalar_stores += not aligned
            vector = fast.value(ops.PACK, *stored[0], dtype=buffer.dtype, lanes=count)
            fast.op(ops.STORE, offset[0], predicate[0], vector, attr=access)
        else:
            self.scalar_loads += not aligned
            vector = fast.value(
                ops.LOAD, offset[0], predicate[0], dtype=buffer.dtype, lanes=count, attr=access
            )
            lanes = [fast.value(ops.EXTRACT, vector, dtype=buffer.dtype, attr=k) for k in range(count)]
            self._lanes[op.result] = lanes
        return True

    def _multiple(self, value: Value) -> int:
        """What an integer is a multiple of in the first lane."""
        if value not in self._multiples:
            op, multiple = value.op, self._ranges[value].multiple
            if value in self._positions:
                multiple = self.plan.count
            elif op and self._variation.stride(value):
                if op.code in (ops.ADD, ops.SUB, ops.NEG, ops.CAST, ops.BITCAST):
                    multiple = math.gcd(*map(self._multiple, op.args))
                elif op.code is ops.MUL:
                    multiple = math.prod(map(self._multiple, op.args))
            self._multiples[value] = multiple
        return self._multiples[value]

    def _branch(self, op: Op, path: Value) -> None:
        guard, condition = self._guard, self._of(op.args[0])[0]
        if (known := constant_of(condition)) is not None:
            self._lanes.update(zip(op.results, self._region(op.regions[not known], path), strict=True))
            return
        paths = [path, path]
        if op.args[0] not in self._late:
            paths = [
                guard.apply(ops.AND, path, side) for side in (condition, guard.apply(ops.NOT, condition))
            ]
        branch = self._fast.op(ops.IF, condition, regions=[Region(), Region()])
        handed = []
        for arm, copy, arm_path in zip(op.regions, branch.regions, paths, strict=True):
            with self._fast.inside(copy):
                handed.append(self._region(arm, arm_path))
        widths = [self._width(*sides) for sides in zip(*handed, strict=True)]
        for copy, values in zip(branch.regions, handed, strict=True):
            copy.ops += self._yielding(*_flatten(values, widths)).ops
        self._bind(op.results, widths, lambda value: branch.add_result(value.dtype))

    def _loop(self, op: Op, path: Value) -> None:
        (body,), initial = op.regions, [self._of(arg) for arg in op.args]
        widths = [
            self._width(lanes) if self._variation.is_uniform(arg) else self.plan.count
            for arg, lanes in zip(body.args, initial, strict=True)
        ]
        copy = Region(args=self._bind(body.args, widths, lambda value: Value(value.dtype)))
        loop = self._fast.op(ops.LOOP, *_flatten(initial, widths), regions=[copy])
        self._late.update(body.args)
        with self._fast.inside(copy):
            again, *values = self._region(body, path)
            following, results = values[: len(widths)], values[len(widths) :]
            result_widths = [self._width(lanes) for lanes in results]
            self._fast.op(ops.REPEAT, again[0], *_flatten(values, widths + result_widths))
        shared = [lanes for lanes, width in zip(following, widths, strict=True) if width == 1]
        self.diverges |= not all(map(_same, [again, *shared]))
        self._bind(op.results, result_widths, lambda value: loop.add_result(value.dtype))

    def _width(self, *sources: Lanes) -> int:
        """How many values it takes to carry any of these."""
        return 1 if all(map(_same, sources)) else self.plan.count

    def _bind(self, values: Lanes, widths: Sequence[int], make: Callable[[Value], Value]) -> list[Value]:
        for value, width in zip(values, widths, strict=True):
            self._lanes[value] = [make(value) for _ in range(width)] * (self.plan.count // width)
        return _flatten([self._lanes[value] for value in values], widths)


def _flatten(values: Sequence[Lanes], widths: Sequence[int]) -> list[Value]:
    return [lane for lanes, width in zip(values, widths, strict=True) for lane in lanes[:width]]
