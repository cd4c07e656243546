"""Python's built-in functions in a kernel."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Number, Scalar, conditions, current, func, is_const, messages, promotion
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.indexing import as_index, indexable
from cubejit.frontend.loops import Counted, as_counted, stands_in_for_tensor
from cubejit.frontend.overloads import overloads, stands_in_for
from cubejit.frontend.primitives import cast, holds, operand, truth, types_and_literals
from cubejit.frontend.snapshots import ForbiddenChangeError
from cubejit.frontend.values import is_number
from cubejit.ir import DType
from cubejit.ir.dtypes import bool_, f64, index, real, u64
from cubejit.lang import conversions, functions
from cubejit.lang.arithmetic import compute
from cubejit.lang.iteration import bounded

overloads(int)(lambda x: cast(x, index))
overloads(float)(lambda x: cast(x, real))
overloads(bool)(lambda x: cast(x, bool_))
overloads(operator.index)(as_index)
overloads(operator.not_)(lambda x: conditions.not_(truth(x)))


def unroll(items: Iterable[Any]) -> Iterator[Any]:
    """Makes a `for` run at compile time, once for each item: `for k in cj.unroll(range(4))`."""
    return iter(items)


def _is_unrolled(items: Any) -> bool:
    """Whether a builtin walks it at compile time. A loop statement would walk a `range` at run time."""
    return isinstance(items, range) or as_counted(items) is None


def _until(stop: bool, items: Any) -> Any:
    return conditions.each_until(bounded(items), stop) if _is_unrolled(items) else _search(items, stop)


stands_in_for(any)(functools.partial(_until, True))
stands_in_for(all)(functools.partial(_until, False))


@func
def _search(items: Any, stop: bool) -> Any:
    for item in items:
        if bool(item) == stop:
            return stop
    return not stop


@stands_in_for(range)
def _range(*limits: Any) -> range | Counted:
    if is_const(limits):
        return range(*limits)
    for limit in limits:
        if isinstance(limit, Scalar) and limit.dtype is u64:
            messages.check(
                truth(limit <= index.limits[1]),
                KernelError,
                f"A range to {limit} passes the limits of 64 bits.",
            )
    start, stop, step, *_ = (*map(as_index, (0, *limits) if len(limits) == 1 else limits), 1)
    messages.check(truth(step != 0), KernelError, "The step of a range must not be zero.")
    return Counted(start, stop, step)


def _length(counted: Counted) -> Any:
    distance = counted.stop - counted.start
    return functions.max(functions.div_ceil(distance, counted.step), 0)


def _from_zero(items: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The length of something that is walked at run time, and its k-th item."""
    if isinstance(items, list | tuple):
        return len(items), lambda k: indexable(items)[k]
    counted = as_counted(items)
    if counted is None:
        raise CompileError(f"A {type(items).__name__} cannot be walked together with a run-time sequence.")
    return _length(counted), lambda k: counted.item(counted.start + k * counted.step)


def _needs_run_time(items: Any) -> bool:
    counted = as_counted(items)
    return counted is not None and not counted.has_known_length


@stands_in_for(len)
def _len(thing: Any) -> Any:
    if isinstance(thing, Counted):
        return _length(thing)
    messages.require_known(thing)
    if stands_in_for_tensor(thing) and not hasattr(thing, "__len__"):
        return thing.shape[0]
    # The builtin itself insists on a Python int.
    return callable_in_kernel(thing.__len__)() if hasattr(type(thing), "__len__") else len(thing)


@stands_in_for(enumerate)
def _enumerate(items: Any, start: Any = 0) -> Any:
    if not _needs_run_time(items):
        return enumerate(items, start) if is_const(start) else ((start + k, x) for k, x in enumerate(items))
    length, item = _from_zero(items)
    return Counted(0, length, 1, lambda k: (start + k, item(k)))


@stands_in_for(zip)
def _zip(*sequences: Any, strict: bool = False) -> Any:
    if not any(map(_needs_run_time, sequences)):
        return zip(*sequences, strict=strict)
    lengths, items = zip(*map(_from_zero, sequences), strict=True)
    for other in lengths[1:] if strict else ():
        messages.check(truth(other == lengths[0]), KernelError, f"zip got lengths {lengths[0]} and {other}.")
    return Counted(0, functools.reduce(functions.min, lengths), 1, lambda k: tuple(item(k) for item in items))


@stands_in_for(reversed)
def _reversed(items: Any) -> Any:
    if isinstance(items, range):
        return items[::-1]
    if not _needs_run_time(items):
        return reversed(items)
    length, item = _from_zero(items)
    return Counted(length - 1, -1, -1, item)


