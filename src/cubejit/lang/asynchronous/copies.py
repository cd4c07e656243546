"""Copies from global to shared memory that a unit makes for itself."""

from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, func
from cubejit.frontend.primitives import cast
from cubejit.ir import instructions
from cubejit.ir.dtypes import bool_
from cubejit.lang.functions import select
from cubejit.lang.indexable import Checks
from cubejit.lang.special import demand, has, issue, known, tensor_in
from cubejit.lang.subscripts import is_exactly, unravel
from cubejit.lang.tensor import Cell, Tensor

BULK_BYTES = 16


def copy_async(src: Any, dst: Any, src_at: Any = None, dst_at: Any = None) -> None:
    """Starts a copy from global to shared memory; where `src` ends first, `dst` gets zeros.

    With positions it copies that one item, which is fastest as a 16-byte vector. The copy is done after
    `cj.commit_copies()` and `cj.wait_copies()`, or in the phase of a barrier's `commit_copy_async()`.
    """
    _require_pair(src, dst)
    if src_at is None:
        _copy_each(src, dst, dst.shape, 0, 1)
    else:
        _copy_item(src, dst, src_at, src_at if dst_at is None else dst_at)


def commit_copies() -> None:
    """Makes a group of the unit's `copy_async` calls since the last."""
    if has("barrier"):
        issue(instructions.COPY_COMMIT)


def wait_copies(pending: int = 0) -> None:
    """Waits until all but this many of the unit's latest groups are done."""
    if has("barrier"):
        issue(instructions.COPY_WAIT, pending=known(pending, "The number of pending groups"))


def copy_all(src: Any, dst: Any, first: Any, step: int) -> None:
    """Every `step`-th item of `src`."""
    _require_pair(src, dst)
    _copy_each(src, dst, src.shape, first, step)


def _require_pair(src: Any, dst: Any) -> None:
    tensor_in("global", src, "The source of an asynchronous copy")
    tensor_in("shared", dst, "The destination of an asynchronous copy")
    if (src.dtype, src.lanes) != (dst.dtype, dst.lanes):
        items = [f"{x.vector_size} x {x.dtype}" if x.lanes else str(x.dtype) for x in (src, dst)]
        raise CompileError(f"An asynchronous copy cannot convert {items[0]} to {items[1]}.")


@func
def _copy_each(src: Tensor, dst: Tensor, shape: tuple[Any, ...], first: Any, step: int) -> None:
    count = 1
    for size in shape:
        count *= size
    for k in range(first, count, step):
        position = unravel(k, shape)
        _copy_item(src, dst, position, position)


@func
def _copy_item(src: Tensor, dst: Tensor, src_at: Any, dst_at: Any) -> None:
    source: Any = src.element(src_at, checks=Checks.QUIET)
    target: Any = dst.element(dst_at)
    nbytes = src.vector_size * src.dtype.size
    if (
        not _can_be_asynchronous(src, dst, nbytes)
        or (_offset(source) | _offset(target)) & src.vector_size - 1 != 0
    ):
        target.store(source.load())
    elif target.ok:
        # A source that is not read must still have an address of the array's.
        places = [(dst.buffer, _offset(target)), (src.buffer, select(source.ok, _offset(source), 0))]
        issue(instructions.COPY_ASYNC, places, cast(source.ok, bool_), nbytes=nbytes)


def _offset(cell: Cell) -> Any:
    return Scalar(cell.address()[0])


def _can_be_asynchronous(src: Tensor, dst: Tensor, nbytes: int) -> bool:
    adjacent = all(is_exactly(x.lane_stride, 1) and x.buffer.align >= nbytes for x in (src, dst))
    unmoved = not dst.swizzle or nbytes <= 1 << dst.swizzle.base
    return has("barrier") and nbytes in (4, 8, 16) and adjacent and unmoved


def require_bulk(src: Any, dst: Any) -> Any:
    """Whether two arrays can be the ends of a bulk copy."""
    _require_pair(src, dst)
    if dst.swizzle or not all(_is_one_piece(x) for x in (src, dst)):
        raise CompileError("A bulk copy needs contiguous arrays, with no swizzle.")
    if min(src.buffer.align, dst.buffer.align) < BULK_BYTES:
        raise CompileError(f"A bulk copy needs arrays that are aligned to {BULK_BYTES} bytes.")
    starts = [x.offset * x.dtype.size for x in (src, dst)]
    aligned = (starts[0] | starts[1] | src.nbytes) % BULK_BYTES == 0
    return demand(
        aligned & (src.nbytes <= dst.nbytes) & src.valid & dst.valid,
        f"A bulk copy of {src.nbytes} bytes, from byte {starts[0]} to {dst.nbytes} bytes at {starts[1]}, "
        f"must fit and keep to multiples of {BULK_BYTES}.",
    )


def _is_one_piece(x: Tensor) -> bool:
    return x.contiguous is True or (x.ndim == 1 and is_exactly(x.steps[0], x.vector_size))
