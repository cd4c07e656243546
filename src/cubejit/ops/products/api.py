"""`matmul`: NumPy's many forms of a product, brought to the one form of `Problem`."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import apart, reshaped
from cubejit.ops.axes import merged
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.parts.epilogues import Epilogue, Term
from cubejit.ops.products import choice
from cubejit.ops.products.problem import Problem
from cubejit.ops.products.quantized import choice as quantized
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.quantization.decoding import expanded
from cubejit.ops.quantization.tensor import (
    FLOATS,
    Quantized,
    arrays_of,
    check_arrays,
    checked_type,
    matrix_of,
)

_SMALL_FLOATS = (cj.e4m3, cj.e5m2)
_TYPES = (cj.f16, cj.bf16, cj.f32, cj.f64, cj.i8, *_SMALL_FLOATS)
_FLOAT_RESULTS = {cj.i8: cj.f32, cj.e4m3: cj.bf16, cj.e5m2: cj.bf16}  # where they differ from the operands


@cj.host_function(writes="out")
def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    out_dtype: Any = None,
    out: Any = None,
    tf32: bool = False,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Any:
    """`epilogue((scale_a * a) @ (b * scale_b) + bias)`, with the shapes and broadcasting of `np.matmul`.

    `bias` broadcasts to the result. A scale is one number, or one for each row of `a` or column of `b`.
    Sums have at least 32 bits. The result has the operands' type, but i32 for i8 (f32 with a float scale or
    bias) and bf16 for 8-bit floats. `tf32=True` lets f32 operands be rounded to tf32.
    """
    a = expanded("matmul", a) if isinstance(a, Quantized) else a
    _check_operands(a, b)
    if isinstance(b, Quantized) and not quantized.is_fused(a, b, tf32):
        b = expanded("matmul", b, a.dtype)
    batch = _batch_shape(a, b)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    shape = (*batch, *rows, *columns)
    dtype = _result_type(a, (scale_a, scale_b, bias), epilogue, out_dtype, out)
    if epilogue and dtype is cj.i32 and out is None and out_dtype is None:
        epilogue = _without_floats(epilogue)
    if out is None:
        out = cj.new_result(shape, dtype)
    elif out.shape != shape:
        raise ShapeError(f"matmul: out has the shape {out.shape}, but {_both(a, b)} give {shape}")

    def as_matrices(x: cj.Array) -> cj.Array:
        x = x if columns else x[..., None]
        return x if rows else x[..., None, :]

    whole = as_matrices(out)
    terms = [
        _broadcast(
            "scale_a", _by_row(scale_a), (*whole.shape[:-1], 1), lambda x: x.broadcast_to(whole.shape)
        ),
        _broadcast("scale_b", scale_b, (*batch, 1, whole.shape[-1]), lambda x: x.broadcast_to(whole.shape)),
        _broadcast("bias", bias, shape, as_matrices),
    ]
    if out.size and isinstance(b, Quantized):
        with apart(whole, (a, *arrays_of(b), *terms)) as result:
            _multiply_quantized(a, b, result, terms, epilogue)
    elif out.size:
        a, b = a if rows else a[None], b if columns else b[:, None]
        if not a.shape[-1]:  # the sum of nothing is that of one zero
            a, b = (x.device.zeros((1, 1), x.dtype).read_only() for x in (a, b))
        a = a.broadcast_to((*whole.shape[:-1], a.shape[-1]))
        b = b.broadcast_to((*batch, a.shape[-1], whole.shape[-1]))
        with apart(whole, (a, b, *terms)) as result:
            choice.run(_problem(a, b, result, terms, epilogue, tf32))
    return out


def _multiply_quantized(a: cj.Array, b: Quantized, out: cj.Array, terms: list[Any], function: Any) -> None:
    """`out` and the arrays among `terms` are batches of matrices."""
    if b.ndim > 2:
        a = a.broadcast_to((*out.shape[:-1], a.shape[-1]))
        for index in np.ndindex(out.shape[:-2]):
            own = [x[index] if isinstance(x, cj.Array) else x for x in terms]
            _multiply_quantized(a[index], matrix_of(b, index), out[index], own, function)
        return
    shape = out.size // out.shape[-1], out.shape[-1]  # all the rows are one matrix
    with apart(out, [out] if merged([out], 0, -1)[0].ndim > 2 else []) as result:
        epilogue = _epilogue([reshaped(x, shape) if isinstance(x, cj.Array) else x for x in terms], function)
        rows = reshaped(a, (shape[0], a.shape[-1]))
        quantized.run(QuantizedProblem(rows, b.values, result.reshape(shape), epilogue, weight=b))


def _both(a: cj.Array, b: cj.Array | Quantized) -> str:
    return f"a ({a.dtype} of shape {a.shape}) and b ({b.dtype} of shape {b.shape})"


def _check_operands(a: Any, b: Any) -> None:
    if not (isinstance(a, cj.Array) and isinstance(b, cj.Array | Quantized)):
        names = ["an array" if isinstance(x, cj.Array) else f"a {type(x).__name__}" for x in (a, b)]
        raise ArgumentTypeError(f"matmul takes two arrays, but a is {names[0]} and b is {names[1]}")
    if isinstance(b, Quantized):
        check_arrays("matmul", b)
        checked_type("matmul", "the type of a, against a quantised b,", a.dtype, FLOATS)
    elif a.dtype not in _TYPES or not (a.dtype is b.dtype or {a.dtype, b.dtype} == {*_SMALL_FLOATS}):
        raise ArgumentTypeError(f"matmul: {_both(a, b)} must have the same type, one of {_TYPES}")
    if not (a.ndim and b.ndim):
        raise ShapeError(f"matmul: {_both(a, b)} must each have an axis")
    if a.shape[-1] != (depth := b.shape[-2 if b.ndim > 1 else 0]):
        raise ShapeError(f"matmul: {_both(a, b)} differ in the summed axis: {a.shape[-1]} and {depth}")


def _batch_shape(a: cj.Array, b: cj.Array) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ShapeError(f"matmul: the batch axes of {_both(a, b)} do not broadcast") from None


def _result_type(a: cj.Array, terms: Sequence[Any], epilogue: Any, out_dtype: Any, out: Any) -> cj.DType:
    is_whole = a.dtype is cj.i8 and not any(map(_is_float, terms))
    dtype = cj.i32 if is_whole else _FLOAT_RESULTS.get(a.dtype, a.dtype)
    if out_dtype is not None:
        if (given := cj.as_dtype(out_dtype)) is None:
            _refuse(f"out_dtype is {out_dtype!r}, which is no type that kernels have")
        dtype = given
    if out is not None:
        if not isinstance(out, cj.Array):
            _refuse(f"out is a {type(out).__name__}, not an array")
        if out_dtype is not None and out.dtype is not dtype:
            _refuse(f"out holds {out.dtype}, but out_dtype is {dtype}")
        dtype = out.dtype
    if epilogue is None and not (dtype.is_float or (is_whole and dtype.is_integer)):
        _refuse(f"a product of {a.dtype} cannot be stored as {dtype}; convert it in an epilogue")
    if not (epilogue is None or callable(epilogue)):
        _refuse(f"epilogue is a {type(epilogue).__name__}, not a function")
    return dtype


def _is_float(x: Any) -> bool:
    """Takes an array, a number or a kernel's value."""
    dtype = cj.as_dtype(getattr(x, "dtype", None))
    return dtype.is_float if dtype else isinstance(x, float)


