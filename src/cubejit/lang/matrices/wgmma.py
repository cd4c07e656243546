"""`cj.wgmma`: Hopper's asynchronous products, by a warpgroup: 128 units from a multiple of 128 on."""

from dataclasses import dataclass
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import current, is_const
from cubejit.frontend.primitives import cast
from cubejit.ir import Buffer, DType, dtypes, instructions
from cubejit.ir.dtypes import bool_, f32, i32, u32, u64
from cubejit.lang.functions import reinterpret
from cubejit.lang.matrices.fragments import Fragment
from cubejit.lang.matrices.mma import is_left_operand, new_fragment, sum_type
from cubejit.lang.special import demand, issue, known, require, result, tensor_in
from cubejit.lang.subscripts import is_exactly
from cubejit.lang.tensor import Tensor

__all__ = ["accumulator", "commit", "execute", "fragment", "wait"]

_PLANES = 4
_ROWS = 64  # of a, in one instruction
_DEPTH_BYTES = 32  # along k, in one instruction
_SWIZZLE_CODES = {16: 0, 128: 1, 64: 2, 32: 3}


def accumulator(shape: tuple[int, int], dtype: Any = f32) -> Fragment:
    """An m x n sum, of f32 or i32. m is a multiple of 64, and n of 8 up to 256."""
    require("wgmma")
    m, n = (known(size, "An accumulator's shape") for size in shape)
    acc = new_fragment("acc", (m, n), dtype, _PLANES)
    if acc.dtype not in (f32, i32) or n > 256 or (acc.dtype is i32 and n > 32 and n % 16):
        raise CompileError(
            f"An accumulator has up to 256 columns of f32 or i32, past 32 of i32 in steps of 16; not {n} of "
            f"{acc.dtype}."
        )
    current().accumulators.append(acc.registers.buffer)
    return acc


def fragment(shape: tuple[int, int], dtype: Any) -> Fragment:
    """An m x k left operand in registers."""
    m, k = (known(size, "A fragment's shape") for size in shape)
    return new_fragment("a", (m, k), dtype, _PLANES)