@stands_in_for(next)
def _next(items: Any, *default: Any) -> Any:
    # Some iterators do not show their position, so a snapshot would miss the change.
    if any(scope.snapshot and id(items) in scope.snapshot.contents for scope in current().scopes):
        raise ForbiddenChangeError.to(items)
    return next(items, *default)


@stands_in_for(map)
def _map(function: Any, *sequences: Any) -> Any:
    return map(callable_in_kernel(function), *sequences)


@stands_in_for(functools.reduce)
def _reduce(function: Any, items: Any, *initial: Any) -> Any:
    return functools.reduce(callable_in_kernel(function), bounded(items), *initial)


@stands_in_for(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    return sum(bounded(items), start) if _is_unrolled(items) else _fold(operator.add, items, start)


@func
def _fold(combine: Any, items: Any, total: Any) -> Any:
    for item in items:
        total = combine(total, item)
    return total


def _extreme(builtin: Any, beats: str, /, *args: Any, key: Any = None, **default: Any) -> Any:
    items = args[0] if len(args) == 1 else args
    measure = callable_in_kernel(key) if key else lambda x: x

    def better(best: Any, other: Any) -> Any:
        wins = truth(conditions.compare(measure(other), beats, measure(best)))
        if not isinstance(wins, Scalar):
            return other if wins else best
        if key or not is_number(best):
            return conditions.if_(wins, lambda: other, lambda: best)
        dtype = _type_of_either(best, other)
        return functions.select(wins, cast(other, dtype), cast(best, dtype))

    if _is_unrolled(items):
        items = list(bounded(items))
        return functools.reduce(better, items) if items else builtin(items, **default)
    length, item = _from_zero(items)

    def best() -> Any:
        return _fold(better, Counted(1, length, 1, item), item(0))

    if default:
        return conditions.if_(truth(length > 0), best, lambda: default["default"])
    messages.check(truth(length > 0), KernelError, f"{builtin.__name__}() got an empty sequence.")
    return best()


def _type_of_either(*numbers: Any) -> DType:
    """Python gives one of them as it is, so the type must change neither."""
    types, literals = types_and_literals([operand(number) for number in numbers])
    if index in types and all(dtype.is_integer and dtype is not u64 for dtype in types):
        return index
    dtype = promotion.operation_type(types, literals)
    exact = all(
        holds(dtype, x) and (not dtype.is_float or float(cast(cast(x, dtype), f64)) == x) for x in literals
    )
    return dtype if exact else promotion.variable_type(types, literals)


stands_in_for(min)(functools.partial(_extreme, min, "Lt"))
stands_in_for(max)(functools.partial(_extreme, max, "Gt"))


@overloads(round)
def _round(x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return cast(functions.round(x), index)
    if x.dtype.is_float:
        scale = 10.0 ** abs(operator.index(ndigits))
        if ndigits >= 0:
            return compute(lambda x: functions.round(x * scale) / scale, x.dtype, x)
        return compute(lambda x: functions.round(x / scale) * scale, x.dtype, x)
    unit = 10 ** max(0, -operator.index(ndigits))
    whole, rest = divmod(x, unit)
    return (whole + ((rest > unit - rest) | ((rest == unit - rest) & (whole & 1 == 1)))) * unit


@overloads(type)
def _type(x: Number) -> type:
    """A run-time scalar is what it would be in Python: an int, a float or a NumPy scalar."""
    if not isinstance(x, Scalar):
        return type(x)
    return (float if x.dtype.is_float else int) if x.dtype.weak else x.dtype.dtype.type


@stands_in_for(isinstance)
def _isinstance(thing: Any, classes: Any) -> bool:
    if isinstance(thing, Scalar) and not isinstance(thing, classes):
        return issubclass(_type(thing), classes) or (thing.dtype is bool_ and issubclass(bool, classes))
    return isinstance(thing, classes)


@stands_in_for(print)
def _print(*things: Any, sep: str | None = None, end: str | None = None, flush: bool = False) -> None:
    messages.show((" " if sep is None else sep).join(map(str, things)) + ("\n" if end is None else end))


@overloads(np.astype)
def _astype(x: Number, dtype: Any) -> Any:
    return conversions.cast(x, dtype)


overloads(np.generic.view)(conversions.reinterpret)
overloads(np.generic.item)(lambda x: x if x.dtype is bool_ else cast(x, real if x.dtype.is_float else index))
