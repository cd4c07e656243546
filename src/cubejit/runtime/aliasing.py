"""Which array arguments share memory, with each other or with themselves."""

from collections.abc import Sequence

import numpy as np

from cubejit.device.tape import Int, greatest
from cubejit.runtime.operands import Operand


def overlapping(operands: Sequence[Operand], written: Sequence[int]) -> frozenset[int]:
    """The places of the arrays whose span of memory meets another's, one of the two being written."""
    spans = {place: _span(operand) for place, operand in enumerate(operands) if operand.size}
    found: set[int] = set()
    for place in filter(spans.__contains__, written):
        start, end = spans.pop(place)
        for other, (other_start, other_end) in spans.items():
            if (start < other_end) & (other_start < end):
                found |= {place, other}
    return frozenset(found)


def overlaps_itself(operand: Operand) -> bool:
    """Whether two indices name the same memory."""
    if not operand.size:
        return False
    axes = [
        (greatest(stride, -stride), size) for stride, size in zip(operand.strides, operand.shape, strict=True)
    ]
    # Nearly every array nests: in some order, each axis steps over all that those before it span.
    span: Int = 1
    for stride, size in sorted(axes, key=lambda axis: axis[0]):
        if (size > 1) & (stride < span):
            for number in (*operand.shape, *operand.strides):
                int(number)  # the exact answer holds for this layout alone
            return view_overlaps_itself(operand.view())
        span += (size - 1) * stride
    return False


def view_overlaps_itself(view: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> bool:
    # Two indices that clash first differ on some axis; shifting both puts one of them at 0 there.
    while view.ndim and view.size:
        if np.shares_memory(view[:1], view[1:]):
            return True
        view = view[0, ...]
    return False


def _span(operand: Operand) -> tuple[Int, Int]:
    low, high = operand.reach
    return operand.address + low * operand.dtype.size, operand.address + high * operand.dtype.size
