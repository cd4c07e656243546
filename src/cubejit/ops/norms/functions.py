"""What each function computes. Values are scalars, or vectors whose lanes are treated alike.

A row is summed up as a *state*. One element has a state too, so the same `pool` serves for the elements
of a row and for the parts of a long one. A missing sum is -0.0, which a compiler need not add.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

import cubejit as cj
from cubejit.ops.parts.exponentials import quick_exp2
from cubejit.ops.parts.teams import State

_LOG2_E = 1 / math.log(2)
_HEADROOM = 32  # binary places, which lift exponentials above those that `quick_exp2` flushes


class Group(Protocol):
    """The states that a row, or a part of one, consists of. Each call is a round of communication."""

    def sums(self, terms: Callable[..., State]) -> State:
        """The sums of `terms(*state)`."""

    def greatest(self, term: Callable[..., Any]) -> Any:
        """The greatest `term(*state)` that is no NaN, or else NaN."""


class RowFunction(Protocol):
    rounds: int  # how often `pool` goes through its group
    state_size: int
    factor_count: int

    def lift(self, *inputs: Any) -> State:
        """The state of one element."""

    def pool(self, group: Group) -> State: ...

    def finish(self, *state: Any) -> State:
        """The factors that `apply` needs of a whole row."""

    def apply(self, factors: State, *inputs_and_weights: Any) -> Any:
        """One element of the result. It reads no field that is a run-time number."""


@cj.struct(frozen=True)
class Softmax:
    """A state is a number near the greatest, and the sum of the exponentials of the distances from it."""

    is_rough: cj.Const[bool]  # whether the result is narrower than f32, and so hides one more rounding
    rounds, state_size, factor_count = 2, 2, 2

    def lift(self, x: Any) -> State:
        return x, 1

    def pool(self, group: Group) -> State:
        greatest = group.greatest(lambda top, _: top)
        # It stays finite, so that a part which is all -inf adds 0 to its row.
        shift = cj.max(greatest, float(np.finfo(greatest.dtype.dtype).min))
        return shift, *group.sums(lambda top, total: (total * self._unit * self._exp(top - shift),))

    def finish(self, shift: Any, total: Any) -> State:
        return shift, self._unit / total

    def apply(self, factors: State, x: Any) -> Any:
        shift, scale = factors
        return self._exp(x - shift) * scale

    @property
    def _unit(self) -> float:
        return 2.0**-_HEADROOM if self.is_rough else 1

    def _exp(self, x: Any) -> Any:
        """In multiples of `_unit`."""
        return quick_exp2(x * _LOG2_E + _HEADROOM) if self.is_rough else cj.exp(x)


class _Sums:
    """For a function whose state is plain sums."""

    rounds = 1

    def pool(self, group: Group) -> State:
        return group.sums(lambda *state: state)

    def finish(self, *state: Any) -> State:
        return state


@cj.struct(frozen=True)
class SoftmaxGradient(_Sums):
    state_size, factor_count = 1, 1

    def lift(self, y: Any, dy: Any) -> State:
        return (y * dy,)

    def apply(self, factors: State, y: Any, dy: Any) -> Any:
        return y * (dy - factors[0])


@cj.struct(frozen=True)
class RmsNorm(_Sums):
    eps: float
    length: float
    share: float  # 1 / length
    state_size, factor_count = 1, 1

    def lift(self, x: Any) -> State:
        return (x * x,)

    def finish(self, squares: Any) -> State:
        return (cj.rsqrt(squares * self.share + self.eps),)

    @staticmethod
    def apply(factors: State, x: Any, weight: Any = None, bias: Any = None) -> Any:
        return _affine(x * factors[0], weight, bias)


@cj.struct(frozen=True)
class RmsNormGradient(_Sums):
    norm: RmsNorm
    state_size, factor_count = 2, 2

    def lift(self, x: Any, dy: Any, weight: Any) -> State:
        return x * x, _affine(dy, weight) * x

    def finish(self, squares: Any, products: Any) -> State:
        (scale,) = self.norm.finish(squares)
        return scale, products * scale * self.norm.share

    @staticmethod
    def apply(factors: State, x: Any, dy: Any, weight: Any) -> Any:
        scale, slope = factors
        return (_affine(dy, weight) - x * scale * slope) * scale


@cj.struct(frozen=True)
class LayerNorm:
    """A state is a count, a center near the mean, and the sums of the distances from it and of their squares.

    The mean is the center plus the mean distance. Kept as two numbers, it is exact enough however large.
    """

    eps: float
    length: float
    share: float  # 1 / length
    rounds, state_size, factor_count = 2, 4, 3

    def lift(self, x: Any) -> State:
        return 1, x, -0.0, -0.0

    def pool(self, group: Group) -> State:
        count, center = _count_and_center(group)
        return count, center, *group.sums(lambda *state: _moments(center, *state))

    def finish(self, _count: Any, center: Any, distances: Any, squares: Any) -> State:
        offset = distances * self.share
        offset += cj.fma(-offset, self.length, distances) * self.share  # now a constant row gives exactly 0
        return center, offset, cj.rsqrt(cj.max(squares * self.share - offset * offset, 0) + self.eps)

    @staticmethod
    def apply(factors: State, x: Any, weight: Any = None, bias: Any = None) -> Any:
        center, offset, scale = factors
        return _affine((x - center - offset) * scale, weight, bias)


@cj.struct(frozen=True)
class LayerNormGradient:
    """A state is that of the norm, then the sums of the weighted gradient and of it times the distance."""

    norm: LayerNorm
    rounds, state_size, factor_count = 2, 6, 5

    def lift(self, x: Any, dy: Any, weight: Any) -> State:
        return *self.norm.lift(x), _affine(dy, weight), -0.0

    def pool(self, group: Group) -> State:
        count, center = _count_and_center(group)

        def terms(*state: Any) -> State:
            total, products = state[4:]
            return *_moments(center, *state[:4]), total, products + total * (state[1] - center)

        return count, center, *group.sums(terms)

    def finish(self, *state: Any) -> State:
        (center, offset, scale), (total, products) = self.norm.finish(*state[:4]), state[4:]
        share = self.norm.share
        return center, offset, scale, total * share, (products - total * offset) * scale * share

    @staticmethod
    def apply(factors: State, x: Any, dy: Any, weight: Any) -> Any:
        scale, mean, slope = factors[2:]
        return (_affine(dy, weight) - mean - LayerNorm.apply(factors[:3], x) * slope) * scale


@cj.struct(frozen=True)
class ParameterGradients(_Sums):
    """Those of a norm's weight and bias. Its rows are the norm's columns, and it has only factors."""

    norm: Any
    state_size, factor_count = 2, 2

    def lift(self, x: Any, dy: Any, *factors: Any) -> State:
        return dy * self.norm.apply(factors, x), dy


def _affine(x: Any, weight: Any, bias: Any = None) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _count_and_center(group: Group) -> State:
    count, total = group.sums(lambda count, center, *_: (count, count * center))
    return count, total * (1 / count)


def _moments(center: Any, count: Any, own_center: Any, distances: Any, squares: Any) -> State:
    """A state's two sums, about another center."""
    step = own_center - center
    moved = distances + count * step
    return moved, squares + step * (distances + moved)
