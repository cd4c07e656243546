"""Convolutions on `cj.mma`: the multi-stage product, whose copies unfold channels-last images."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cubejit as cj
from cubejit.ops.arrays import assign, reshaped
from cubejit.ops.convolutions import portable
from cubejit.ops.convolutions.portable_matrices import as_folded, by_filter
from cubejit.ops.convolutions.problem import Candidate, Convolution, by_group
from cubejit.ops.parts import packing
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.products import multistage
from cubejit.ops.products.multistage_kernel import MatrixOperand
from cubejit.ops.products.problem import Problem


def can_run(problem: Convolution) -> bool:
    """Zeros can pad the channels to whole vectors only if there is one group."""
    counts = problem.w.shape[-1], len(problem.w) // problem.groups * problem.of_weights
    apart = problem.groups == 1 or all(count % _lanes(problem) == 0 for count in counts)
    fits = problem.w[0].size * _lanes(problem) < 2**31 and portable.can_run(problem)
    return apart and fits and multistage.can_run(_product(problem))


def suits(problem: Convolution) -> bool:
    """Unless it needs more scratch memory than the arrays have."""
    return _copied_bytes(problem) <= problem.room


def candidates(problem: Convolution) -> list[Candidate]:
    return [Implicit(way) for way in multistage.candidates(_product(problem))]


@cj.struct(frozen=True)
class _Unfolded:
    """The matrix of `layout`. If it is `turned`, k runs over its rows."""

    vectors: Any  # (groups, images, *sizes, vectors)
    layout: cj.Im2colLayout
    turned: cj.Const[bool]

    def rows_from(self, batch: tuple[Any, ...], top: Any) -> Callable[[int, Any], tuple[cj.Tensor, Any]]:
        reader = cj.Im2colReader(self.vectors[batch], self.layout, m_offset=top)
        return lambda down, column: (reader.item(down, column * self.vectors.vector_size), 0)


@dataclass(frozen=True)
class Implicit:
    way: multistage.Multistage

    def run(self, problem: Convolution) -> None:
        x, w, y, groups, channels = problem.x, problem.w, problem.y, problem.groups, _channels(problem)
        with packing.Copies() as copies:
            x = copies.copied(x)[..., : groups * channels] if _is_narrow(x, problem) else x
            if problem.of_weights:
                y = _as_matrix(y, problem)
                y = copies.copied(y).reshape(problem.rows, -1) if y.ndim > 2 or _is_narrow(y, problem) else y
                w = w if channels == w.shape[-1] else w.device.empty((*w.shape[:-1], channels), w.dtype)
            elif _is_narrow(w, problem):
                w = copies.copied(w)[..., :channels]
        if problem.of_weights:
            plain = by_filter(y if groups == 1 else y[:, : len(w)], -1, groups).mT
        else:
            plain = reshaped(w, (groups, len(w) // groups, w[0].size))
        padded = replace(problem, w=w)
        images = cj.vectorized(by_group(x, groups), _lanes(problem))
        unfolded = _Unfolded(images, padded.layout, problem.of_weights)
        product, order = _product(padded), 1 if _are_filters_rows(problem) else -1
        pixel_axes = product.out.ndim - 2
        as_result = partial(as_folded, (1, pixel_axes) if order == 1 else (pixel_axes, 1))
        operands = (MatrixOperand(cj.vectorized(plain, _lanes(problem)), problem.of_weights), unfolded)[
            ::order
        ]
        self.way.multiply(product, operands, as_result, _copied_bytes(problem))
        if problem.of_weights and w is not problem.w:
            assign(problem.w, w[..., : problem.w.shape[-1]])


def _are_filters_rows(problem: Convolution) -> bool:
    """A tile's columns are what is stored side by side."""
    return problem.of_weights or abs(problem.y.steps[-2]) < abs(problem.y.steps[-1])


def _product(problem: Convolution) -> Problem:
    return portable.as_product(problem, _are_filters_rows(problem))


def _lanes(problem: Convolution) -> int:
    return VECTOR_BYTES // problem.x.dtype.size


def _channels(problem: Convolution) -> int:
    """Of a group, in whole vectors."""
    return problem.w.shape[-1] + -problem.w.shape[-1] % _lanes(problem)


def _is_narrow(x: cj.Array, problem: Convolution) -> bool:
    """Whether its last axis cannot be read in whole vectors."""
    return not packing.is_mappable(x) or x.shape[-1] % _lanes(problem) != 0


def _as_matrix(y: cj.Array, problem: Convolution) -> cj.Array:
    """As pixels x filters, if that needs no copy."""
    with contextlib.suppress(ValueError):
        return y.reshape(problem.rows, y.shape[-1])
    return y


def _copied_bytes(problem: Convolution) -> int:
    y = _as_matrix(problem.y, problem)
    copies_y = problem.of_weights and (y.ndim > 2 or _is_narrow(y, problem))
    copied = [problem.x] * _is_narrow(problem.x, problem) + [y] * copies_y
    return sum(map(packing.copied_bytes, [*copied, *[problem.w] * _is_narrow(problem.w, problem)]))
