"""The one form of a scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import Flat
from cubejit.ops.elementwise.problem import results
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.parts.teams import State, chosen


@cj.struct(frozen=True)
class Operator:
    """Its states have a scalar for each array, for each of some columns in turn."""

    function: cj.Const[Callable[..., Any]]
    types: cj.Const[tuple[cj.DType, ...]]  # in which each array's items are combined
    takes_tuples: cj.Const[bool]

    def __call__(self, earlier: State, later: State, where: Any = True) -> State:
        """Column by column. Unless `where` holds it gives `later`, so no operator needs an identity."""
        count = len(self.types)
        combined: list[Any] = []
        for k in cj.unroll(range(0, len(later), count)):
            combined += self.converted(self.applied(earlier[k : k + count], later[k : k + count]))
        return chosen(where, tuple(combined), later)

    def applied(self, earlier: State, later: State) -> Sequence[Any]:
        """The function's own results, for one column."""
        return results(
            self.function, [state if self.takes_tuples else state[0] for state in (earlier, later)]
        )

    def sample(self, inputs: Sequence[cj.Tensor]) -> tuple[Any, ...]:
        state = self.converted([x[(0,) * x.ndim] for x in inputs])
        return tuple(self.applied(state, state))

    def converted(self, items: Sequence[Any]) -> State:
        return tuple(cj.cast(item, self.types[k % len(self.types)]) for k, item in enumerate(items))


@cj.struct(frozen=True)
class Arrays:
    """Reads and writes runs of consecutive items, in all the arrays at once."""

    inputs: tuple[Flat, ...]
    outputs: tuple[Flat, ...]

    def read(self, first: Any, count: int, where: Any) -> State:
        runs = [x.read(first, count, where) for x in self.inputs]
        return tuple(item for items in zip(*runs, strict=True) for item in items)

    def write(self, first: Any, items: State) -> None:
        for k, out in enumerate(self.outputs):
            out.write(first, items[k :: len(self.outputs)])


@dataclass(frozen=True)
class Problem:
    """In C order, the items of each array form `(outer, length, inner)`, and the middle axis is scanned."""

    operator: Operator
    inputs: Sequence[cj.Array]
    outputs: Sequence[cj.Array]
    outer: int
    length: int
    inner: int

    @property
    def device(self) -> cj.Device:
        return self.outputs[0].device

    @property
    def is_on_cpu(self) -> bool:
        return self.device.target.name == "cpu"

    @property
    def lanes(self) -> int:
        """How many items a unit moves at once. A CPU's units are its lanes."""
        widest = max(x.dtype.size for x in (*self.inputs, *self.outputs))
        return 1 if self.is_on_cpu else VECTOR_BYTES // widest

    @property
    def words(self) -> int:
        """The registers that an item takes."""
        return sum(-(-dtype.size // 4) for dtype in self.operator.types)

    def arrays(self, lanes: int) -> Arrays:
        return Arrays(*(tuple(Flat.of(x, lanes) for x in each) for each in (self.inputs, self.outputs)))
