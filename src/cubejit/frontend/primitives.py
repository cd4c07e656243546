"""Recording lane-wise operations and casts on run-time values."""

import functools
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from cubejit.errors import CompileError
from cubejit.frontend import promotion
from cubejit.frontend.trace import current
from cubejit.frontend.values import Number, Scalar, Vector
from cubejit.ir import DType, Opcode, Value, constant_of, evaluate, ops
from cubejit.ir.builder import result_type
from cubejit.ir.dtypes import as_dtype, bool_, e2m1x2, f32, f64, u32

_Function = TypeVar("_Function", bound=Callable[..., Any])
_fallbacks: dict[Opcode, Callable[..., Any]] = {}


def fallback(code: Opcode) -> Callable[[_Function], _Function]:
    """Registers, in the language itself, how a target without an operation does it on scalars."""

    def register(function: _Function) -> _Function:
        _fallbacks[code] = function
        return function

    return register


def fallback_for(code: Opcode, dtype: DType) -> Callable[..., Any] | None:
    return None if current().target.is_native(code, dtype) else _fallbacks.get(code)


def operand(thing: Any) -> Any:
    """A run-time value or a plain Python number. A NumPy scalar becomes a constant of its type."""
    if isinstance(thing, Number) or type(thing) in (int, float, bool):
        return thing
    if isinstance(thing, np.generic) and (dtype := as_dtype(thing.dtype)):
        return Scalar(current().const(thing.view(dtype.carrier), dtype))
    if isinstance(thing, int | float):
        return int(thing) if isinstance(thing, int) else float(thing)
    raise CompileError(f"A number is needed here, not {describe(thing)}.")


def describe(thing: Any) -> str:
    """What a message calls a value."""
    if isinstance(thing, Number):
        lanes = thing.value.lanes
        return f"a vector of {lanes} {thing.dtype}" if lanes > 1 else f"a run-time {thing.dtype}"
    if thing is None or isinstance(thing, int | float | str | DType):
        return repr(thing)
    if isinstance(thing, tuple | list):
        return f"a {type(thing).__name__} of {len(thing)}"
    return "a NumPy array" if isinstance(thing, np.ndarray) else f"a {type(thing).__name__}"


def types_and_literals(operands: Sequence[Any]) -> tuple[list[DType], list[promotion.Literal]]:
    return (
        [x.dtype for x in operands if isinstance(x, Number)],
        [x for x in operands if not isinstance(x, Number)],
    )


def common_type(*things: Any) -> DType:
    """The type that an operation brings these numbers to."""
    kinds: list[Any] = [getattr(x, "dtype", type(x)) for x in map(operand, things)]
    return promotion.type_of_kinds(*kinds)


def like(value: Value, dtype: DType, *operands: Any) -> Any:
    """Wraps a result: as a vector if an operand is one."""
    return (Vector if Vector in map(type, operands) else Scalar)(value, dtype)


def apply(code: Opcode, *operands: Number, dtype: DType | None = None) -> Any:
    """Records a lane-wise operation on values that have the right types. Scalars broadcast."""
    args = [x.value for x in operands]
    if Vector in map(type, operands):
        lanes = lanes_of(*operands)
        args = [arg if arg.lanes == lanes else pack([arg] * lanes) for arg in args]
    concrete = current().concrete(dtype) if dtype else result_type(code, args)
    dtype = dtype or (bool_ if code in ops.COMPARISONS else operands[-1].dtype)
    return like(_record(code, args, concrete), dtype, *operands)


def lanes_of(*operands: Any) -> int:
    lengths = {x.value.lanes for x in operands if isinstance(x, Number)} - {1}
    if len(lengths) > 1:
        raise CompileError(f"Vectors of {' and '.join(map(str, sorted(lengths)))} lanes cannot be combined.")
    return lengths.pop() if lengths else 1


def _record(code: Opcode, args: list[Value], dtype: DType) -> Value:
    trace, source, lanes = current(), args[0].dtype, args[0].lanes
    constants = [constant for constant in map(constant_of, args) if constant is not None]
    known = len(constants) == len(args)
    expand = None
    if code in ops.CONVERSIONS:
        if code is not ops.BITCAST and (source.is_storage or dtype.is_storage):
            # Folding through the fallback spares the slow import of ml_dtypes.
            expand = _fallbacks[code] if known else fallback_for(code, dtype if source is f32 else source)
    elif not known:
        expand = fallback_for(code, source)
    if expand:
        extra = [dtype] if code in ops.CONVERSIONS else []
        return pack([expand(*(Scalar(lane(arg, k)) for arg in args), *extra).value for k in range(lanes)])
    if known:
        return trace.const(evaluate(code, constants, source, dtype), dtype, lanes)
    return trace.op(code, *args).add_result(dtype, lanes)