def execute(a: Any, b: Tensor, acc: Fragment, accumulate: Any = True, *, tf32: bool = False) -> None:
    """Starts `acc += a @ b`, or without `accumulate`, `acc = a @ b`. Nothing of it is ready before `wait`.

    `b` (k x n) is in shared memory, and `a` (m x k) is there or in a fragment. An operand in shared memory is
    a box or its transpose, whose rows fill its swizzle (16 bytes with none); only for f16 and bf16 may they
    run across k. A third axis in front holds boxes that lie side by side. `tf32` lets f32 be truncated.
    """
    if not isinstance(acc, Fragment) or acc.registers.buffer not in current().accumulators:
        raise CompileError("cj.wgmma.execute adds to what cj.wgmma.accumulator made.")
    m, n = acc.shape
    right = _Operand.of(b, 0, n)
    left = a if is_left_operand(a, _PLANES) else _Operand.of(a, 1, m)
    types = [dtypes.tf32 if tf32 and x.dtype is f32 else x.dtype for x in (a, b)]
    if sum_type(*types) is not acc.dtype:
        raise CompileError(f"Products of {types[0]} cannot be summed in {acc.dtype} by wgmma.")
    shape = (m, left.depth) if isinstance(left, _Operand) else a.shape
    step = _DEPTH_BYTES // b.dtype.size
    if shape != (m, right.depth) or right.depth % step:
        raise CompileError(
            f"{shape} times {(right.depth, n)} must give {acc.shape}, with k a multiple of {step}."
        )
    steps = right.depth // step
    in_registers = [acc] if isinstance(left, _Operand) else [acc, a]
    issue(instructions.WGMMA_FENCE, keeps=[each.registers.buffer for each in in_registers])
    words = [reinterpret(word, u32) for each in in_registers[1:] for word in each.registers]
    keeps = [operand.buffer for operand in (left, right) if isinstance(operand, _Operand)]
    options = {"n": n, "a": types[0], "b": types[1], "transpose_b": right.across_k}
    options["transpose_a"] = not words and left.across_k
    for k in range(steps):
        adds = cast(accumulate if k == 0 else True, bool_)
        for i in range(m // _ROWS):
            first = 4 * (i * steps + k)
            source = words[first : first + 4] or [left.descriptor(i * _ROWS, k * step)]
            place = acc.registers.buffer, i * n // 2
            issue(
                instructions.WGMMA,
                [place],
                *source,
                right.descriptor(0, k * step),
                adds,
                keeps=keeps,
                **options,
            )


def commit() -> None:
    """Makes a group of the products since the last."""
    issue(instructions.WGMMA_COMMIT)


def wait(pending: int = 0) -> None:
    """Waits until all but this many of the latest groups are done."""
    pending = known(pending, "The number of pending groups")
    issue(instructions.WGMMA_WAIT, keeps=current().accumulators, pending=pending)


@dataclass(frozen=True)
class _Operand:
    """Boxes in shared memory whose rows are `span` bytes long."""

    buffer: Buffer
    dtype: DType
    span: int
    box_step: int  # in bytes
    across_k: bool  # whether rows run along m or n
    depth: int  # along k
    start: Any  # the descriptor of its beginning

    @staticmethod
    def of(x: Any, k_axis: int, extent: int) -> "_Operand":
        """`extent` is its size along the other axis."""
        x = tensor_in("shared", x, "An operand of wgmma")
        size, span = x.dtype.size, x.swizzle.span if x.swizzle else 16
        boxes, box_step = (x.shape[0], x.steps[0]) if x.ndim == 3 else (1, 0)
        across_k = x.ndim in (2, 3) and not is_exactly(x.steps[k_axis - 2], 1)
        along = (1 - k_axis if across_k else k_axis) - 2  # the axis of its rows
        is_box = (
            x.ndim in (2, 3)
            and is_exactly(x.steps[along], 1)
            and is_exactly(x.steps[-3 - along], span // size)
        )
        if not is_box or x.lanes or (x.swizzle and (x.swizzle.base, x.swizzle.shift) != (4, 3)):
            raise CompileError(
                "An operand of wgmma needs contiguous rows that fill its swizzle, or 16 bytes if it has none."
            )
        if across_k and size != 2:
            raise CompileError(f"An operand of {x.dtype} must be contiguous along k.")
        row, rows = x.shape[along], x.shape[-3 - along]
        depth, other = (rows, row * boxes) if across_k else (row * boxes, rows)
        if not is_const([depth, box_step]):
            raise CompileError("The length of an operand of wgmma along k must be known at compile time.")
        box_step, offset = box_step * size, x.offset * size
        whole_rows = True if x.ndim == 2 else row * size == span
        demand(
            (other == extent) & whole_rows & (offset % (8 * span) < span) & (offset % 16 == 0),
            f"An operand of wgmma must span the accumulator's {extent} and start at a multiple of 8 rows and 16 "
            f"bytes. This one spans {other}, from byte {offset} of rows of {span}.",
        )
        if span == 16:
            leading, stride = (128, box_step) if across_k else (box_step, 128)
        else:
            leading, stride = box_step if across_k and box_step else 16, 8 * span
        address = result(issue(instructions.SHARED_ADDRESS, [(x.buffer, x.offset)]), u32)
        start = (address & 0x3FFFF) >> 4 | leading >> 4 << 16, _SWIZZLE_CODES[span] << 62 | stride >> 4 << 32
        return _Operand(x.buffer, x.dtype, span, box_step, across_k, depth, start)

    def descriptor(self, other: int, k: int) -> Any:
        """For the part that begins at these elements."""
        along, down = (other, k) if self.across_k else (k, other)
        box, inside = divmod(along * self.dtype.size, self.span)
        low, high = self.start
        return u64(low + (box * self.box_step + down * self.span + inside >> 4)) | high
