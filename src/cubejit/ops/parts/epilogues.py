"""What happens to an accumulated value before it is stored."""

from collections.abc import Callable
from typing import Any

import cubejit as cj


@cj.struct(frozen=True)
class Term:
    """An array that is broadcast over a result. It has only the axes along which it varies."""

    array: Any
    axes: cj.Const[
        tuple[int, ...]
    ]  # which axes of the result those are, counted from the end: -1 is the last

    def at(self, position: tuple[Any, ...]) -> Any:
        return self.array.read_checked(tuple(position[axis] for axis in self.axes))


@cj.struct(frozen=True)
class Epilogue:
    """function(value * scales + bias). It may be asked about positions outside the result."""

    scales: tuple[Term, ...] = ()
    bias: Term | None = None
    function: cj.Const[Callable[[Any], Any] | None] = None

    def __call__(self, value: Any, position: tuple[Any, ...]) -> Any:
        for scale in self.scales:
            value = value * scale.at(position)
        if self.bias is not None:
            value = value + self.bias.at(position)
        return value if self.function is None else self.function(value)
