"""How a unit of a GPU reads and writes several consecutive items of an array."""

import math
from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.parts.scheduler import unravel


def divisors(shape: Sequence[int]) -> tuple[Any, ...]:
    """A shape for `unravel`, which then only multiplies if it can."""
    return (None, *map(cj.FastDivmod if math.prod(shape) < 1 << 32 else int, shape[1:])) if shape else ()


def counter(number: Any, shape: Sequence[Any]) -> Any:
    """A number in the type that is best to `unravel` by these `divisors`."""
    return cj.u32(number) if any(isinstance(size, cj.FastDivmod) for size in shape) else number


@cj.func
def position(flat: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """`unravel`, by `divisors`."""
    return tuple(map(int, unravel(counter(flat, shape), shape)))


@cj.struct(frozen=True)
class Operand:
    """An array whose items are numbered. Aligned runs of `width` numbers lie in one row."""

    x: Any
    width: cj.Const[int]

    def place(self, number: Any) -> tuple[Any, ...]:
        """The position of a run, with the last axis counted in runs."""
        raise NotImplementedError

    def runs(self) -> Any:
        x, width = self.x, self.width
        return cj.vectorized(x[..., : x.shape[-1] // width * width], width) if width > 1 else x

    def read(self, first: Any, count: int, checked: bool) -> list[Any]:
        runs = self.runs()
        places = [self.place(first + k) for k in range(0, count, self.width)]
        found = [runs.read_checked(place) if checked else runs[place] for place in places]
        return [item for run in found for item in run] if self.width > 1 else found

    def write(self, first: Any, items: Sequence[Any]) -> None:
        runs, width = self.runs(), self.width
        for k in cj.unroll(range(0, len(items), width)):
            runs[self.place(first + k)] = cj.vector(*items[k : k + width]) if width > 1 else items[k]
