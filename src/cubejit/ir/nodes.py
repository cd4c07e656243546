"""Programs: typed values, made once each by operations, in nested regions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from cubejit.errors import Line
from cubejit.ir.dtypes import DType


@dataclass(frozen=True, eq=False)
class Opcode:
    """A kind of operation. `cubejit.ir.ops` declares each one."""

    name: str
    effect: Literal["none", "read", "write", "collective", "control"]
    # For lane-wise operations: the meaning, on NumPy arrays of the types' carriers. See `ir.evaluate`.
    meaning: Callable[..., Any] | None = None

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True)
class Value:
    """A number, or a vector of them, that each unit holds. It is visible to the end of its region."""

    dtype: DType
    lanes: int = 1
    op: Op | None = field(default=None, repr=False)  # None for parameters and a region's arguments


@dataclass(eq=False, slots=True)
class Op:
    code: Opcode
    args: list[Value]
    results: list[Value]
    line: Line
    attr: Any = None  # what is known at compile time; its opcode says what
    regions: list[Region] = field(default_factory=list)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def add_result(self, dtype: DType, lanes: int = 1) -> Value:
        self.results.append(Value(dtype, lanes, self))
        return self.results[-1]


@dataclass(eq=False, slots=True)
class Region:
    """Operations in order. The last is YIELD, EXIT or REPEAT, unless no unit gets to the end."""

    ops: list[Op] = field(default_factory=list)
    args: list[Value] = field(default_factory=list)  # a loop's carried values

    def walk(self) -> Iterator[Op]:
        """Every operation at any depth, in source order."""
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            yield op
            for region in reversed(op.regions):
                pending += reversed(region.ops)


@dataclass(eq=False)
class Parameter:
    """A number that the launch supplies."""

    name: str  # the user's text
    value: Value
    bounds: tuple[int, int] | None = None  # for integers: the least and the greatest it can be
    multiple: int = 1  # for integers: what it is known to be divisible by


@dataclass(eq=False)
class Buffer:
    """Memory. Accesses count elements from its address; in global memory they may be negative."""

    name: str  # the user's text: for messages, never for generated code
    dtype: DType
    space: Literal["global", "shared", "local"]
    align: int  # in bytes, of its address
    # The array that it holds, in elements. Shared and local memory have only ints here, and no gaps.
    shape: tuple[Parameter | int, ...]
    strides: tuple[Parameter | int, ...]
    small: bool = True  # whether the offset of every element fits an i32
    contiguous: bool = False  # whether the elements follow each other in C order
    overlaps: bool = False  # whether it shares memory with another parameter
    internal: bool = False  # the language's own shared memory, which never takes that of the user's arrays
    streamed: bool = False  # whether each element is read about once, so that caches should drop it first

    @property
    def length(self) -> int:
        """The number of elements in shared or local memory."""
        return math.prod(cast(tuple[int, ...], self.shape))


@dataclass(frozen=True)
class Cubes:
    """The grid of `kernel[count, dim]`. The launch supplies three counts, x first."""

    dim: tuple[int, int, int]
    small: bool  # whether it has fewer than 2**31 units
    axes: int = 3  # the counts after this many are 1
    cluster: tuple[int, int, int] = (1, 1, 1)  # cubes that run together; it divides the counts

    @property
    def units(self) -> int:
        return self.dim[0] * self.dim[1] * self.dim[2]


@dataclass(frozen=True)
class Over:
    """The grid of `kernel.over(shape)`: units that never cooperate. The launch supplies `rank` extents."""

    rank: int
    small: bool  # whether it has fewer than 2**31 units


@dataclass(eq=False)
class Program:
    """What one unit does."""

    name: str  # the user's text
    grid: Cubes | Over
    fast_math: bool = False
    params: list[Buffer | Parameter] = field(default_factory=list)
    body: Region = field(default_factory=Region)  # ends with a YIELD of nothing
    max_registers: int | None = None  # for each unit
