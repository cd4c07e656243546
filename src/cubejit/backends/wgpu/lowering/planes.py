"""Plane operations for units that are all present: on subgroups, or else through shared memory.

Subgroups need three primitives: ANY, a BALLOT that gives a u32, and a SHUFFLE of a u32 by index.
"""

import math

from cubejit.backends.wgpu.lowering.expressions import OPAQUE, Emitter, Expr, at_start, from_words, new_buffer
from cubejit.ir import Buffer, Cubes, DType, Op, Opcode, Program, Region, ops
from cubejit.ir.dtypes import bool_, u32
from cubejit.targets import Target

_COMBINE = {"sum": ops.ADD, "prod": ops.MUL, "min": ops.MIN, "max": ops.MAX}

ANY = Opcode("any", "collective")  # (bool) -> whether it holds somewhere in the subgroup
# WGSL must be told that what this holds is uniform.
VERDICT = new_buffer("a cube's vote", "shared", 1)


class Planes:
    def __init__(self, out: Emitter, program: Program, target: Target) -> None:
        assert isinstance(program.grid, Cubes)
        self.are_emulated = not target.has("subgroups")
        self._out, self._program = out, program
        self._width, self._units = target.plane_dim, program.grid.units
        self._unit = out.position(ops.UNIT_POS)
        self._lane = self._unit & self._width - 1
        self._first = self._unit - self._lane
        self._count = out.number(self._width)  # of this plane's lanes
        if self._units % self._width:
            self._count = self._count.apply(ops.MIN, self._units - self._first)
        self._exchange = new_buffer("what planes exchange", "shared", self._units)
        self._ballots = new_buffer("the votes of planes", "shared", math.ceil(self._units / self._width))
        self._used: dict[Buffer, None] = {}
        self._known: dict[tuple[Expr, Region], Expr] = {}

    def finish(self) -> None:
        with at_start(self._program) as out:
            for buffer in self._used:
                out.op(ops.DECLARE, attr=buffer)
            if self._ballots in self._used:
                unit = out.position(ops.UNIT_POS)
                out.atomic("store", self._ballots, unit, out.number(0), when=unit < self._ballots.length)
                out.op(ops.SYNC_CUBE)

    def build(self, op: Op, args: list[Expr], mask: Expr | None) -> Expr:
        """The result of an operation for the units in the mask."""
        x = args[0]
        if op.code is ops.BALLOT:
            return self.ballot(x & mask if mask else x).cast(op.result.dtype)
        if op.code is ops.SHUFFLE:
            return self._shuffle(x, args[1].cast(u32), op.attr, mask)
        through = self._scan(mask.select(x, _neutral(op.attr, x.dtype)) if mask else x, op.attr)
        return through if op.code is ops.PLANE_SCAN else self._from_lane(through, self._count - 1)

    def ballot(self, vote: Expr) -> Expr:
        out = self._out
        if (vote, out.region) not in self._known:
            cast = (
                self._ballot_in_memory(vote) if self.are_emulated else out.make(ops.BALLOT, vote, dtype=u32)
            )
            self._known[vote, out.region] = cast
        return self._known[vote, out.region]

    def any_in_cube(self, vote: Expr) -> Expr:
        out, self._used[VERDICT] = self._out, None
        zero = out.number(0)
        out.atomic("store", VERDICT, zero, zero, when=self._unit.eq(0))
        out.op(ops.SYNC_CUBE)
        out.atomic("store", VERDICT, zero, out.number(1), when=vote)
        return self._read_between_barriers(VERDICT, zero).cast(bool_)

    def _ballot_in_memory(self, vote: Expr) -> Expr:
        out, self._used[self._ballots] = self._out, None
        plane = self._unit // self._width
        out.atomic("and", self._ballots, plane, ~(1 << self._lane))
        out.atomic("or", self._ballots, plane, vote.cast(u32) << self._lane)
        return self._read_between_barriers(self._ballots, plane)

    def _read_between_barriers(self, buffer: Buffer, at: Expr) -> Expr:
        self._out.op(ops.SYNC_CUBE)
        (word,) = self._out.load(buffer, at)
        self._out.op(ops.SYNC_CUBE)
        return word

    def _shuffle(self, x: Expr, operand: Expr, mode: str, mask: Expr | None) -> Expr:
        lane = self._lane
        wanted = {"index": operand, "xor": lane ^ operand, "up": lane - operand, "down": lane + operand}[mode]
        is_there = wanted < self._count
        if mask:
            is_there &= (self.ballot(mask) >> (wanted & self._width - 1) & 1).ne(0)
        return self._from_lane(x, is_there.select(wanted, lane))

    def _from_lane(self, x: Expr, lane: Expr) -> Expr:
        return from_words([self._word_from_lane(word, lane) for word in x.words()], x.dtype)

    def _word_from_lane(self, word: Expr, lane: Expr) -> Expr:
        if not self.are_emulated:
            return self._out.make(ops.SHUFFLE, word, lane, dtype=u32, attr="index")
        self._used[self._exchange] = None
        self._out.store(self._exchange, self._unit, [word])
        return self._read_between_barriers(self._exchange, self._first + lane)

    def _scan(self, x: Expr, combine: str) -> Expr:
        out = self._out

        def step(x: Expr, distance: Expr) -> Expr:
            reaches = distance <= self._lane
            earlier = self._from_lane(x, reaches.select(self._lane - distance, self._lane))
            return reaches.select(earlier.apply(_COMBINE[combine], x), x)

        def turn(x: Expr, distance: Expr) -> list[Expr]:
            x, distance = step(x, distance), distance * 2
            return [distance < self._width, x, distance, x]

        if self.are_emulated:  # barriers are slow to compile, so the driver is kept from unrolling them
            cube = out.position(ops.CUBE_POS)
            return out.loop([x, cube.apply(OPAQUE) - cube + 1], turn)[0]
        for power in range(self._width.bit_length() - 1):
            x = step(x, out.number(1 << power))
        return x


def _neutral(combine: str, dtype: DType) -> float:
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {"sum": -0.0 if dtype.is_float else 0, "prod": 1, "min": greatest, "max": least}[combine]
