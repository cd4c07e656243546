"""How a unit of a GPU reads and writes several consecutive items of an array."""

import math
from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.elementwise.problem import results_by_output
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


def in_runs(x: cj.Array, width: int) -> Any:
    """As vectors, without the items that fill none."""
    return cj.vectorized(x[..., : x.shape[-1] // width * width], width) if width > 1 else x


@cj.struct(frozen=True)
class Operand:
    """An array whose items are numbered. Aligned runs of `width` numbers lie in one row."""

    runs: Any
    width: cj.Const[int]

    def place(self, number: Any) -> tuple[Any, ...]:
        """The position of a run in `runs`."""
        raise NotImplementedError

    def places(self, first: Any, count: int) -> list[tuple[Any, ...]]:
        return [self.place(first + k) for k in range(0, count, self.width)]

    def read(self, first: Any, count: int, where: Any = True, checked: bool = False) -> list[Any]:
        """Zeros unless `where` holds. If `checked`, also outside the array."""
        found, zero = [], cj.cast(0, self.runs.dtype)
        for at in self.places(first, count):
            run = (self.runs.read_checked(at) if checked else self.runs[at]) if where else zero
            found += list(run) if isinstance(run, cj.Vector) else [run] * self.width
        return found

    def write(self, first: Any, items: Sequence[Any]) -> None:
        width = self.width
        for k, at in enumerate(self.places(first, len(items))):
            self.runs[at] = cj.vector(*items[k * width :][:width]) if width > 1 else items[k]


def apply(
    function: Any, columns: Sequence[Sequence[Any]], outputs: Sequence[Operand], first: Any, count: int
) -> None:
    for out, items in zip(outputs, results_by_output(function, columns, count), strict=True):
        out.write(first, items)


@cj.struct(frozen=True)
class Flat(Operand):
    """Numbers the items in C order."""

    shape: tuple[Any, ...]  # as `divisors`
    repeats: cj.Const[bool]  # whether each row has one value; `runs` then has just that
    items: Any  # the same as scalars, if the last of them fill no run

    @staticmethod
    def of(x: cj.Array, lanes: int, length: int | None = None) -> "Flat":
        """With `length`, the rows are numbered as if they were that long."""
        (x,) = merged([x], stop=None if length is None else -1)
        x = x if x.ndim else x[None]
        shape = divisors((*x.shape[:-1], length or x.shape[-1]))
        is_line = x.ndim == 1 and length is None
        width = lanes if is_line or x.shape[-1] % lanes == 0 else 1
        if length is None and x.steps[-1] == 0 and x.size > 1:
            return Flat(x[..., 0], width, shape, True, None)
        return Flat(in_runs(x, width), width, shape, False, x if x.shape[-1] % width else None)

    def place(self, number: Any) -> tuple[Any, ...]:
        *outer, along = position(number, self.shape)
        return tuple(outer) if self.repeats else (*outer, along // self.width)

    def prefetch(self, first: Any, count: Any) -> None:
        """As far as the row goes."""
        if not self.repeats:
            *outer, along = self.place(first)
            cj.prefetch(self.runs[*outer, along : along + count // self.width])

    def one_by_one(self) -> "Flat":
        """For the end of an array whose size `lanes` does not divide."""
        return Flat(self.runs if self.items is None else self.items, 1, self.shape, self.repeats, None)
