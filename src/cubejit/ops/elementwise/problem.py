"""The one form of an elementwise operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.axes import by_stride, merged
from cubejit.ops.parts.sizes import VECTOR_BYTES


def same(x: Any) -> Any:
    return x


@cj.func
def results(function: Callable[..., Any], items: Sequence[Any]) -> Sequence[Any]:
    values = cj.checked(function)(*items)
    return values if isinstance(values, tuple | list) else (values,)


def results_by_output(
    function: Callable[..., Any], columns: Sequence[Any], count: int
) -> list[tuple[Any, ...]]:
    """For `count` items, of which each input has a column."""
    return [*zip(*(results(function, [column[k] for column in columns]) for k in range(count)), strict=True)]


@dataclass(frozen=True)
class Problem:
    """Each of `outputs` gets its result of `function(*inputs)`. Inputs are arrays or numbers.

    The arrays have one shape, which is not empty, but an input's rows may be shorter: zeros follow them.
    The first output's axes run from the outermost in memory to the innermost.
    """

    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]

    @staticmethod
    def of(function: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[cj.Array]) -> "Problem":
        """From arrays of one shape, with any strides."""
        forwards = tuple(slice(None, None, -1 if step < 0 else 1) for step in outputs[0].steps)
        given, order = Problem(function, tuple(inputs), tuple(outputs)), by_stride(outputs[0])
        arrays = merged([x[forwards].transpose(order) for x in given.arrays])
        return given.with_arrays([x if x.ndim else x[None] for x in arrays])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[-1].shape

    @property
    def arrays(self) -> list[cj.Array]:
        return [x for x in (*self.inputs, *self.outputs) if isinstance(x, cj.Array)]

    @property
    def lanes(self) -> int:
        """How many items a unit moves at once."""
        return VECTOR_BYTES // max(x.dtype.size for x in self.arrays)

    def with_arrays(self, arrays: Sequence[Any]) -> "Problem":
        others = iter(arrays)
        inputs = tuple(next(others) if isinstance(x, cj.Array) else x for x in self.inputs)
        return Problem(self.function, inputs, tuple(others))


def innermost(x: cj.Array) -> int:
    moving = [axis for axis in range(x.ndim) if x.steps[axis] and x.shape[axis] > 1]
    return min(reversed(moving), key=lambda axis: abs(x.steps[axis]), default=x.ndim - 1)


def is_turned(x: cj.Array) -> bool:
    """Whether neighbours in a row are far apart, and those along another axis are not."""
    return x.ndim > 1 and innermost(x) < x.ndim - 1 and x.shape[-1] > 1 and x.steps[-1] != 0
