"""What stands for run-time numbers while a kernel is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from cubejit.errors import CompileError
from cubejit.frontend.overloads import overload_of
from cubejit.ir import DType, Value, constant_of


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: overload_of(function)(*operands)


def _binary(function: Callable[..., Any], *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        return overload_of(function)(*((other, self) if reflected else (self, other)))

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _binary(function), _binary(function, reflected=True)


class Number:
    """A run-time scalar or vector. The language gives Python's operators their meaning on it."""

    __slots__ = ()
    value: Value
    dtype: DType

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = _binary(operator.eq)
    __ne__ = _binary(operator.ne)
    __neg__ = _operator(operator.neg)
    __pos__ = _operator(operator.pos)
    __invert__ = _operator(operator.invert)
    __abs__ = _operator(abs)
    __round__ = _operator(round)
    __format__ = _operator(format)
    __repr__ = _operator(repr)

    def astype(self, dtype: Any) -> Any:
        """Converts it, as in NumPy."""
        return overload_of(np.astype)(self, dtype)

    def view(self, dtype: Any) -> Any:
        """The same bits as another type, as in NumPy."""
        return overload_of(np.generic.view)(self, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise CompileError(f"In a kernel, np.{ufunc.__name__} takes only its operands.")
        # A NumPy scalar on the left of a comparison arrives as an array with no axes.
        return overload_of(ufunc)(*(x[()] if isinstance(x, np.ndarray) else x for x in operands))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise CompileError("A NumPy array cannot hold run-time values. Use a list or cj.local.")

    def __hash__(self) -> int:
        raise CompileError("A run-time value cannot be a key of a dict or set. Use `match`, or index a list.")


class Scalar(Number):
    """One run-time number. It never changes."""

    __slots__ = ("dtype", "value")

    def __init__(self, value: Value, dtype: DType | None = None) -> None:
        self.value = value
        self.dtype = dtype or value.dtype

    def __copy__(self, memo: Any = None) -> Scalar:
        return self

    __deepcopy__ = __copy__
    item = _operator(np.generic.item)

    def __bool__(self) -> bool:
        return bool(
            self.constant(
                "A run-time value decides a condition here, where run-time control flow is not available. "
                "Decorate the function with @cj.func; instead of a comprehension, a generator or a library "
                "function, write a loop or an `if` statement."
            )
        )

    def __index__(self) -> int:
        return operator.index(
            self.constant(
                "A run-time value stands where Python needs a number at compile time. Make it a cj.Const "
                "parameter, use cj.static for a size, or loop over cj.unroll(range(n)). To loop a run-time "
                "number of times, write a `for` statement in a @cj.func function."
            )
        )

    def __float__(self) -> float:
        return float(
            self.constant(
                "This cannot take a run-time value. Use cubejit's functions, or call those of `math` "
                "directly. Keep run-time values in a list or in cj.local, not in a NumPy array."
            )
        )

    def constant(self, otherwise: str = "This must be known at compile time.") -> Any:
        """The NumPy scalar that it is known to be."""
        constant = constant_of(self.value)
        if constant is None:
            raise CompileError(otherwise)
        return constant.view(self.dtype.dtype) if self.dtype.is_storage else constant


class Lanes(Scalar):
    """What a vector holds at one moment."""

    __slots__ = ()


class Vector(Number):
    """A few numbers of one type, which operators and functions act on lane by lane."""

    def __init__(self, value: Value, dtype: DType | None = None) -> None:
        self.lanes = Lanes(value, dtype)

    @property
    def value(self) -> Value:  # type: ignore[override]
        """What stands for it in the IR."""
        return self.lanes.value

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        """The type of each lane."""
        return self.lanes.dtype

    @staticmethod
    def fill(value: Any, lanes: int) -> Vector:
        """A vector with `value` in each of its lanes."""
        filled: Vector = overload_of(Vector.fill)(value, lanes)
        return filled

    def __len__(self) -> int:
        return self.value.lanes

    def __iter__(self) -> Iterator[Any]:
        return (self[lane] for lane in range(len(self)))

    __getitem__ = _operator(operator.getitem)
    __setitem__ = _operator(operator.setitem)

    def __bool__(self) -> bool:
        raise CompileError("A vector has no truth value. Use any(v), all(v) or cj.select.")


def is_number(thing: Any) -> bool:
    """Whether it is a run-time value, a Python number or a NumPy scalar."""
    return isinstance(thing, (Number, int, float, np.generic))


def is_const(thing: Any) -> bool:
    """Whether it is known at compile time; for a tuple or list, whether every item is."""
    if isinstance(thing, tuple | list):
        return all(map(is_const, thing))
    if isinstance(thing, Number):
        return constant_of(thing.value) is not None
    return not getattr(thing, "_run_time", False)
