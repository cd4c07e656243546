"""Where an array's elements are."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import spell
from cubejit.ir import Buffer

Offsets = NDArray[np.int64]


class Layout:
    """A buffer in one launch: its address in its memory space, and the offsets at which it has elements."""

    def __init__(
        self, buffer: Buffer, name: str, address: int, shape: Sequence[int], strides: Sequence[int]
    ) -> None:
        self.buffer, self.address, self.shape, self.strides = buffer, address, tuple(shape), strides
        self.name = name
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        self.least = sum(reach for reach in reaches if reach < 0)
        self.length = 1 + sum(map(abs, reaches)) if all(shape) else 0  # from the least offset to the greatest
        self.start = address + self.least * buffer.dtype.size
        self.end = self.start + self.length * buffer.dtype.size
        # The axes along which the offset moves, by growing step.
        self._axes = sorted((abs(strides[axis]), axis) for axis, reach in enumerate(reaches) if reach)

    @cached_property
    def _is_element(self) -> NDArray[np.bool_] | None:
        """For each offset from the least on, whether an element is there; None if there are no gaps."""
        steps, extents = [step for step, _ in self._axes], [self.shape[axis] for _, axis in self._axes]
        if all(step == math.prod(extents[:rank]) for rank, step in enumerate(steps)):
            return None
        marks = np.zeros(self.length, bool)
        np.lib.stride_tricks.as_strided(marks, extents, steps)[...] = True
        return marks

    def first_stray(self, places: Offsets) -> int | None:
        """Which of these places is the first that holds no element. Place 0 is the least offset."""
        if places.view(np.uint64).max() >= self.length:
            return int((places.view(np.uint64) >= self.length).argmax())
        if self._is_element is not None and not (found := self._is_element[places]).all():
            return int(found.argmin())
        return None

    def place_at(self, byte: int) -> int:
        """Of the element that holds a byte of the memory space, or of the first if that lies before it."""
        return max(0, byte - self.start) // self.buffer.dtype.size

    def describe(self, place: int) -> str:
        """An element as the user would index it."""
        index = [0] * len(self.shape)
        for step, axis in reversed(self._axes):
            steps = min(place // step, self.shape[axis] - 1)
            place -= steps * step
            index[axis] = steps if self.strides[axis] > 0 else self.shape[axis] - 1 - steps
        return f"{self.name}[{spell(index).strip('()') or '()'}]"
