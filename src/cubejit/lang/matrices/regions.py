"""The part of a tensor that a fragment is loaded from or stored to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from cubejit.frontend.primitives import cast, truth
from cubejit.ir.dtypes import index
from cubejit.lang.asynchronous.copies import WIDEST
from cubejit.lang.indexable import Checks, admit
from cubejit.lang.matrices.registers import Registers
from cubejit.lang.subscripts import both, is_exactly, within
from cubejit.lang.tensor import Cell, Tensor, divisor, swizzled
from cubejit.targets.lanes import Pair


class Region:
    """Its pairs are as the fragment holds them. Elements share the work of finding their places."""

    def __init__(self, fragment: Registers, tensor: Tensor, at: Pair) -> None:
        self.fragment, self.tensor, turned = fragment, tensor, fragment.layout.turned
        self.at, self.steps, self.limits = turned(*at), turned(*tensor.steps), turned(*tensor.shape)
        self.run = min(fragment.layout.run, WIDEST // fragment.dtype.size)  # elements that move as one
        self.start = tensor.offset + _distance(self.at, self.steps)
        self.swizzle = tensor.swizzle and tensor.swizzle.in_elements(tensor.dtype.size)

        def fits() -> Any:
            sides = zip(at, fragment.layout.shape, tensor.shape, strict=True)
            return truth(reduce(both, [both(k >= 0, k <= limit - size) for k, size, limit in sides]))

        def complaint() -> str:
            return f"A fragment of {fragment.layout.shape} at {at} leaves an array with shape {tensor.shape}."

        self.inside = admit(fits, tensor.valid, Checks.QUIET if tensor.checked else Checks.NONE, complaint)

    def in_pieces(self, length: int, axis: int) -> Any:
        """Whether it lies inside, and each `length` elements along an axis follow an aligned address."""
        pitch = self.steps[1 - axis]
        if not is_exactly(self.steps[axis], 1) or (self.swizzle and 1 << self.swizzle.base < length):
            return False
        aligned = [_is_multiple(number, length) for number in (pitch, self.start)]
        wide = self.tensor.buffer.align >= length * self.tensor.dtype.size
        return False if not wide or any(x is False for x in aligned) else reduce(both, aligned, self.inside)

    def offsets(self, lane: Pair, places: Iterable[Pair]) -> Iterator[Any]:
        """In the buffer, past any swizzle, of places that are counted from `lane`."""
        first, (down, across) = self.start + _distance(lane, self.steps), self.steps

        def swizzle(offset: Any) -> Any:
            return swizzled(offset, self.swizzle) if self.swizzle else offset

        if isinstance(down, int) and isinstance(across, int):
            period = self.swizzle.period if self.swizzle else 1
            moved = cache(lambda near: swizzle(_sum(first, near)))
            distances = (_distance(place, self.steps) for place in places)
            return (_sum(moved(far % period), far - far % period) for far in distances)
        rows, columns = cache(lambda i: _sum(first, _distance([i], [down]))), cache(lambda j: j * across)
        return (swizzle(_sum(rows(i), columns(j))) for i, j in places)

    def runs(self) -> list[Cell]:
        """A vector for each of the lane's runs. They must be `in_pieces`."""
        layout = self.fragment.layout
        vectors = replace(self.tensor, swizzle=None, lanes=self.run)
        places = map(layout.element, range(0, len(layout), self.run))
        return [Cell(vectors, offset, True) for offset in self.offsets(self._lane(), places)]

    def cells(self) -> list[Cell]:
        """The lane's elements, wherever they are."""
        layout, scalars = self.fragment.layout, replace(self.tensor, swizzle=None)
        places = list(map(layout.element, range(len(layout))))

        @cache
        def exists(axis: int, distance: int) -> Any:
            inside = within([self.at[axis] + self.fragment.from_lane(axis, distance)], [self.limits[axis]])
            return inside if axis else both(inside, self.tensor.valid)

        at_once = self.inside is True or not self.tensor.checked
        return [
            Cell(scalars, offset, self.inside if at_once else exists(0, i) & exists(1, j))
            for offset, (i, j) in zip(self.offsets(self._lane(), places), places, strict=True)
        ]

    def _lane(self) -> Pair:
        return self.fragment.from_lane(0, 0), self.fragment.from_lane(1, 0)


def _sum(a: Any, b: Any) -> Any:
    return a if is_exactly(b, 0) else b if is_exactly(a, 0) else a + b


def _distance(place: Iterable[Any], steps: Iterable[Any]) -> Any:
    pairs = zip(place, steps, strict=True)
    return reduce(
        _sum, (k if is_exactly(step, 1) else k * step for k, step in pairs if not is_exactly(k, 0)), 0
    )


def _is_multiple(number: Any, length: int) -> Any:
    """Where that is plain, the other case need not be traced."""
    return divisor(cast(number, index).value) % length == 0 or truth(number & length - 1 == 0)
