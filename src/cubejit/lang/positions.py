"""Where a unit is in its plane, its cube and the grid."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, current
from cubejit.frontend.primitives import cast
from cubejit.frontend.trace import active
from cubejit.ir import Cubes, Opcode, Over, Value, ops
from cubejit.ir.dtypes import i64, index
from cubejit.targets import Target


def target() -> Target:
    """What the kernel is being compiled for."""
    return current().target


def cubes(what: str) -> Cubes:
    """The grid, for something that only a launch with cubes has."""
    grid = current().program.grid
    if isinstance(grid, Over):
        raise CompileError(
            f"{what} needs cubes, and `kernel.over(shape)` leaves those to the compiler. "
            "Launch it as kernel[cube_count, cube_dim]."
        )
    return grid


def _read(code: Opcode, axis: int) -> Any:
    return Scalar(current().value(code, dtype=i64, attr=axis), index)


def position() -> tuple[Any, ...]:
    """The unit's index in the shape given to `kernel.over(shape)`, as a tuple."""
    grid = current().program.grid
    if not isinstance(grid, Over):
        raise CompileError(
            "cj.position() needs a launch by `kernel.over(shape)`. Use cj.ABSOLUTE_POS_X and its like."
        )
    return tuple(_read(ops.POSITION, axis) for axis in range(grid.rank))


def _dim(axis: int) -> int:
    return cubes("A position in a cube").dim[axis]


def _unit_pos(axis: int) -> Any:
    return _read(ops.UNIT_POS, axis) if _dim(axis) > 1 else 0


def _cube_pos(axis: int) -> Any:
    return _read(ops.CUBE_POS, axis) if axis < cubes("A cube's position").axes else 0


def _cube_count(axis: int) -> Any:
    return _read(ops.CUBE_COUNT, axis) if axis < cubes("The number of cubes").axes else 1


def _absolute_pos(axis: int) -> Any:
    return _cube_pos(axis) * _dim(axis) + _unit_pos(axis)


def _flat(along: Callable[[int], Any], size: Callable[[int], Any]) -> Any:
    return along(0) + size(0) * (along(1) + size(1) * along(2))


def _flat_absolute_pos() -> Any:
    if isinstance(current().program.grid, Cubes):
        return _flat(_absolute_pos, lambda axis: _cube_count(axis) * _dim(axis))
    flat: Any = 0
    for axis, along in enumerate(position()):
        flat = flat * _read(ops.EXTENT, axis) + along if axis else along
    return flat


def _plane_dim() -> int:
    cubes("A plane")
    return target().plane_dim


class Position(Scalar):
    """Stands for a position in whichever kernel reads it."""

    def __init__(self, name: str, compute: Callable[[], Any]) -> None:
        self.name, self.compute, self.dtype = name, compute, index

    @property
    def value(self) -> Value:  # type: ignore[override]
        trace = current()
        if self.name not in trace.positions:
            with trace.inside(trace.program.body):
                trace.positions[self.name] = cast(self.compute(), index).value
        return trace.positions[self.name]

    def __repr__(self) -> str:
        return super().__repr__() if active.get() else f"cubejit.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _exported, (self.name,)


def _exported(name: str) -> Any:
    return getattr(sys.modules["cubejit"], name)


def _on_int(operation: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    return lambda size, x: operation(size.compute(), x), lambda size, x: operation(x, size.compute())


class _Size(Position):
    """Stands for a size that was imported by name. Arithmetic sees the Python int."""

    __add__, __radd__ = _on_int(operator.add)
    __sub__, __rsub__ = _on_int(operator.sub)
    __mul__, __rmul__ = _on_int(operator.mul)
    __floordiv__, __rfloordiv__ = _on_int(operator.floordiv)

    def __neg__(self) -> Any:
        return -self.compute()


def _along(name: str, compute: Callable[[int], Any], axis: int) -> Any:
    return Position(name, functools.partial(compute, axis))


ABSOLUTE_POS: Any = Position("ABSOLUTE_POS", _flat_absolute_pos)
"""The unit's place in the whole grid."""
ABSOLUTE_POS_X = _along("ABSOLUTE_POS_X", _absolute_pos, 0)
"""The unit's place in the whole grid, along x."""
ABSOLUTE_POS_Y = _along("ABSOLUTE_POS_Y", _absolute_pos, 1)
"""The unit's place in the whole grid, along y."""
ABSOLUTE_POS_Z = _along("ABSOLUTE_POS_Z", _absolute_pos, 2)
"""The unit's place in the whole grid, along z."""
UNIT_POS: Any = Position("UNIT_POS", lambda: _flat(_unit_pos, _dim))
"""The unit's place in its cube."""
UNIT_POS_X = _along("UNIT_POS_X", _unit_pos, 0)
"""The unit's place in its cube, along x."""
UNIT_POS_Y = _along("UNIT_POS_Y", _unit_pos, 1)
"""The unit's place in its cube, along y."""
UNIT_POS_Z = _along("UNIT_POS_Z", _unit_pos, 2)
"""The unit's place in its cube, along z."""
CUBE_POS: Any = Position("CUBE_POS", lambda: _flat(_cube_pos, _cube_count))
"""The cube's place in the grid."""
CUBE_POS_X = _along("CUBE_POS_X", _cube_pos, 0)
"""The cube's place in the grid, along x."""
CUBE_POS_Y = _along("CUBE_POS_Y", _cube_pos, 1)
"""The cube's place in the grid, along y."""
CUBE_POS_Z = _along("CUBE_POS_Z", _cube_pos, 2)
"""The cube's place in the grid, along z."""
CUBE_COUNT: Any = Position("CUBE_COUNT", lambda: math.prod(map(_cube_count, range(3))))
"""The number of cubes in the grid."""
CUBE_COUNT_X = _along("CUBE_COUNT_X", _cube_count, 0)
"""The number of cubes in the grid, along x."""
CUBE_COUNT_Y = _along("CUBE_COUNT_Y", _cube_count, 1)
"""The number of cubes in the grid, along y."""
CUBE_COUNT_Z = _along("CUBE_COUNT_Z", _cube_count, 2)
"""The number of cubes in the grid, along z."""
PLANE_POS: Any = Position("PLANE_POS", lambda: UNIT_POS // _plane_dim())
"""The plane's place in its cube."""
UNIT_POS_PLANE: Any = Position("UNIT_POS_PLANE", lambda: UNIT_POS % _plane_dim())
"""The unit's lane in its plane."""

# These are only declared here: `cubejit` looks each up in SIZES when a kernel reads it.
CUBE_DIM: int
"""The number of units in a cube. It is known at compile time."""
CUBE_DIM_X: int
"""The number of units in a cube, along x."""
CUBE_DIM_Y: int
"""The number of units in a cube, along y."""
CUBE_DIM_Z: int
"""The number of units in a cube, along z."""
PLANE_DIM: int
"""The number of lanes in a plane. It is known at compile time."""

SIZES: dict[str, Callable[[], int]] = {
    "CUBE_DIM": lambda: cubes("The size of a cube").units,
    "CUBE_DIM_X": lambda: _dim(0),
    "CUBE_DIM_Y": lambda: _dim(1),
    "CUBE_DIM_Z": lambda: _dim(2),
    "PLANE_DIM": _plane_dim,
}


def size_named(name: str) -> Any:
    """A Python int in a kernel. Outside one, as in `from cubejit import CUBE_DIM`, a stand-in for it."""
    return SIZES[name]() if active.get() else _Size(name, SIZES[name])
