"""Copies from global to shared memory that a unit makes for itself."""

import functools
import operator
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, func, is_const
from cubejit.frontend.primitives import cast, truth
from cubejit.ir import instructions
from cubejit.ir.dtypes import bool_
from cubejit.lang.functions import select
from cubejit.lang.indexable import Checks, admit
from cubejit.lang.special import demand, has, hint, issue, known, tensor_in
from cubejit.lang.subscripts import both, is_exactly, unravel
from cubejit.lang.tensor import Cell, Tensor, vectorized

WIDEST = 16  # bytes: the most that one plain copy moves, and what a bulk copy is a multiple of


def copy_async(src: Any, dst: Any, src_at: Any = None, dst_at: Any = None) -> None:
    """Starts a copy from global to shared memory; where `src` ends first, `dst` gets zeros.

    With positions it copies that one item, which is fastest as a 16-byte vector. The copy is done after
    `cj.commit_copies()` and `cj.wait_copies()`, or in the phase of a barrier's `commit_copy_async()`.
    """
    _require_pair(src, dst)
    if src_at is None:
        src, dst = _same_rank(src, dst)
        _copy_widely(src, dst, dst, 0, 1)
    else:
        _copy_item(src, dst, src_at, src_at if dst_at is None else dst_at)


def commit_copies() -> None:
    """Makes a group of the unit's `copy_async` calls since the last."""
    hint(instructions.COPY_COMMIT)


def wait_copies(pending: int = 0) -> None:
    """Waits until all but this many of the unit's latest groups are done."""
    hint(instructions.COPY_WAIT, pending=known(pending, "The number of pending groups"))


def copy_all(src: Any, dst: Any, first: Any, step: int) -> None:
    """All of `src`, of which the unit takes every `step`-th piece."""
    _require_pair(src, dst)
    src, dst = _same_rank(src, dst)
    fits = functools.reduce(both, map(operator.le, src.shape, dst.shape), True)
    text = f"A copy of shape {src.shape} does not fit into {dst._name} with shape {dst.shape}."
    admit(lambda: truth(fits), True, dst._checks, lambda: text)
    _copy_widely(src, dst, src, first, step)


def _same_rank(src: Tensor, dst: Tensor) -> tuple[Any, Any]:
    if src.ndim == dst.ndim:
        return src, dst
    if not all(isinstance(x.flat, Tensor) for x in (src, dst)):
        raise CompileError(f"A copy from a {src.ndim}-D array to a {dst.ndim}-D one needs both contiguous.")
    return src.flat, dst.flat


def _require_pair(src: Any, dst: Any) -> None:
    tensor_in("global", src, "The source of an asynchronous copy")
    tensor_in("shared", dst, "The destination of an asynchronous copy")
    if (src.dtype, src.lanes) != (dst.dtype, dst.lanes):
        items = [f"{x.vector_size} x {x.dtype}" if x.lanes else str(x.dtype) for x in (src, dst)]
        raise CompileError(f"An asynchronous copy cannot convert {items[0]} to {items[1]}.")


@func
def _copy_widely(src: Tensor, dst: Tensor, whole: Tensor, first: Any, step: int) -> None:
    """Copies every position of `whole`, one of the two; 16 bytes at a time where that is possible."""
    lanes = WIDEST // src.dtype.size
    if _is_in_rows(src, lanes) and _is_in_rows(dst, lanes) and _divides(lanes, src) & _divides(lanes, dst):
        _copy_each(vectorized(src, lanes), vectorized(dst, lanes), vectorized(whole, lanes), first, step)
    else:
        _copy_each(src, dst, whole, first, step)


def _is_in_rows(x: Tensor, lanes: int) -> bool:
    """Whether it may divide into vectors, for all that is known now."""
    if x.lanes or not x.ndim or (is_const(x.shape[-1]) and x.shape[-1] % lanes):
        return False
    return is_exactly(x.steps[-1], 1) and x.buffer.align >= WIDEST


def _divides(lanes: int, x: Tensor) -> Any:
    return functools.reduce(operator.or_, [x.offset, x.shape[-1], *x.steps[:-1]]) & (lanes - 1) == 0


@func
def _copy_each(src: Tensor, dst: Tensor, whole: Tensor, first: Any, step: int) -> None:
    for k in range(first, whole.size, step):
        position = unravel(k, whole.shape)
        _copy_item(src, dst, position, position)


@func
def _copy_item(src: Tensor, dst: Tensor, src_at: Any, dst_at: Any) -> None:
    source: Any = src.element(src_at, checks=Checks.QUIET)
    target: Any = dst.element(dst_at)
    nbytes = src.vector_size * src.dtype.size
    misaligned = (_offset(source) | _offset(target)) & (src.vector_size - 1) != 0
    if not _can_be_asynchronous(src, dst, nbytes) or misaligned:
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
    if min(src.buffer.align, dst.buffer.align) < WIDEST:
        raise CompileError(f"A bulk copy needs arrays that are aligned to {WIDEST} bytes.")
    starts = [x.offset * x.dtype.size for x in (src, dst)]
    aligned = (starts[0] | starts[1] | src.nbytes) % WIDEST == 0
    return demand(
        aligned & (src.nbytes <= dst.nbytes) & src.valid & dst.valid,
        f"A bulk copy of {src.nbytes} bytes, from byte {starts[0]} to {dst.nbytes} bytes at {starts[1]}, "
        f"must fit and keep to multiples of {WIDEST}.",
    )


def _is_one_piece(x: Tensor) -> bool:
    return x.contiguous is True or (x.ndim == 1 and is_exactly(x.steps[0], x.vector_size))
