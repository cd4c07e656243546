"""A unit walks down each column. That is best if there are enough columns to keep the memory busy."""

from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.scans.problem import Arrays, Operator, Problem

_ITEMS = 32  # that a unit has on their way
_SHORT = 16
_SECTOR = 32  # bytes
_BUSY_BYTES = 24 << 10  # on their way to each processor


@dataclass(frozen=True)
class Serial:
    batch: int  # how many rows a unit reads before it combines them

    @staticmethod
    def of(problem: Problem) -> "Serial":
        most = min(16, max(1, _ITEMS // (problem.lanes * problem.words)))
        return Serial(min(most, 1 << (problem.length - 1).bit_length()))

    def suits(self, problem: Problem) -> bool:
        row_bytes = problem.inner * problem.inputs[0].dtype.size
        is_busy = problem.outer * row_bytes * self.batch >= _BUSY_BYTES * problem.device.target.processors
        return row_bytes >= _SECTOR and (is_busy or problem.length <= _SHORT)

    def run(self, problem: Problem) -> None:
        lanes = problem.lanes
        launch = _walk.over(problem.outer, problem.inner // lanes)
        launch(problem.operator, problem.arrays(), problem.length, problem.inner, lanes, self.batch)


@cj.kernel(checked=False)
def _walk(
    operator: Operator, arrays: Arrays, length: int, inner: int, lanes: cj.Const[int], batch: cj.Const[int]
) -> None:
    outer, column = cj.position()
    start = outer * length * inner + column * lanes
    total = operator.converted([0] * (lanes * len(operator.types)))
    for first in range(0, length, batch):
        rows = [first + k for k in cj.unroll(range(batch))]
        loaded = [arrays.read(start + row * inner, lanes, row < length) for row in rows]
        for row, items in zip(rows, loaded, strict=True):
            total = operator(total, operator.converted(items), row > 0)
            if row < length:
                arrays.write(start + row * inner, total)