def _without_floats(epilogue: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def checked(total: Any) -> Any:
        value = epilogue(total)
        if _is_float(value):
            raise cj.CompileError("matmul: the epilogue gives floats, which i32 would cut; pass out_dtype=.")
        return value

    return checked


def _refuse(reason: str) -> NoReturn:
    raise ArgumentTypeError(f"matmul: {reason}")


def _by_row(scale: Any) -> Any:
    """A vector of scales is one for each row."""
    return scale[:, None] if isinstance(scale, cj.Array) and scale.ndim == 1 else scale


def _broadcast(name: str, term: Any, shape: tuple[int, ...], finish: Callable[[cj.Array], cj.Array]) -> Any:
    if term is None or isinstance(term, int | float | np.generic):
        return term
    if not isinstance(term, cj.Array):
        _refuse(f"{name} is a {type(term).__name__}, not an array or a number")
    try:
        return finish(term.broadcast_to(shape))
    except ValueError:
        raise ShapeError(
            f"matmul: {name} has the shape {term.shape}, which does not broadcast to {shape}"
        ) from None


def _problem(a: cj.Array, b: cj.Array, out: cj.Array, terms: list[Any], function: Any, tf32: bool) -> Problem:
    """`a`, `b` and the arrays among `terms` have the batch axes of `out`, and the terms its other two too."""
    places = [place for place, term in enumerate(terms) if isinstance(term, cj.Array)]
    a, b, *results = _merge_batches([a, b, out, *(terms[place] for place in places)])
    if _is_column_major(results[0]):
        a, b, results = b.mT, a.mT, [x.mT for x in results]
    # Matrices that follow each other, against one b, are one tall matrix.
    if b.ndim > 2 and b.steps[-3] == 0 and all(_can_merge(x, -3) for x in (a, *results)):
        b = b[..., 0, :, :]
        a, *results = (x.reshape(*x.shape[:-3], -1, x.shape[-1]) for x in (a, *results))
    out, *arrays = results
    by_place = dict(zip(places, arrays, strict=True))
    epilogue = _epilogue([by_place.get(place, term) for place, term in enumerate(terms)], function)
    return Problem(a, b, _with_plain_steps(out), epilogue, tf32)


def _epilogue(terms: list[Any], function: Any) -> Epilogue:
    *scales, bias = map(_term, terms)
    return Epilogue(tuple(filter(None, scales)), bias, function)


def _merge_batches(arrays: list[cj.Array]) -> list[cj.Array]:
    kept = tuple(0 if size == 1 else slice(None) for size in arrays[0].shape[:-2])
    arrays = [x[kept] for x in arrays]
    for axis in reversed(range(arrays[0].ndim - 3)):
        if all(_can_merge(x, axis) for x in arrays):
            arrays = [x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :]) for x in arrays]
    return arrays


def _can_merge(x: cj.Array, axis: int) -> bool:
    return x.shape[axis + 1] == 1 or x.steps[axis] == x.shape[axis + 1] * x.steps[axis + 1]


def _is_column_major(x: cj.Array) -> bool:
    return min(x.shape[-2:]) > 1 and abs(x.steps[-2]) < abs(x.steps[-1])


def _with_plain_steps(x: cj.Array) -> cj.Array:
    """The stride of an axis of size 1 means nothing; this makes it that of a row-major matrix."""
    *steps, down, across = x.steps
    m, n = x.shape[-2:]
    across = across if n > 1 else 1
    return x.as_strided(x.shape, (*steps, down if m > 1 else n * abs(across), across))


@cj.struct(frozen=True)
class _Number:
    """Stands in for an array of no axes."""

    value: Any

    def read_checked(self, position: tuple[()]) -> Any:
        return self.value


def _term(x: Any) -> Term | None:
    if not isinstance(x, cj.Array):
        return None if x is None else Term(_Number(x), ())
    axes = tuple(axis for axis in range(-x.ndim, 0) if x.shape[axis] > 1 and x.steps[axis])
    return Term(x[tuple(slice(None) if axis in axes else 0 for axis in range(-x.ndim, 0))], axes)
