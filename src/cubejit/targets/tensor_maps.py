"""The rules that NVIDIA's copy engine has for a tensor map."""

from collections.abc import Iterator, Sequence
from typing import Any

from cubejit.ir.instructions import Boxes

ALIGN = 16  # bytes, for the array's address, its strides and the rows of a box
SHARED_ALIGN = 128  # bytes, for a box in shared memory
_CORNER_BITS = {3: 16, 4: 8, 5: 5}  # by rank


def greatest_offset(rank: int) -> int:
    """Of a filter tap in an im2col copy."""
    return (1 << _CORNER_BITS[rank]) - 1


def broken_box_rules(boxes: Boxes, rank: int, itemsize: int) -> Iterator[str]:
    box, corners = boxes.box, boxes.corners
    if not (3 if corners else 1) <= rank <= 5:
        yield f"it needs {3 if corners else 1} to 5 axes, and the array has {rank}"
    elif not corners and len(box) != rank:
        yield f"the box needs a side for each of the array's {rank} axes, and it is {box}"
    elif corners and any(len(each) != rank - 2 for each in (*corners, boxes.steps[1:-1])):
        yield f"the corners and the stride need a number for each of the {rank - 2} spatial axes"
    elif len(boxes.steps) != rank:
        yield f"the stride needs a number for each axis but the last, and it is {boxes.steps[:-1]}"
    elif corners:
        limit = 1 << _CORNER_BITS[rank] - 1
        if not all(-limit <= place < limit for corner in corners for place in corner):
            yield f"with {rank} axes the corners lie from {-limit} to {limit - 1}, and these are {corners}"
        if not (1 <= box[0] <= 1024 and 1 <= box[1] <= 256):
            yield f"a box has 1 to 1024 pixels and 1 to 256 channels, not {box[0]} and {box[1]}"
    elif not all(1 <= size <= 256 for size in box):
        yield f"each side of a box is 1 to 256, and the box is {box}"
    if not all(1 <= step <= 8 for step in boxes.steps):
        yield f"a box's strides are 1 to 8, not {boxes.steps}"
    row = box[-1] * itemsize if box else 0
    if row % ALIGN:
        yield f"a row of a box is a multiple of {ALIGN} bytes, and {box[-1]} x {itemsize} is {row}"
    if boxes.swizzle not in (0, 32, 64, 128):
        yield f"a swizzle spans 32, 64 or 128 bytes, not {boxes.swizzle}"
    elif boxes.swizzle and row != boxes.swizzle:
        yield f"a row of a box must fill the swizzle's {boxes.swizzle} bytes, and it has {row}"


def broken_layout_rules(
    boxes: Boxes, address: Any, shape: Sequence[Any], strides: Sequence[Any], itemsize: int
) -> Iterator[str]:
    """Strides are in elements. The stride of an axis of size 1 means nothing."""
    if address % ALIGN:
        yield f"the array must start at a multiple of {ALIGN} bytes, and it starts {address % ALIGN} past one"
    if not all(0 < size <= 1 << 32 for size in shape):
        yield f"each axis has 1 to 2**32 elements, and the shape is {tuple(shape)}"
    if strides[-1] != 1 and shape[-1] != 1:
        yield f"the last axis must be contiguous, and its stride is {strides[-1]} elements"
    for axis, (size, stride) in enumerate(zip(shape[:-1], strides, strict=False)):
        nbytes = stride * itemsize
        if (nbytes % ALIGN or not 0 <= nbytes < 1 << 40) and size != 1:
            yield f"strides are multiples of {ALIGN} bytes from 0 to 2**40, and axis {axis} has {nbytes}"
    for size, lower, upper in zip(shape[1:], *boxes.corners or ((), ()), strict=False):
        if size - 1 + upper < lower:
            yield f"no window origin lies from {lower} to {size} - 1 + {upper}"
