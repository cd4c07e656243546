"""Plane operations, and the masks that tell them which lanes the program's structure brings along."""

import math
from functools import cached_property

from cubejit import passes
from cubejit.backends.cpp.writer import Writer
from cubejit.ir import Cubes, Op, Program, Region, Value, constant_of, ops

PLANE_OPS = frozenset({ops.SYNC_PLANE, ops.BALLOT, ops.SHUFFLE, ops.PLANE_REDUCE})
_SOURCE_LANES = {"index": "{1}", "xor": "{0} ^ {1}", "up": "{0} - {1}", "down": "{0} + {1}"}


class Planes:
    def __init__(self, out: Writer, program: Program, plane_dim: int) -> None:
        self._out = out
        self._program = program
        self._plane_dim = plane_dim
        self._type = f"u{plane_dim}"
        self._users: set[Op] = set()  # the operations that have a plane operation inside
        self.everyone = self._full = f"({self._type}){(1 << plane_dim) - 1:#x}"  # the mask at the start
        if self._find_users(program.body):
            self._prologue()

    def splits(self, op: Op, condition: Value) -> bool:
        """Whether an IF or a LOOP needs masks of its own."""
        return op in self._users and not self._variation.is_uniform(condition)

    def vote(self, mask: str, condition: str) -> str:
        return mask if condition == "true" else self._out.dialect.statement("ballot", mask, condition)

    def new_mask(self, expression: str) -> str:
        return self._out.variable(self._type, expression)

    def print(self, op: Op, mask: str) -> None:
        out = self._out
        if op.code is ops.SYNC_PLANE:
            out.line(out.dialect.statement("sync_plane", mask) + ";")
        elif op.code is ops.BALLOT:
            out.define(op.result, [self.vote(mask, out[op.args[0]])])
        elif op.code is ops.SHUFFLE:
            out.define(op.result, [self._shuffle(op, mask)])
        else:
            out.define(op.result, [out.dialect.statement(f"plane_reduce.{op.attr}", mask, out[op.args[0]])])

    def _shuffle(self, op: Op, mask: str) -> str:
        out, (value, operand) = self._out, op.args
        known = constant_of(operand)
        if mask == self._full and known is not None and 0 <= known < self._plane_dim:
            return out.dialect.statement(f"shuffle.{op.attr}", mask, out[value], out[operand])
        wanted = out.variable("u32", _SOURCE_LANES[op.attr].format("lane", f"(u32){out[operand]}"))
        source = f"{wanted} < {self._plane_dim} && ({mask} >> {wanted} & 1) ? {wanted} : lane"
        return out.dialect.statement("shuffle.index", mask, out[value], source)

    def _find_users(self, region: Region) -> bool:
        found = False
        for op in region.ops:
            if op.code in PLANE_OPS or sum(map(self._find_users, op.regions)):
                self._users.add(op)
                found = True
        return found

    @property
    def _dim(self) -> tuple[int, int, int]:
        assert isinstance(self._program.grid, Cubes)
        return self._program.grid.dim

    def _prologue(self) -> None:
        dim, units = self._dim, math.prod(self._dim)
        terms = [f"threadIdx.{'xyz'[axis]} * {math.prod(dim[:axis])}" for axis in range(3) if dim[axis] > 1]
        self._out.line(f"u32 unit = {' + '.join(terms) or 0}, lane = unit % {self._plane_dim};")
        if left_over := units % self._plane_dim:
            partial = f"{(1 << left_over) - 1:#x}"
            self.everyone = self.new_mask(f"unit < {units - left_over} ? {self._full} : {partial}")

    @cached_property
    def _variation(self) -> passes.Variation:
        varying = [axis for axis in range(3) if math.prod(self._dim[:axis]) % self._plane_dim]
        return passes.variation(self._program, {(ops.UNIT_POS, axis): None for axis in varying})
