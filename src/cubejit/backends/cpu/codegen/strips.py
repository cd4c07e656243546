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

    def goes_on(self, first: Sequence[Lanes]) -> Node:
        """After a trip, whether all lanes have another in the strip that began with these arguments."""
        gang, (place, step, test, side) = self.gang, self.count
        operands, dtype = [self.values[arg] for arg in test.args], test.args[side].dtype
        length = gang.apply(ops.MUL, step.dtype, self.values[step], gang.constant(step.dtype, STRIP))
        end = gang.apply(ops.ADD, step.dtype, Uniform(gang.in_lane(first[place], word(0))), length)
        if step.dtype is not dtype:
            end = gang.apply(ops.CAST, step.dtype, end, result=dtype)
        operands[side] = gang.apply(ops.MIN if side else ops.MAX, dtype, end, operands[side])
        return gang.surely_all(gang.apply(test.code, dtype, *operands))
