"""Convolutions on plain arithmetic, for any GPU and any type: the portable product, on unfolded images."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import cubejit as cj
from cubejit.ops.arrays import reshaped
from cubejit.ops.convolutions.portable_matrices import ByFilter, as_folded, as_unfolded, by_filter
from cubejit.ops.convolutions.problem import Candidate, Convolution
from cubejit.ops.products import portable
from cubejit.ops.products.problem import Problem

_LIMIT = 2**31  # of the positions along an axis


@dataclass(frozen=True)
class _Product(Problem):
    """A product for each group. Of `a` and `b` only the type and the amount of memory count."""

    batches: int = 1
    m: int = 1
    n: int = 1
    k: int = 1


@dataclass(frozen=True)
class Implicit:
    tiling: portable.Portable

    def run(self, problem: Convolution) -> None:
        product, groups = _product(problem), problem.groups
        plain = (
            by_filter(problem.y, -1, groups)
            if problem.of_weights
            else by_filter(_weights(problem), 0, groups)
        )
        operands = [partial(as_folded, (1, plain.ndim - 2), plain), partial(as_unfolded, problem)]
        order = 1 if _are_filters_rows(problem) else -1
        as_result = partial(as_folded, (1, product.out.ndim - 2)[::order])
        self.tiling.multiply(product, (groups,), operands[::order], as_result)


def _are_filters_rows(problem: Convolution) -> bool:
    """The columns of a product are what is stored side by side."""
    return problem.of_weights or not _is_innermost(problem.y, -1)


def _is_innermost(x: cj.Array, axis: int) -> bool:
    steps = [abs(step) for size, step in zip(x.shape, x.steps, strict=True) if size > 1]
    return x.shape[axis] > 1 and abs(x.steps[axis]) == min(steps)


def _weights(problem: Convolution) -> cj.Array:
    """Every cube reads them, so it pays to copy those whose neighbours in memory are taps."""
    w = problem.w
    return w if _is_innermost(w, 0) or _is_innermost(w, -1) else reshaped(w, (len(w), w[0].size))


def _product(problem: Convolution) -> _Product:
    x, w, y, groups = problem.x, problem.w, problem.y, problem.groups
    filters, pixels, columns = len(w) // groups, problem.rows, math.prod(w.shape[1:])
    epilogue: Any = ByFilter(problem.epilogue, filters, 1 if _are_filters_rows(problem) else -1)
    if problem.of_weights:
        return _Product(x, y, by_filter(w, 0, groups), epilogue, False, groups, filters, columns, pixels)
    out, (m, n) = by_filter(y, -1, groups), (filters, pixels)
    if not _are_filters_rows(problem):
        out, (m, n) = out.transpose(0, *range(2, out.ndim), 1), (n, m)
    return _Product(
        x, w[:1], out, epilogue, False, groups, m, n, columns
    )  # the rest of w's room is for its copy


def can_run(problem: Convolution) -> bool:
    product, window = _product(problem), problem.window
    axes = zip(problem.y.shape[1:-1], window.stride, problem.taps, window.dilation, strict=True)
    reaches = [pixels * step + taps * spacing for pixels, step, taps, spacing in axes]
    lengths = product.m, product.n, product.k, *problem.x.shape, *reaches
    return max(lengths) < _LIMIT and portable.can_run(product)


def suits(problem: Convolution) -> bool:
    return True


def candidates(problem: Convolution) -> list[Candidate]:
    return [Implicit(tiling) for tiling in portable.candidates(_product(problem))]
