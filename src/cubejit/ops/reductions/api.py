"""NumPy's reductions: their arguments, the types of their results, and their refusals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import (
    apart,
    check_indices,
    checked_array,
    checked_flag,
    checked_numbers,
    counting_type,
    result,
    working_type,
)
from cubejit.ops.axes import by_stride, checked_axes, checked_axis
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.reductions import engine
from cubejit.ops.reductions.operators import (
    Arithmetic,
    Custom,
    Extreme,
    Mean,
    Operator,
    PlaceOfExtreme,
    Product,
    Sum,
    Truth,
    widened,
)

Axes = int | Sequence[int] | None


@cj.host_function(writes="out")
def sum(x: Any, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.sum`. Floats are added in at least f32, nearly pairwise."""
    call = _Call("sum", x, axis, out, keepdims)
    return call.arithmetic(Sum, dtype, counting_type(x.dtype))


@cj.host_function(writes="out")
def prod(x: Any, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.prod`. Floats are multiplied in at least f32."""
    call = _Call("prod", x, axis, out, keepdims)
    return call.arithmetic(Product, dtype, counting_type(x.dtype))


@cj.host_function(writes="out")
def mean(x: Any, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.mean`: f64 for integers, and NaN for no elements."""
    call = _Call("mean", x, axis, out, keepdims)
    return call.arithmetic(Mean, dtype, x.dtype if x.dtype.is_float else cj.f64)


@cj.host_function(writes="out")
def min(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.min`: NaN if any element is."""
    return _Call("min", x, axis, out, keepdims).extreme(is_greatest=False)


@cj.host_function(writes="out")
def max(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.max`: NaN if any element is."""
    return _Call("max", x, axis, out, keepdims).extreme(is_greatest=True)


@cj.host_function(writes="out")
def argmin(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.argmin`: the first least element or NaN. Several axes count as one, in C order."""
    return _Call("argmin", x, axis, out, keepdims).place_of_extreme(is_greatest=False)


@cj.host_function(writes="out")
def argmax(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.argmax`: the first greatest element or NaN. Several axes count as one, in C order."""
    return _Call("argmax", x, axis, out, keepdims).place_of_extreme(is_greatest=True)


@cj.host_function(writes="out")
def any(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.any`."""
    return _Call("any", x, axis, out, keepdims).run(Truth((cj.i32,), is_all=False), cj.bool_)


@cj.host_function(writes="out")
def all(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.all`."""
    return _Call("all", x, axis, out, keepdims).run(Truth((cj.i32,), is_all=True), cj.bool_)


@cj.host_function(writes="out")
def reduce(
    fn: Callable[[Any, Any], Any],
    x: Any,
    axis: Axes = None,
    *,
    initial: Any = None,
    commutative: bool = False,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """`fn(fn(fn(initial, x0), x1), ...)`, in any grouping, for a kernel function that is associative.

    The elements keep their C order, unless `commutative=True` allows a faster one. `initial` is used once,
    and is needed only for no elements. `fn` gets values of `dtype`, or of the type of `x`; floats have at
    least 32 bits.
    """
    call = _Call("reduce", x, axis, out, keepdims)
    if not callable(fn):
        raise ArgumentTypeError(f"reduce: fn is a {type(fn).__name__}, not a function")
    dtype = call.working_type(dtype, x.dtype)
    held = widened(dtype) if dtype.is_float else dtype
    if initial is None:
        call.require_elements("; pass initial=")
    else:
        initial = _initial(initial, held)
    operator = Custom((held, cj.bool_), fn, checked_flag("reduce", "commutative", commutative))
    return call.run(operator, dtype, initial)


class _Call:
    def __init__(self, name: str, x: Any, axis: Any, out: Any, keepdims: bool) -> None:
        self._name, self._x = name, checked_numbers(name, "x", x)
        self._keepdims = checked_flag(name, "keepdims", keepdims)
        self._out = None if out is None else checked_array(name, "out", out)
        if not x.ndim and isinstance(axis, int | np.integer):  # NumPy lets a scalar have one axis
            checked_axis(name, axis, 1)
            axis = None
        self._axes = checked_axes(name, axis, x.ndim)
        self._count = math.prod(x.shape[k] for k in self._axes)

    def working_type(self, given: Any, default: cj.DType) -> cj.DType:
        return working_type(self._name, given, default, self._out)

    def require_elements(self, advice: str = "") -> None:
        if not self._count:
            raise ShapeError(
                f"{self._name}: x has the shape {self._x.shape}, and so no elements along the axes "
                f"{self._axes}, and the operation has no identity{advice}"
            )

    def arithmetic(self, kind: type[Arithmetic], given: Any, default: cj.DType) -> cj.Array:
        dtype = self.working_type(given, default)
        if dtype is cj.bool_:
            return self.run(Truth((cj.i32,), is_all=kind is Product), dtype)
        return self.run(kind((widened(dtype),), dtype), dtype)

    def extreme(self, is_greatest: bool) -> cj.Array:
        self.require_elements()
        return self.run(Extreme((widened(self._x.dtype),), is_greatest), self._x.dtype)

    def place_of_extreme(self, is_greatest: bool) -> cj.Array:
        self.require_elements()
        if self._out is not None:
            check_indices(self._name, self._out, self._count)
        number = cj.i32 if self._count < 1 << 31 else cj.i64
        return self.run(PlaceOfExtreme((widened(self._x.dtype), number), is_greatest), cj.i64)

    def run(self, operator: Operator, dtype: cj.DType, initial: Any = None) -> cj.Array:
        x, axes = self._x, self._axes
        shown = [k for k in range(x.ndim) if self._keepdims or k not in axes]
        shape = tuple(1 if k in axes else x.shape[k] for k in shown)
        # As in NumPy, the result's axes lie in memory as those of `x` do.
        moving = [k for k in shown if k not in axes and x.shape[k] > 1 and x.steps[k]]
        ordered = iter(by_stride(x, moving))
        order = [shown.index(next(ordered) if k in moving else k) for k in shown]
        out = result(self._name, self._out, shape, dtype, order)
        whole = (
            out if self._keepdims else out[tuple(None if k in axes else slice(None) for k in range(x.ndim))]
        )
        with apart(whole, [x]) as target:
            engine.run(x, axes, target, operator, initial)
        return out


def _initial(value: Any, dtype: cj.DType) -> Any:
    if not (isinstance(value, int | float) or (isinstance(value, np.generic) and cj.as_dtype(value.dtype))):
        raise ArgumentTypeError(f"reduce: initial is a {type(value).__name__}, not a real number")
    if not (
        dtype.is_float or (float(value).is_integer() and dtype.limits[0] <= int(value) <= dtype.limits[1])
    ):
        raise ArgumentTypeError(f"reduce: initial is {value}, which {dtype} cannot hold; pass dtype=")
    return dtype(value)
