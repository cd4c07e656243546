"""The 64-bit words that tell wgmma how an operand lies in shared memory."""

from typing import Any, Literal

from cubejit.errors import CompileError
from cubejit.frontend import is_const
from cubejit.ir import instructions
from cubejit.ir.dtypes import u32, u64
from cubejit.lang.functions import select
from cubejit.lang.special import demand, issue, result, tensor_in
from cubejit.lang.subscripts import both, is_exactly
from cubejit.lang.swizzle import Swizzle

_UNIT = 16  # bytes: what descriptors count in, and the length of a row with no swizzle
_ROWS = 8  # that the hardware steps over at once
_SWIZZLE_CODES = {None: 0, Swizzle.of_bytes(128): 1, Swizzle.of_bytes(64): 2, Swizzle.of_bytes(32): 3}


class SharedOperand:
    """Boxes side by side, whose rows are `span` bytes apart. `extent` is its m or n."""

    def __init__(self, x: Any, name: Literal["a", "b"], extent: int) -> None:
        what = f"The operand `{name}` of wgmma"
        x = tensor_in("shared", x, what)
        if x.ndim not in (2, 3) or x.lanes:
            raise CompileError(f"{what} is a 2-D array of scalars, or a 3-D one of boxes side by side.")
        self.buffer = x.buffer
        self.size: int = x.dtype.size
        self.span: int = x.swizzle.span if x.swizzle else _UNIT
        k_axis, other_axis = (-1, -2) if name == "a" else (-2, -1)
        self.across_k = not is_exactly(x.steps[k_axis], 1)  # whether rows run along m or n
        along, down = (other_axis, k_axis) if self.across_k else (k_axis, other_axis)
        is_box = is_exactly(x.steps[along], 1) and is_exactly(x.steps[down], self.span // self.size)
        if not is_box or x.swizzle not in _SWIZZLE_CODES or x.buffer.align < _UNIT:
            raise CompileError(
                f"{what} needs contiguous rows that fill a swizzle of 32, 64 or 128 bytes, or rows of 16 "
                f"aligned bytes with none. This has strides {x.steps} of {x.dtype}; put longer rows in "
                "several boxes."
            )
        if self.across_k and self.size != 2:
            raise CompileError(f"{what} must be contiguous along k, since it holds {x.dtype}.")
        boxes, box_step = (x.shape[0], x.steps[0]) if x.ndim == 3 else (1, 0)
        width, height = x.shape[along] * boxes, x.shape[down]
        depth, found = (height, width) if self.across_k else (width, height)
        if not is_const([depth, box_step]):
            raise CompileError(f"{what} needs a length along k that is known at compile time.")
        self.depth, self.box_step = int(depth), int(box_step * self.size)
        whole_rows = x.ndim == 2 or x.shape[along] * self.size == self.span
        if self.box_step < 0 or self.box_step % (_ROWS * self.span):
            raise CompileError(f"{what} needs boxes that follow each other at a multiple of {_ROWS} rows.")
        start = x.offset * self.size  # of any row, since the swizzle follows the address
        ok = demand(
            (found == extent) & whole_rows & (start % _UNIT == 0),
            f"{what} must span the accumulator's {extent}, from a multiple of {_UNIT} bytes, and boxes side "
            f"by side must be whole. This spans {found}, from byte {start}.",
        )
        if self._distance(extent - 1, self.depth - 1) >= x.buffer.length * self.size:
            raise CompileError(f"{what} must span the accumulator's {extent}, and its array is too small.")
        # A branch would keep products from overlapping, so after a mistake they read the array's beginning.
        ok = both(ok, x.valid)
        place = x.buffer, x.offset if ok is True else select(ok, x.offset, 0)
        address = result(issue(instructions.SHARED_ADDRESS, [place]), u32)
        leading, stride = self._steps()
        self._low = (address & 0x3FFFF) // _UNIT | leading // _UNIT << 16
        self._high = _SWIZZLE_CODES[x.swizzle] << 62 | stride // _UNIT << 32

    def descriptor(self, other: int, k: int) -> Any:
        """For the part that begins at these elements."""
        return u64(self._low + self._distance(other, k) // _UNIT) | self._high

    def _distance(self, other: int, k: int) -> int:
        along, down = (other, k) if self.across_k else (k, other)
        box, inside = divmod(along * self.size, self.span)
        return box * self.box_step + down * self.span + inside

    def _steps(self) -> tuple[int, int]:
        """What the PTX manual calls the leading and the stride byte offsets."""
        next_rows = _ROWS * self.span
        if self.span == _UNIT:
            return (next_rows, self.box_step) if self.across_k else (self.box_step, next_rows)
        return (self.across_k and self.box_step) or _UNIT, next_rows
