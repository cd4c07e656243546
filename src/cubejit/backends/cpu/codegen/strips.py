"""Lets the watcher end an innermost counted loop, at no cost to its trips.

The loop tests its counter against the end of a strip instead of its bound. Only there does it test the bound,
and count for the watcher. Any end short of the bound is right, so one that wraps only costs time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.loops import STRIP, Count
from cubejit.backends.cpu.codegen.values import Lanes, Uniform
from cubejit.backends.cpu.llvm import Node, word
from cubejit.ir import Op, Value, ops


@dataclass(frozen=True)
class Strips:
    gang: Gang
    count: Count
    values: Mapping[Value, Lanes]

    def suit(self, loop: Op, forms: Sequence[Lanes]) -> bool:
        """Whether the count alone ends the loop, and scalars can tell that every lane goes on."""
        place, step, test, side = self.count
        return (
            loop.regions[0].ops[-1].args[0] is test.result
            and min(step.dtype.size, test.args[side].dtype.size) >= 4
            and all(isinstance(self.values[value], Uniform) for value in (step, test.args[side]))
            and self.gang.hints.affine(forms[place]) is not None
        )

    def end(self, arguments: Sequence[Lanes]) -> Node:
        """Of the strip that starts with these arguments of the loop."""
        gang, (place, step, test, side) = self.gang, self.count
        bound = test.args[side]
        length = gang.apply(ops.MUL, step.dtype, self.values[step], gang.constant(step.dtype, STRIP))
        end = gang.apply(ops.ADD, step.dtype, Uniform(gang.in_lane(arguments[place], word(0))), length)
        if step.dtype is not bound.dtype:
            end = gang.apply(ops.CAST, step.dtype, end, result=bound.dtype)
        return gang.in_lane(
            gang.apply(ops.MIN if side else ops.MAX, bound.dtype, end, self.values[bound]), word(0)
        )

    def goes_on(self, end: Node) -> Node:
        """Whether all lanes have another trip in the strip. Asked after the loop's body."""
        _, _, test, side = self.count
        operands = [self.values[arg] for arg in test.args]
        operands[side] = Uniform(end)
        return self.gang.surely_all(self.gang.apply(test.code, test.args[side].dtype, *operands))
