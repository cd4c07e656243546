"""Axes as a kernel sees them."""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.reductions.problem import Axes


@dataclass(frozen=True)
class Fixed:
    """A step that is known at compile time."""

    step: int

    def __mul__(self, steps: Any) -> Any:
        return steps * self.step


def fixed_if_one(step: int) -> Any:
    return Fixed(1) if step == 1 else step


@cj.struct(frozen=True)
class Lattice:
    divisors: tuple[Any, ...]  # the sizes of the axes but the outermost, from the innermost
    steps: tuple[tuple[Any, Any], ...]
    start: tuple[int, int]

    def at(self, flat: Any) -> tuple[Any, Any]:
        """The offset in the sources, and the other one, of the point with this index in C order."""
        offset, other = self.start
        for k, (step, other_step) in enumerate(self.steps):
            along = flat
            if k < len(self.divisors):
                flat, along = divided(flat, self.divisors[k])
            offset, other = offset + step * along, other + other_step * along
        return offset, other


def lattice(axes: Axes, is_small: bool) -> Lattice:
    divisors = tuple(divisor(axis.size, is_small) for axis in axes.axes[:0:-1])
    steps = tuple((fixed_if_one(axis.step), fixed_if_one(axis.other)) for axis in axes.axes[::-1])
    return Lattice(divisors, steps, (axes.start, axes.other_start))


def divisor(size: int, is_small: bool) -> Any:
    return cj.FastDivmod(size) if is_small else size


def divided(flat: Any, by: Any) -> tuple[Any, Any]:
    """`divmod`, of what is not negative."""
    quotient, left = divmod(cj.u32(flat) if isinstance(by, cj.FastDivmod) else flat, by)
    return cj.cast(quotient, flat.dtype), cj.cast(left, flat.dtype)
