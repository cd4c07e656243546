"""Refuses a traced program in which some units of a cube provably miss a barrier that others reach."""

from typing import Any, NamedTuple

import numpy as np

from cubejit.errors import CompileError
from cubejit.ir import Cubes, Op, Program, Region, Value, evaluate, ops
from cubejit.passes.rewriting import merges

Known = dict[Value, Any]  # the values that depend only on UNIT_POS, for every unit of a cube


class _Reach(NamedTuple):
    """Which units come to a place."""

    surely: Any
    maybe: Any


def check_barriers(program: Program) -> None:
    if isinstance(program.grid, Cubes) and any(op.code is ops.SYNC_CUBE for op in program.body.walk()):
        everyone = np.ones(program.grid.units, bool)
        _Checker(program.grid).visit(program.body, _Reach(everyone, everyone), {})


class _Checker:
    def __init__(self, grid: Cubes) -> None:
        self.positions = np.unravel_index(np.arange(grid.units), grid.dim, order="F")
        self.always: Known = {}
        self.at_first: Known = {}  # in the first iteration of each loop around them

    def visit(self, region: Region, reach: _Reach, exits: dict[Op, Any]) -> Any:
        """Gives the units that may reach the region's YIELD, and adds to those that may take each exit."""
        for op in region.ops:
            if op.code is ops.YIELD:
                return reach.maybe
            if op.code is ops.EXIT:
                exits[op.attr] = exits.get(op.attr, False) | reach.maybe
            elif op.regions:
                reach = self.control(op, reach, exits)
            elif op.code is ops.SYNC_CUBE and reach.surely.any() and not reach.maybe.all():
                raise CompileError(
                    f"Every unit of a cube must reach sync_cube(), but {np.sum(~reach.maybe)} of "
                    f"{len(reach.maybe)} never reach this one, such as unit {np.argmin(reach.maybe)}. "
                    "Move it out of the condition, and do not return before it.",
                    op.line,
                )
            elif op.code.effect == "none" and op.result.lanes == 1 and not op.result.dtype.is_float:
                self.compute(op)
        return False

    def compute(self, op: Op) -> None:
        for known in self.always, self.at_first:
            if op.result in self.always:
                known[op.result] = self.always[op.result]
            elif op.code is ops.CONST:
                known[op.result] = op.attr
            elif op.code is ops.UNIT_POS:
                known[op.result] = self.positions[op.attr]
            elif op.code.meaning and all(arg in known for arg in op.args):
                operands = [known[arg] for arg in op.args]
                known[op.result] = evaluate(op.code, operands, op.args[0].dtype, op.result.dtype)

    def control(self, op: Op, reach: _Reach, exits: dict[Op, Any]) -> _Reach:
        inner: dict[Op, Any] = {}
        if op.code is ops.IF:
            finished = self.branch(op, reach, inner)
        else:
            for arg, first in zip(op.regions[0].args, op.args, strict=True):
                if first in self.at_first:
                    self.at_first[arg] = self.at_first[first]
            finished = self.visit(op.regions[0], reach, inner) & (op.code is ops.BLOCK) | inner.pop(op, False)
        surely = reach.surely & finished
        for target, units in inner.items():
            exits[target] = exits.get(target, False) | units
            # A branch that is not taken the first time lets its units through then.
            surely = surely & ~(units & self.may_leave_at_first(op))
        return _Reach(surely, reach.maybe & finished)

    def may_leave_at_first(self, op: Op) -> Any:
        condition = self.at_first.get(op.args[0]) if op.code is ops.IF else None
        if condition is None:
            return True
        then, otherwise = (len(arm.ops) != 1 or arm.ops[0].code is not ops.YIELD for arm in op.regions)
        return np.where(condition, then, otherwise)

    def branch(self, op: Op, reach: _Reach, exits: dict[Op, Any]) -> Any:
        (condition,) = op.args
        finished: Any = False
        for arm, truth in zip(op.regions, (True, False), strict=True):
            surely = self.at_first.get(condition, not truth) == truth
            maybe = self.always.get(condition, truth) == truth
            finished = finished | self.visit(arm, _Reach(reach.surely & surely, reach.maybe & maybe), exits)
        if all(arm.ops and arm.ops[-1].code is ops.YIELD for arm in op.regions):
            for result, sources in merges(op):
                for known in self.always, self.at_first:
                    if all(value in known for value in (condition, *sources)):
                        known[result] = np.where(known[condition], *(known[value] for value in sources))
        return finished
