"""Picks the path for a product with a quantised weight. Rules do it, so its sums always have one order."""

import math
from typing import Protocol

import cubejit as cj
from cubejit.ops.products.quantized import cpu, direct, hopper, mma, tiled
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.quantization.tensor import Quantized

_WORTH_A_LAUNCH = 1 << 22  # elements, for each matrix of a batch


class Path(Protocol):
    def suits(self, a: cj.Array, rows: int, along_k: bool) -> bool:
        """Whether it can run the product, and sooner than if the weight were dequantised first."""

    def run(self, problem: QuantizedProblem) -> None: ...


PATHS: tuple[Path, ...] = (cpu, hopper, mma, tiled, direct)  # the first that suits is used


def is_fused(a: cj.Array, b: Quantized, tf32: bool) -> bool:
    if b.ndim < 2 or b.size == 0 or b.axis < b.ndim - 2:
        return False
    if b.ndim > 2 and math.prod(b.shape[-2:]) < _WORTH_A_LAUNCH:
        return False
    rows = math.prod(a.shape[:-1] if b.ndim == 2 else a.shape[-2:-1])
    paths = [path for path in PATHS if not (tf32 and path is tiled)]  # which leaves the matrix units idle
    return any(path.suits(a, rows, b.axis == b.ndim - 2) for path in paths)


def run(problem: QuantizedProblem) -> None:
    next(path for path in PATHS if path.suits(problem.a, problem.m, problem.along_k)).run(problem)
