"""Picks the path for a product with a quantised weight. Rules do it, so its sums always have one order."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.products.quantized import cpu, direct, mma
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.quantization.tensor import Quantized

_WORTH_A_LAUNCH = 1 << 22  # elements, for each matrix of a batch


def _path(a: cj.Array) -> Any:
    return next(path for path in (cpu, mma, direct) if path.can_run(a))


def is_fused(a: cj.Array, b: Quantized) -> bool:
    """Whether the rows are so few that decoding in the product beats decoding first."""
    if b.ndim == 2:
        return b.size > 0 and math.prod(a.shape[:-1]) <= _path(a).MOST_ROWS
    is_large = b.ndim > 2 and math.prod(b.shape[-2:]) >= _WORTH_A_LAUNCH and b.axis >= b.ndim - 2
    return is_large and math.prod(a.shape[-2:-1]) <= _path(a).MOST_ROWS


def run(problem: QuantizedProblem) -> None:
    _path(problem.a).run(problem)
