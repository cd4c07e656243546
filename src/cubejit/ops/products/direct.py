"""Products whose operands go straight from memory to registers, since little of them is used twice."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cubejit as cj
from cubejit.ops.parts import packing
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.products.problem import Problem
from cubejit.ops.products.registers import (
    Cut,
    Matrix,
    Parts,
    Span,
    added,
    as_matrix,
    is_turned,
    load,
    store,
    with_registers,
)

UNITS = 256
_SHARED_BYTES = 32 << 10
_STREAMED = range(32 << 20, 192 << 20)  # bytes; past that, the hint costs more than it saves


def can_run(problem: Problem) -> bool:
    return problem.out.size < 2**32 - UNITS


def fit(length: int, most: int, dtype: cj.DType) -> int:
    """The size of blocks of at most `most` that cover a length evenly, in whole vectors."""
    width = math.gcd(length, most, VECTOR_BYTES // dtype.size)
    return width * cj.div_ceil(length // width, cj.div_ceil(length, most))


@dataclass(frozen=True)
class Direct:
    """A team of units computes a block of the result. They take steps of `depth` along k in turn."""

    rows: int
    columns: int
    depth: int
    team: int = 1
    adjacent: bool = False  # whether neighbouring units are one team, or else have neighbouring blocks
    splits: int = 1  # at most
    registers: int | None = None

    def blocks(self, problem: Problem) -> tuple[int, ...]:
        return (*problem.batch, cj.div_ceil(problem.m, self.rows), cj.div_ceil(problem.n, self.columns))

    def run(self, problem: Problem) -> None:
        a, b = problem.a, problem.b.mT
        # An operand that one team reads once, and that is too large to stay in the cache, should not try to.
        once = (a, self.blocks(problem)[-1]), (b, self.blocks(problem)[-2])
        streamed = [self.team > 1 and n == 1 and x.nbytes in _STREAMED and all(x.steps[:-2]) for x, n in once]
        operands = (_along_k(a, b), _along_k(b, a)) if self.adjacent else (a, b)
        self.multiply(problem, [partial(as_matrix, x) for x in operands], as_matrix, streamed)

    def multiply(
        self, problem: Problem, operands: Sequence[Cut], as_result: Cut, streamed: Sequence[bool] = ()
    ) -> None:
        """The operands are m x k and n x k."""
        units, sum_bytes = UNITS, self.rows * self.columns * problem.sum_type.size
        while self.team > 1 and units * sum_bytes > min(_SHARED_BYTES, problem.target.shared_bytes):
            units //= 2
        team, blocks, steps = min(self.team, units), self.blocks(problem), cj.div_ceil(problem.k, self.depth)
        parts, count = Parts(problem, steps, self.splits), math.prod(blocks)
        dim = (team, units // team) if self.adjacent else (units // team, team)
        with_registers(_multiply, self.registers)[(cj.div_ceil(count, units // team), parts.count), dim](
            operands[0]((self.rows, self.depth)),
            operands[1]((self.columns, self.depth)),
            as_result(parts.out, (self.rows, self.columns), may_turn=False),
            parts.epilogue,
            _Work(
                cj.u32(count),
                tuple(cj.FastDivmod(n) if n > 1 else None for n in blocks),
                steps,
                parts.steps_each,
            ),
            _Shape(
                self.rows,
                self.columns,
                self.depth,
                self.adjacent,
                steps == team == 1,
                parts.count > 1,
                tuple(streamed),
                problem.sum_type,
            ),
        )
        parts.finish()


def _along_k(x: cj.Array, other: cj.Array) -> cj.Array:
    """`x` with k contiguous, if it is read so often that a copy pays."""
    if is_turned(x) and other.shape[-2] >= 64 * x.shape[-2]:
        return packing.packed(packing.unbroadcast(x)).broadcast_to(x.shape)
    return x


@dataclass(frozen=True)
class _Shape:
    rows: int
    columns: int
    depth: int
    adjacent: bool
    one_step: bool
    is_split: bool
    streamed: tuple[bool, ...]  # for a and b
    sum_type: cj.DType


@cj.struct(frozen=True)
class _Work:
    count: Any  # of blocks
    blocks: tuple[cj.FastDivmod | None, ...]  # along each axis; None is 1
    steps: int
    steps_each: int


def _unravel(flat: Any, sizes: tuple[cj.FastDivmod | None, ...]) -> list[Any]:
    position: list[Any] = [0] * len(sizes)
    axes = [(axis, size) for axis, size in enumerate(sizes) if size is not None]
    for axis, size in axes[:0:-1]:
        flat, position[axis] = divmod(flat, size)
    if axes:
        position[axes[0][0]] = flat
    return position


def _multiply(
    a: Matrix, b: Matrix, out: Matrix, epilogue: Epilogue, work: _Work, shape: cj.Const[_Shape]
) -> None:
    for x in itertools.compress((a, b), shape.streamed):
        cj.streamed(x.vectors)
    axes = (cj.UNIT_POS_X, cj.CUBE_DIM_X), (cj.UNIT_POS_Y, cj.CUBE_DIM_Y)
    (member, team), (slot, slots) = axes if shape.adjacent else axes[::-1]
    block = cj.u32(cj.CUBE_POS_X * slots + slot)
    *outer, down, across = [int(place) for place in _unravel(block, work.blocks)]
    spreads = [1 if size is None else int(size.divisor) for size in work.blocks[-2:]]
    rows = Span(down, shape.rows, a.cell[0], spreads[0])
    columns = Span(across, shape.columns, max(b.cell[0], out.cell[1]), spreads[1])
    batch, is_split = tuple(outer), shape.is_split

    sums = [shape.sum_type(0)] * (shape.rows * shape.columns)
    if block < work.count:
        first = cj.CUBE_POS_Y * work.steps_each if is_split else 0
        last = min(first + work.steps_each, work.steps)
        for step in (0,) if shape.one_step else range(first + member, last, team):
            depth = Span(step, shape.depth, shape.depth)
            left, right = (
                load(a, batch, rows, depth, shape.sum_type),
                load(b, batch, columns, depth, shape.sum_type),
            )
            for column, row in zip(left, right, strict=True):
                sums[:] = added(sums, column, row)
    if team > 1:
        _gather(sums, member, team, 1 if shape.adjacent else slots)
    if block < work.count and member == 0:
        store(out, (cj.CUBE_POS_Y, *batch) if is_split else batch, rows, columns, sums, epilogue)


@cj.func
def _gather(sums: list[Any], member: Any, team: int, stride: int) -> None:
    """Adds up a team's sums in its first member. Members are `stride` units apart."""
    handed = cj.shared((len(sums), cj.CUBE_DIM), sums[0].dtype)
    for round_ in range(1, team.bit_length()):
        half = team >> round_
        if half <= member < 2 * half:
            for place, total in enumerate(sums):
                handed[place, cj.UNIT_POS] = total
        cj.sync_cube()
        if member < half:
            sums[:] = [total + handed[place, cj.UNIT_POS + half * stride] for place, total in enumerate(sums)]
