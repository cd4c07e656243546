"""What the units of a gang hold for one value of the program."""

from __future__ import annotations

from dataclasses import dataclass

from cubejit.backends.cpu.llvm import TRUE, Node, Type, integer
from cubejit.ir import DType, dtypes


@dataclass(frozen=True, slots=True)
class Uniform:
    """The same in every unit."""

    node: Node


class Undefined(Uniform):
    """Nobody looks at it, so it may stand for any other value."""


@dataclass(frozen=True, slots=True)
class Affine:
    """Where the scalar `holds` is true, lane k has `base + offsets[k]`. The least offset is 0."""

    base: Node
    offsets: tuple[int, ...]
    holds: Node = TRUE

    @property
    def is_exact(self) -> bool:
        return self.holds.number == -1

    @property
    def reach(self) -> int:
        return max(self.offsets)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Scalars that tell, where they are true, that a bool is true in all lanes, or in none."""

    all: Node
    none: Node
    limit: Limit | None = None  # what the bool is, where that is known


@dataclass(frozen=True, slots=True)
class Limit:
    """`index < bound`, or its opposite. Two limits on one index make one, with a single comparison."""

    index: Varying
    dtype: DType
    bound: Node
    is_opposite: bool = False


@dataclass(frozen=True, slots=True)
class Digits:
    """In a flat grid: `base` plus a multiple of the position along each axis, the fastest first."""

    base: Node
    factors: tuple[Node, ...]
    sizes: tuple[Node, ...]  # of the grid
    first: Node  # the flat position of lane 0
    is_full: Node  # whether every lane holds a unit


@dataclass(frozen=True, slots=True)
class Varying:
    """One value for each unit, each unit's items together.

    With a hint, the usual path through the code needs only scalars, and never computes `vector`.
    """

    vector: Node
    hint: Hint | None = None


Hint = Affine | Verdict | Digits
Lanes = Uniform | Varying


def type_of(dtype: DType, length: int = 1) -> Type:
    """Storage floats are their bits."""
    if dtype.is_float and not dtype.is_storage:
        return Type("double" if dtype is dtypes.f64 else "float", length)
    return integer(1 if dtype is dtypes.bool_ else dtype.bits, length)


def memory_type(dtype: DType, length: int = 1) -> Type:
    return type_of(dtypes.u8 if dtype is dtypes.bool_ else dtype, length)
