"""A function of rows in the one form that every path takes."""

import math
from dataclasses import dataclass
from typing import Protocol

import cubejit as cj
from cubejit.ops.norms.functions import RowFunction


@dataclass(frozen=True)
class Problem:
    """All arrays have the same batch axes, at least one, and then the axis of the rows. No size is 0.

    The batch axes are in the order of memory, and as few as possible. What is written overlaps nothing
    that is read, except that `out` may be an input.
    """

    function: RowFunction
    inputs: tuple[cj.Array | None, ...]  # the first is an array, and gives the layout
    weights: tuple[cj.Array | None, ...]  # inputs that only `apply` takes
    out: cj.Array | None
    kept: tuple[cj.Array | None, ...]  # get the first few factors; they have an item for each part of a row
    dtype: cj.DType  # of the arithmetic

    @property
    def x(self) -> cj.Array:
        assert self.inputs[0] is not None
        return self.inputs[0]

    @property
    def length(self) -> int:
        return self.x.shape[-1]

    @property
    def rows(self) -> int:
        return math.prod(self.x.shape[:-1])

    @property
    def streams(self) -> list[cj.Array]:
        """The arrays with an element of their own at each position, which make the traffic."""
        return [x for x in (*self.inputs, self.out) if x is not None and not is_broadcast(x)]

    def is_stream(self, x: cj.Array | None) -> bool:
        return any(x is stream for stream in self.streams)

    @property
    def is_written_in_step(self) -> bool:
        """Whether `out` has the type of the first input, and begins at the same place in a 16-byte vector."""
        x, out = self.x, self.out
        return (
            self.is_stream(x)
            and out is not None
            and (out.dtype, out.address % 16) == (x.dtype, x.address % 16)
        )

    @property
    def is_across(self) -> bool:
        """Whether neighbours in memory belong to different rows."""
        x = (self.streams or [self.x])[-1]
        return x.shape[-2] > 1 and (self.length == 1 or abs(x.steps[-2]) < abs(x.steps[-1]))

    @property
    def target(self) -> cj.Target:
        return self.x.device.target


def is_broadcast(x: cj.Array) -> bool:
    return any(size > 1 and not step for size, step in zip(x.shape, x.steps, strict=True))


class Plan(Protocol):
    @property
    def span(self) -> int:
        """The length of the parts that it takes a row in."""

    def run(self, problem: Problem) -> None: ...
