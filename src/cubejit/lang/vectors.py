"""Making vectors, taking them apart, and the functions that span their lanes."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, Vector, is_const, primitives, promotion
from cubejit.frontend.indexing import as_index, indexable
from cubejit.frontend.overloads import overloads
from cubejit.frontend.primitives import coerce, common_type, operand, pack
from cubejit.frontend.values import Lanes
from cubejit.lang import functions
from cubejit.lang.arithmetic import compute, float_type

MAX_LANES = 64


def lane_count(lanes: Any) -> int:
    count = operator.index(lanes)
    if not 1 <= count <= MAX_LANES:
        raise CompileError(f"A vector has 1 to {MAX_LANES} lanes, not {count}.")
    return count


def vector(*lanes: Any) -> Vector:
    """A vector of these scalars, brought to one type."""
    lane_count(len(lanes))
    scalars = [operand(lane) for lane in lanes]
    if any(isinstance(scalar, Vector) for scalar in scalars):
        raise CompileError("A vector's lanes are scalars. To join vectors, write cj.vector(*a, *b).")
    dtype = promotion.operation_type(*primitives.types_and_literals(scalars))
    return Vector(pack([coerce(scalar, dtype).value for scalar in scalars]), dtype)


@overloads(Vector.fill)
def _fill(value: Any, lanes: int) -> Vector:
    (scalar,) = vector(value)
    return Vector(pack([scalar.value] * lane_count(lanes)), scalar.dtype)


def _scalars(v: Vector) -> list[Any]:
    return [Scalar(primitives.lane(v.value, k), v.dtype) for k in range(len(v))]


@overloads(operator.getitem)
def _get_lane(v: Vector, key: Any) -> Any:
    if isinstance(key, slice):
        return vector(*_scalars(v)[key])
    if not is_const(key):
        return indexable(_scalars(v))[key]
    return Scalar(primitives.lane(v.value, _known_lane(v, key)), v.dtype)


def _known_lane(v: Vector, key: Any) -> int:
    lane: int = as_index(key)
    if not -len(v) <= lane < len(v):
        raise CompileError(f"Lane {lane} is out of range for a vector of {len(v)}.")
    return lane % len(v)


@overloads(operator.setitem)
def _set_lane(v: Vector, key: Any, value: Any) -> None:
    # A vector of Python numbers takes the type of what is put in it, as a variable would.
    dtype = common_type(v, value) if v.dtype.weak else v.dtype
    lanes, new = _scalars(primitives.cast(v, dtype)), primitives.assignable(value, dtype)
    if isinstance(key, slice):
        lanes[key] = _scalars(new) if isinstance(new, Vector) else [new] * len(lanes[key])
    else:
        indexable(lanes)[_known_lane(v, key) if is_const(key) else key] = new
    if len(lanes) != len(v):
        raise CompileError("The length of a vector cannot change.")
    v.lanes = Lanes(vector(*lanes).value, dtype)


def per_lane(function: Callable[..., Any], x: Any, *args: Any) -> Any:
    """Applies a function of a scalar to each lane, if there are lanes."""
    return vector(*(function(lane, *args) for lane in x)) if isinstance(x, Vector) else function(x, *args)


def vector_sum(v: Any) -> Any:
    """The sum of the lanes, from the first to the last. Bools are counted."""
    if not isinstance(v, Vector):
        return v
    if v.dtype.kind == "bool":
        return sum(v)
    return compute(lambda v: functools.reduce(operator.add, v), v.dtype, v)


def dot(a: Any, b: Any) -> Any:
    """The sum of the lanes' products."""
    return compute(lambda a, b: vector_sum(a * b), common_type(a, b), a, b)


def magnitude(v: Any) -> Any:
    """The Euclidean length, sqrt(dot(v, v))."""
    return compute(
        lambda v: functions.sqrt(dot(v, v)) if v.value.lanes > 1 else abs(vector_sum(v)), float_type(v), v
    )


def normalize(v: Any) -> Any:
    """v / magnitude(v), which is NaN for a zero vector."""
    return compute(lambda v: v / magnitude(v), float_type(v), v)
