"""The path for any GPU: the plain product of a few rows, reading decoded runs where it would read vectors."""

from dataclasses import replace
from functools import partial
from typing import Any

import cubejit as cj
from cubejit.ops.products import skinny
from cubejit.ops.products.direct import fit
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import as_matrix
from cubejit.ops.quantization.rows import Rows
from cubejit.ops.quantization.tensor import rows_of

_MOST_ROWS = 16


def suits(a: cj.Array, rows: int, along_k: bool) -> bool:
    return rows <= _MOST_ROWS


def run(problem: QuantizedProblem) -> None:
    length = 16 if problem.along_k and problem.m <= 4 else 8 if problem.along_k or problem.m <= 4 else 4
    weight = Decoded(rows_of(problem.weight, length), not problem.along_k, False)
    direct = skinny.plans(problem, problem.along_k, length)[0]
    direct = replace(
        direct, rows=fit(problem.m, 8, problem.a.dtype), columns=4 if problem.along_k else length
    )
    direct.multiply(problem, [partial(as_matrix, problem.a), lambda block: weight], as_matrix)


@cj.struct(frozen=True)
class Decoded:
    """Stands in for the n x k `Matrix`."""

    rows: Rows
    turned: cj.Const[bool]
    whole: cj.Const[bool]

    @property
    def cell(self) -> tuple[int, int]:
        return (self.rows.run, 1) if self.turned else (1, self.rows.run)

    def read(self, batch: tuple[()], down: Any, across: Any) -> Any:
        row, index = (across, down) if self.turned else (down, across)
        return cj.vector(*self.rows.values((row,), index, not self.whole))