def pack(values: Sequence[Value]) -> Value:
    first = values[0]
    if len(values) == 1:
        return first
    if (constant := constant_of(first)) is not None and all(value is first for value in values):
        return current().const(constant, first.dtype, len(values))
    return current().value(ops.PACK, *values, dtype=first.dtype, lanes=len(values))


def lane(value: Value, k: int) -> Value:
    if value.lanes == 1:
        return value
    if (constant := constant_of(value)) is not None:
        return current().const(constant, value.dtype)
    if value.op and value.op.code is ops.PACK:
        return value.op.args[k]
    return current().value(ops.EXTRACT, value, dtype=value.dtype, attr=k)


def cast(thing: Any, dtype: DType) -> Any:
    """The explicit conversion, `cj.f32(x)`."""
    x = operand(thing)
    if not isinstance(x, Number):
        return _cast_literal(x, dtype)
    source, target = x.value.dtype, current().concrete(dtype)
    if source is target:
        return like(x.value, dtype, x)
    if source is e2m1x2 or target is e2m1x2:
        return _fallbacks[_PAIRS](x, dtype)
    if source.is_storage:
        return cast(apply(ops.CAST, x, dtype=f32), dtype)
    return apply(ops.CAST, narrowed_to_f32(x) if target.is_storage else x, dtype=dtype)


_PAIRS = Opcode("cast_pairs", "none")
casts_pairs = fallback(_PAIRS)


def narrowed_to_f32(x: Number) -> Any:
    """An f32 that rounds to any storage float just as `x` itself would: if inexact, its last bit is 1."""
    source = x.value.dtype
    if source is f32 or source.size <= 2 or source.is_storage:
        return cast(x, f32)
    exact = cast(x, f64 if current().target.has("f64") else source)
    rounded = cast(exact, f32)
    back = cast(rounded, exact.dtype)
    bits = apply(ops.BITCAST, rounded, dtype=u32)
    toward_zero = bits - cast(abs(back) > abs(exact), u32)
    return apply(ops.BITCAST, toward_zero | cast(back != exact, u32), dtype=f32)


def _cast_literal(literal: promotion.Literal, dtype: DType) -> Any:
    if dtype.is_integer and isinstance(literal, int) and not promotion.fits(literal, dtype):
        raise TooLargeError.of(literal, dtype)
    return Scalar(_constant(literal, repr(literal), current().concrete(dtype)), dtype)


@functools.lru_cache(4096)
def _constant(literal: promotion.Literal, _spelling: str, dtype: DType) -> Value:
    """The spelling keeps equal literals such as 0.0 and -0.0 apart."""
    if dtype is bool_ or (dtype.is_integer and isinstance(literal, int)):
        return current().const(literal, dtype)
    rounded: Value = cast(Scalar(current().const(literal, f64)), dtype).value
    return rounded


def holds(dtype: DType, literal: promotion.Literal) -> bool:
    """Whether a literal is within a type's range."""
    if not dtype.is_float:
        return promotion.fits(literal, dtype)
    if 2**-100 < literal <= 6 or not math.isfinite(literal) or (not dtype.is_storage and abs(literal) < 1e38):
        return True
    rounded = float(cast(cast(literal, dtype), f64))
    # Some small floats have no infinity and stop at their greatest value.
    return math.isfinite(rounded) and (abs(rounded) < 6 or abs(literal / rounded) < 1.125)


def coerce(thing: Any, dtype: DType) -> Any:
    """Brings an operand to its operation's type. A literal must fit."""
    x = operand(thing)
    if isinstance(x, Number):
        return x if x.dtype is dtype else cast(x, dtype)
    if not holds(dtype, x):
        raise TooLargeError.of(x, dtype)
    return _cast_literal(x, dtype)


class TooLargeError(CompileError, OverflowError):
    @classmethod
    def of(cls, literal: promotion.Literal, dtype: DType) -> "TooLargeError":
        return cls(f"{literal} does not fit {dtype}. Cast the other value to a wider type first.")


def assignable(thing: Any, dtype: DType) -> Any:
    """Converts a value as a store does: it wraps between integers and rounds to floats."""
    source = common_type(thing)
    if (source.is_float and not dtype.is_float) or (dtype is bool_ and source is not bool_):
        raise CompileError(
            f"Storing {describe(thing)} as {dtype} would lose its value. Write the cast: cj.{dtype}(x)."
        )
    return coerce(thing, dtype)


def truth(thing: Any) -> Any:
    """A Python bool if the truth of something is known, or else a run-time bool."""
    if isinstance(thing, Scalar):
        return cast(thing, bool_) if constant_of(thing.value) is None else bool(thing)
    # The builtin itself insists on a Python bool.
    if isinstance(method := getattr(type(thing), "__bool__", None), FunctionType):
        return truth(method(thing))
    return bool(thing)
