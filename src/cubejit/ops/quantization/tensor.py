"""`Quantized`: packed codes and their scales, which a kernel reads like a tensor."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn, Self, TypeVar

import cubejit as cj
from cubejit.ops.axes import checked_axis
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.quantization.formats import FORMATS, format_named
from cubejit.ops.quantization.rows import WHOLE, Position, Rows, Scales, blocks_of, in_vectors

_T = TypeVar("_T")

FLOATS = (cj.f16, cj.bf16, cj.f32, cj.f64)
SCALE_TYPES = (cj.f32, cj.f16, cj.bf16, cj.ue8m0, cj.e4m3)


class _Axes:
    """What the host asks of a `Quantized`. `torch.compile` can trace this, but not a struct's own methods."""

    values: Any
    scales: Any
    shape: tuple[int, ...]
    block: Any
    axis: int

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Self:
        """A matrix's transpose, in the same memory."""
        if self.ndim > 2:
            raise ShapeError("Quantized: .T is for up to two axes; .mT swaps the last two of more")
        return self.mT if self.ndim == 2 else self

    @property
    def mT(self) -> Self:
        """With the last two axes swapped, in the same memory."""
        if (last := self.ndim - 1) < 1:
            raise ShapeError("Quantized: .mT needs two axes")
        return replaced(
            self,
            values=self.values if self.axis >= last - 1 else _swapped(self.values, last - 2, last - 1),
            scales=self.scales.T if last == 1 else _swapped(self.scales, last - 1, last),
            shape=(*self.shape[:-2], *self.shape[:-3:-1]),
            block=(*self.block[:-2], *self.block[:-3:-1]),
            axis=self.axis if self.axis < last - 1 else 2 * last - 1 - self.axis,
        )


@cj.struct(frozen=True, eq=False)
class Quantized(_Axes):
    """Element `i, j` is `number(code) * scales[i // block[0], j // block[1]] * tensor_scale`, as `dtype`.

    `values` has the axes of `shape` with `axis` moved to the end, and that one packed into bytes from the
    lowest bits up. A code's number is what `format` says, or `table[code]`. `block` is spelled as in
    `quantize`, and is kept as an edge for each axis.
    """

    values: Any
    scales: Any
    shape: tuple[int, ...]
    format: cj.Const[Any]
    block: cj.Const[Any] = None
    axis: cj.Const[int] = -1
    dtype: cj.Const[Any] = cj.f32
    tensor_scale: Any = None
    table: Any = None

    def __post_init__(self) -> None:
        shape = tuple(map(operator.index, self.shape))
        axis = checked_axis("Quantized", self.axis, max(1, len(shape)))
        vars(self).update(
            shape=shape,
            format=format_named("Quantized", self.format).name,
            block=checked_block("Quantized", self.block, shape, axis),
            axis=axis,
            dtype=checked_type("Quantized", "dtype", self.dtype, FLOATS),
        )
        check_arrays("Quantized", self)

    def __getitem__(self, key: Any) -> Any:
        return _view(self)[key]

    def read_checked(self, position: Any) -> Any:
        """In a kernel, the element at this position, or 0 outside."""
        return _view(self).read_checked(position)

    def read_masked(self, position: Any, other: Any) -> Any:
        """In a kernel, the element at this position, or `other` outside."""
        return _view(self).read_masked(position, other)

    def is_in_bounds(self, position: Any) -> Any:
        """In a kernel, whether there is an element at this position."""
        return _view(self).is_in_bounds(position)

    @property
    def flat(self) -> Any:
        """In a kernel, the elements in C order, on one axis."""
        return _view(self).flat

    @property
    def unchecked(self) -> Any:
        """In a kernel, the same elements without bounds checks."""
        return _view(self).unchecked

    def vectorized(self, lanes: int) -> Any:
        """What `cj.vectorized` gives."""
        left = self.shape[-1] % lanes
        if cj.is_const(left) and left:
            raise ShapeError(f"Quantized: vectors of {lanes} do not divide the last axis of {self.shape}")
        assert left == 0, f"Vectors of {lanes} do not divide a length of {self.shape[-1]}."
        return _view(self, lanes)


def replaced(q: _T, **fields: Any) -> _T:
    """`dataclasses.replace` without the checks."""
    new = object.__new__(type(q))
    for name in Quantized.__match_args__:  # not `vars(q)`, which PyTorch 2.11 cannot trace
        object.__setattr__(new, name, fields[name] if name in fields else getattr(q, name))
    return new


def arrays_of(q: Quantized) -> list[Any]:
    return [x for x in (q.values, q.scales, q.tensor_scale, q.table) if x is not None]


def packed_last(items: Sequence[_T], axis: int) -> tuple[_T, ...]:
    """What there is one of for each axis, in the order of the axes of `values`."""
    return (*items[:axis], *items[axis + 1 :], *items[axis : axis + 1])


def with_packed_last(x: Any, axis: int) -> Any:
    """An array with the tensor's axes, in the order of those of `values`. No axes count as one."""
    return x.transpose(packed_last(range(x.ndim), axis)) if x.ndim else x[None]


def matrix_of(q: Quantized, index: tuple[int, ...]) -> Quantized:
    """One of a batch, which broadcasts to the index. The packed axis is one of the last two."""
    outer = q.ndim - 2
    own = tuple(at if size > 1 else 0 for at, size in zip(index[-outer:], q.shape[:outer], strict=True))
    return replaced(
        q,
        values=q.values[own],
        scales=q.scales[blocks_of(own, q.block[:outer])],
        shape=q.shape[outer:],
        block=q.block[outer:],
        axis=q.axis - outer,
    )


