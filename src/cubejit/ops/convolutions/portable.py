"""Convolutions on plain arithmetic, for any GPU and any type: matmul's kernels, on unfolded images."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cubejit as cj
from cubejit.ops.arrays import reshaped
from cubejit.ops.convolutions.portable_matrices import (
    LANES,
    ByFilter,
    Unfolded,
    as_folded,
    as_unfolded,
    by_filter,
)
from cubejit.ops.convolutions.problem import Convolution
from cubejit.ops.products import portable, skinny
from cubejit.ops.products.direct import Direct
from cubejit.ops.products.problem import Problem
from cubejit.ops.products.registers import Cut

_LIMIT = 2**31  # of the positions along an axis
_ONE_STEP = 32  # a sum this short is worth trying without a loop


@dataclass(frozen=True)
class Implicit:
    way: portable.Portable | Direct
    filters_are_rows: bool

    def run(self, problem: Convolution) -> None:
        product, order = as_product(problem, self.filters_are_rows), 1 if self.filters_are_rows else -1
        w = problem.w
        if not (problem.of_weights or _is_innermost(w, 0) or _is_innermost(w, -1)):
            w = reshaped(w, (len(w), product.k))  # every cube reads it, so a copy pays
        as_result = partial(as_folded, (1, product.out.ndim - 2)[::order])
        way, along_k = self.way, False
        if isinstance(way, portable.Portable) and problem.w.shape[-1] % LANES:
            # A unit then divides once for all its loads of a step, and keeps their other halves in registers.
            way, along_k = replace(way, registers=max(way.registers, 168)), True
        way.multiply(product, _operands(problem, w, along_k)[::order], as_result)


def can_run(problem: Convolution) -> bool:
    product, window = as_product(problem, True), problem.window
    axes = zip(
        problem.y.shape[1:-1], window.stride, problem.taps, window.dilation, window.padding, strict=True
    )
    reaches = [pixels * step + taps * spacing + abs(pad) for pixels, step, taps, spacing, pad in axes]
    return max(product.m, product.n, product.k, *problem.x.shape, *reaches) < _LIMIT and portable.can_run(
        product
    )


def suits(problem: Convolution) -> bool:
    return True


def candidates(problem: Convolution) -> list[Implicit]:
    # A tile's columns are what is stored side by side.
    as_rows = problem.of_weights or not _is_innermost(problem.y, -1)
    tiled = [Implicit(way, as_rows) for way in portable.candidates(as_product(problem, as_rows))]
    product = as_product(problem, problem.of_weights)
    if not (skinny.can_run(product) and skinny.suits(product)):
        return tiled
    filters, images = (cut((4, 4)) for cut in _operands(problem, problem.w))
    wide = filters if (product.m >= product.n) == problem.of_weights else images
    width = 1 if isinstance(wide, Unfolded) and wide.transposed else wide.vectors.lanes
    plans = skinny.plans(product, not wide.turned, width)[:2]
    if product.k <= _ONE_STEP:
        plans[1:] = [replace(plans[0], depth=product.k, team=1, splits=1, adjacent=False)]
    return [*(Implicit(replace(way, registers=128), problem.of_weights) for way in plans), tiled[0]]


def _is_innermost(x: cj.Array, axis: int) -> bool:
    steps = [abs(step) for size, step in zip(x.shape, x.steps, strict=True) if size > 1]
    return x.shape[axis] > 1 and abs(x.steps[axis]) == min(steps)


def _operands(problem: Convolution, w: cj.Array, along_k: bool = False) -> list[Cut]:
    """The one that has a row for each filter, and the images."""
    plain = (
        by_filter(problem.y, -1, problem.groups) if problem.of_weights else by_filter(w, 0, problem.groups)
    )
    return [partial(as_folded, (1, plain.ndim - 2), plain), partial(as_unfolded, problem, along_k)]


@dataclass(frozen=True)
class _Product(Problem):
    """A product for each group. Of `a` and `b` only the type counts."""

    batch: tuple[int, ...] = ()
    m: int = 1
    n: int = 1
    k: int = 1
    room: int = 0


def as_product(problem: Convolution, filters_are_rows: bool) -> _Product:
    x, w, y, groups = problem.x, problem.w, problem.y, problem.groups
    out = by_filter(w, 0, groups) if problem.of_weights else by_filter(y, -1, groups)
    m, n, k = out.shape[1], math.prod(out.shape[2:]), problem.rows if problem.of_weights else w[0].size
    epilogue: Any = ByFilter(problem.epilogue, m, 1 if filters_are_rows else -1)
    if not filters_are_rows:
        out, m, n = out.transpose(0, *range(2, out.ndim), 1), n, m
    room = problem.room - (0 if problem.of_weights else w.nbytes)  # for the filter's copy
    return _Product(x, w, out, epilogue, False, (groups,), m, n, k, room)
