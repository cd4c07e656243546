"""A unit walks down each column. That is best if there are enough columns to keep the memory busy."""

import math
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import divisors, position
from cubejit.ops.parts.sizes import power_below
from cubejit.ops.parts.teams import State
from cubejit.ops.scans.problem import Arrays, Operator, Problem

_ITEMS = 32  # that a unit has on their way
_SHORT = 16  # rows
_LONG = 1 << 18  # rows, past which a sum in this order loses too much
_TILE_ROWS = 256  # enough for tiles, which do better with ragged rows
_BUSY_BYTES = 24 << 10  # on their way to each of a GPU's processors
_CPU_COLUMNS = 16  # fewer fill no vector, and one unit takes them all


@dataclass(frozen=True)
class Serial:
    batch: int  # how many rows a unit reads before it combines them

    @staticmethod
    def of(problem: Problem) -> "Serial":
        most = 1 if problem.is_on_cpu else max(1, _ITEMS // (_lanes(problem) * problem.words))
        return Serial(min(most, _SHORT, power_below(problem.length)))

    def suits(self, problem: Problem) -> bool:
        if problem.is_on_cpu:
            return problem.inner > 1 and problem.length <= _LONG
        size = problem.inputs[0].dtype.size
        on_their_way = problem.outer * problem.inner * size * self.batch
        is_busy = on_their_way >= _BUSY_BYTES * problem.device.target.processors
        is_ragged = _lanes(problem) < problem.lanes and problem.outer * problem.length >= _TILE_ROWS
        return problem.length <= _SHORT or (is_busy and not is_ragged)

    def run(self, problem: Problem) -> None:
        outer, inner, lanes = problem.outer, problem.inner, _lanes(problem)
        given, vectors = (problem.operator, problem.arrays(lanes), problem.length), inner // lanes
        if not problem.is_on_cpu:  # neighbouring columns share sectors, so they should share a cube
            _walk.over(outer * vectors)(*given, vectors, divisors((outer, vectors)), lanes, self.batch)
        elif inner < _CPU_COLUMNS:
            _walk[outer, 1](*given, None, None, inner, self.batch)
        else:
            _walk.over(outer, vectors)(*given, vectors, None, lanes, self.batch)


def _lanes(problem: Problem) -> int:
    return math.gcd(problem.lanes, problem.inner)


@cj.kernel(checked=False)
def _walk(
    operator: Operator,
    arrays: Arrays,
    length: int,
    vectors: Any,
    grid: Any,
    lanes: cj.Const[int],
    batch: cj.Const[int],
) -> None:
    if vectors is None:
        outer, column, vectors = cj.CUBE_POS, 0, 1
    else:
        outer, column = position(cj.ABSOLUTE_POS, grid) if grid else cj.position()

    def advanced(total: State, first: Any, is_whole: bool) -> State:
        rows = [first + k for k in cj.unroll(range(batch))]
        numbers = [((outer * length + row) * vectors + column) * lanes for row in rows]
        exist = [is_whole or row < length for row in rows]
        loaded = [arrays.read(n, lanes, exists) for n, exists in zip(numbers, exist, strict=True)]
        for k, items in enumerate(loaded):
            total = operator(total, operator.converted(items), k > 0 or first > 0)
            if exist[k]:
                arrays.write(numbers[k], total)
        return total

    total = operator.converted([0] * (lanes * len(operator.types)))
    for turn in range(length // batch):
        total = advanced(total, turn * batch, is_whole=True)
    if length % batch:
        advanced(total, length // batch * batch, is_whole=False)