def packed_order(q: Quantized) -> tuple[int, ...]:
    """The tensor's axes, in the order of those of `values`."""
    return packed_last(range(q.ndim), q.axis)


def scales_of(q: Quantized) -> Scales:
    return Scales(with_packed_last(q.scales, q.axis), q.tensor_scale, packed_last(q.block, q.axis) or (1,))


def rows_of(q: Quantized, run: int) -> Rows:
    """In a host function, for a kernel that reads runs of this length."""
    form = FORMATS[q.format]
    return Rows(in_vectors(q.values, form.bytes_for(run)), scales_of(q), q.table, form, run)


def values_shape(shape: tuple[int, ...], axis: int, format: str) -> tuple[int, ...]:
    *outer, length = packed_last(shape, axis) or (1,)
    return (*outer, FORMATS[format].bytes_for(length))


def scales_shape(shape: tuple[int, ...], block: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if edge == WHOLE else -(-size // edge) for size, edge in zip(shape, block, strict=True))


def checked_block(function: str, block: Any, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    if block is None:
        return (WHOLE,) * len(shape)
    edges = (
        block if isinstance(block, tuple | list) else [block if n == axis else 1 for n in range(len(shape))]
    )
    if not all(hasattr(edge, "__index__") and not isinstance(edge, bool | cj.Array) for edge in edges):
        raise ArgumentTypeError(f"{function}: block is None, an integer or one for each axis, not {block!r}")
    if len(edges) != len(shape) or any(edge < 1 and edge != WHOLE for edge in edges):
        raise ShapeError(
            f"{function}: block={block} must have a positive edge, or -1 for all, for each axis of {shape}"
        )
    return tuple(WHOLE if edge > max(size, 1) else int(edge) for edge, size in zip(edges, shape, strict=True))


def checked_type(function: str, name: str, spelling: Any, allowed: Sequence[cj.DType]) -> cj.DType:
    if (dtype := cj.as_dtype(spelling)) not in allowed:
        names = ", ".join(map(str, allowed))
        raise ArgumentTypeError(f"{function}: {name} is {dtype or spelling!r}, not one of {names}")
    assert dtype
    return dtype


def check_arrays(function: str, q: Quantized) -> None:
    """That they are what the other fields say. The library's kernels rely on it."""
    form = FORMATS[q.format]
    if q.table is not None and form.float_type:
        raise ArgumentTypeError(f"{function}: a table goes with i8, i4 or i2, not with {q.format}")
    expected = {
        "values": (values_shape(q.shape, q.axis, q.format), tuple(dict.fromkeys((cj.u8, form.storage)))),
        "scales": (scales_shape(q.shape, q.block), SCALE_TYPES),
        **({} if q.tensor_scale is None else {"tensor_scale": ((), (cj.f32,))}),
        **({} if q.table is None else {"table": ((1 << form.bits,), FLOATS)}),
    }
    for name, (shape, types) in expected.items():
        array = getattr(q, name)
        if not (hasattr(array, "shape") and hasattr(array, "dtype")):
            raise ArgumentTypeError(f"{function}: {name} is a {type(array).__name__}, not an array")
        checked_type(function, f"the type of {name}", array.dtype, types)
        if tuple(array.shape) != shape or min(q.shape, default=0) < 0:
            _refuse_shape(function, q, name, shape)


def _refuse_shape(function: str, q: Quantized, name: str, expected: tuple[int, ...]) -> NoReturn:
    raise ShapeError(
        f"{function}: {name} has the shape {tuple(getattr(q, name).shape)}, but {q.format} of shape "
        f"{q.shape}, packed along axis {q.axis} with blocks of {q.block}, needs {expected}"
    )


def _swapped(x: Any, first: int, second: int) -> Any:
    if hasattr(x, "swapaxes"):
        return x.swapaxes(first, second)
    return x.transpose([{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def _view(q: Quantized, lanes: int = 0) -> Any:
    if not (lanes or isinstance(q.values, cj.Tensor)):
        raise TypeError("A quantised tensor is read in a kernel. On the host, call cj.ops.dequantize.")
    shape = (*q.shape[:-1], q.shape[-1] // lanes) if lanes else q.shape
    return cj.View(_Items(q, shape, lanes), _Unmoved(shape))


@cj.struct(frozen=True)
class _Unmoved:
    shape: tuple[Any, ...]

    def source(self, position: Any) -> Any:
        return position

    def is_in_bounds(self, position: Any) -> bool:
        return True


@cj.struct(frozen=True)
class _Items:
    """The elements, or vectors of them, at positions that a view has checked."""

    tensor: Quantized
    shape: tuple[Any, ...]
    vector_size: cj.Const[int]  # 0 for scalars

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    def __getitem__(self, key: Any) -> Any:
        position, q = key if isinstance(key, tuple) else (key,), self.tensor
        if not (lanes := self.vector_size):
            return self._run(position, 1)[0]
        # A vector along the packed axis is read in whole bytes, if it has them.
        run = lanes if q.axis == q.ndim - 1 and lanes % FORMATS[q.format].per_byte == 0 else 1
        count = lanes // run
        runs = [self._run((*position[:-1], position[-1] * count + n), run) for n in range(count)]
        return cj.vector(*(value for values in runs for value in values))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise cj.CompileError("A quantised tensor can only be read.")

    def _run(self, position: Position, run: int) -> list[Any]:
        q, form = self.tensor, FORMATS[self.tensor.format]
        rows = Rows(cj.vectorized(q.values, form.bytes_for(run)), scales_of(q), q.table, form, run)
        *row, index = packed_last(position, q.axis) or (0,)
        return [cj.cast(value, q.dtype) for value in rows.values(tuple(row), index, False)]
