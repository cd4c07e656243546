"""The path for tens of rows of f32 on any GPU: the portable product, which decodes as it fills its tiles."""

from functools import partial

import cubejit as cj
from cubejit.ops.products import portable
from cubejit.ops.products.quantized.direct import Decoded
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import as_matrix
from cubejit.ops.quantization.tensor import rows_of

_ROWS = {True: range(9, 65), False: range(9, 257)}  # by whether the weight is packed along k


def suits(a: cj.Array, rows: int, along_k: bool) -> bool:
    return a.dtype is cj.f32 and rows in _ROWS[along_k]


def run(problem: QuantizedProblem) -> None:
    def weight(block: tuple[int, int], widest: int) -> Decoded:
        whole = problem.n % block[0] == problem.k % block[1] == 0
        return Decoded(rows_of(problem.weight, widest), not problem.along_k, whole)

    portable.candidates(problem)[0].multiply(problem, [partial(as_matrix, problem.a), weight], as_matrix)
