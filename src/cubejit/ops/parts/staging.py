"""Runs of a dense array that pass through shared memory as aligned vectors, wherever they begin and end."""

import copy
from typing import Any

import cubejit as cj
from cubejit.ops.parts.sizes import VECTOR_BYTES

_LINE = 8  # vectors in a cache line, at whose start each plane begins


@cj.struct(frozen=True)
class Dense:
    """An array's elements, and the aligned vectors that begin after the first `head` of them."""

    elements: Any
    vectors: Any
    head: int


def dense(x: cj.Array) -> Dense:
    """`x`, which is contiguous, as a kernel's argument."""
    flat, lanes = x.reshape(-1), VECTOR_BYTES // x.dtype.size
    head = -x.address % VECTOR_BYTES // x.dtype.size
    return Dense(flat, cj.vectorized(flat[head:][: max(x.size - head, 0) // lanes * lanes], lanes), head)


@cj.struct(init=False)
class Stage:
    """Shared memory for the elements `first:last`, at most `capacity`. The whole cube makes and moves it."""

    array: Dense
    memory: Any
    origin: Any  # the element that the memory begins with
    first: Any
    last: Any

    def __init__(self, array: Dense, first: Any, last: Any, capacity: int) -> None:
        lanes = array.vectors.vector_size
        self.array, self.first, self.last = array, first, last
        self.memory = cj.shared((cj.div_ceil(capacity, lanes) + 1) * lanes, array.elements.dtype)
        self.origin = first - (first - array.head) % lanes

    def every(self, step: Any, start: Any) -> Any:
        """The run's `[start::step]`, in shared memory."""
        return self.memory[cj.i32(self.first - self.origin) + start :: step]

    def bound_for(self, array: Dense) -> "Stage":
        """The same memory, to be stored in another array of the same type and `head`."""
        other = copy.copy(self)
        other.array = array
        return other

    def load(self) -> None:
        """Starts the copy. `cj.wait_copies()` and a `cj.sync_cube()` end it."""

        def move(source: Any, at: Any, shared: Any, place: Any) -> None:
            cj.copy_async(source, shared, at, place)

        self._for_each(move)
        cj.commit_copies()

    def store(self) -> None:
        """After a `cj.sync_cube()`."""

        def move(target: Any, at: Any, shared: Any, place: Any) -> None:
            target[at] = shared[place]

        self._for_each(move)

    def _for_each(self, move: Any) -> None:
        """Vectors in the middle, and elements at the two ends."""
        array, lanes = self.array, self.array.vectors.vector_size
        vectors, skipped = cj.vectorized(self.memory, lanes), (self.origin - array.head) // lanes
        start, stop = cj.i32(self.first - self.origin), cj.i32(self.last - self.origin)
        low, high = cj.div_ceil(start, lanes), stop // lanes
        first = cj.UNIT_POS - cj.i32(skipped % _LINE)
        for turn in cj.unroll(range(0, len(vectors) + _LINE - 1, cj.CUBE_DIM)):
            k = first + turn
            if k < high and (turn > 0 or k >= low):
                move(array.vectors, skipped + k, vectors, k)
        place = cj.UNIT_POS if lanes > cj.UNIT_POS else max(low, high) * lanes + cj.UNIT_POS - lanes
        is_end = place < low * lanes if lanes > cj.UNIT_POS else 2 * lanes > cj.UNIT_POS
        if is_end and start <= place < stop:
            move(array.elements, self.origin + place, self.memory, place)
