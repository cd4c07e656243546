"""Which elements a tensor map's copy moves, and where they lie in shared memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubejit.backends.sim.batch import Mask
from cubejit.backends.sim.layout import Layout, Offsets
from cubejit.ir.instructions import Boxes, Map


def swizzled(addresses: Offsets, span: int) -> Offsets:
    """The address of a 128-byte row decides how its 16-byte pieces are permuted within `span` bytes."""
    return addresses ^ (addresses >> 7 & span // 16 - 1) << 4 if span > 16 else addresses


def in_shared(layout: Layout, start: int, count: int, swizzle: int) -> Offsets:
    size = layout.buffer.dtype.size
    return (swizzled(layout.address + (start + np.arange(count)) * size, swizzle) - layout.address) // size


def in_global(tensor_map: Map, layout: Layout, operands: Sequence[int]) -> tuple[Offsets, Mask]:
    """The offsets of a box's elements in C order, and which of them are inside the tensor."""
    boxes, rank = tensor_map.boxes, len(tensor_map.axes)
    shape, start = [layout.shape[axis] for axis in tensor_map.axes], operands[:rank]
    if boxes.corners:
        pixels = _window_origins(boxes, shape, start) + np.array([0, *operands[rank : 2 * rank - 2]])
        indices = [*pixels.T[:, :, None], start[-1] + np.arange(boxes.box[1])]
    else:
        sides = zip(start, boxes.box, boxes.steps, strict=True)
        indices = [*np.ix_(*(np.arange(first, first + length, step) for first, length, step in sides))]
    offsets: Any = 0
    inside: Any = True
    for index, extent, axis in zip(indices, shape, tensor_map.axes, strict=True):
        offsets, inside = offsets + index * layout.strides[axis], inside & (index >= 0) & (index < extent)
    return offsets.ravel(), inside.ravel()


def _window_origins(boxes: Boxes, shape: Sequence[int], start: Sequence[int]) -> Offsets:
    """Each pixel's image and place. Past a row's last origin comes the first of the next row, or image."""
    assert boxes.corners
    lower, upper = boxes.corners
    origin, origins = list(start[:-1]), []
    for _ in range(boxes.box[0]):
        origins.append(origin[:])
        for axis in range(len(origin) - 1, -1, -1):
            origin[axis] += boxes.steps[axis]
            if axis == 0 or origin[axis] < shape[axis] + upper[axis - 1]:
                break
            origin[axis] = lower[axis - 1]
    return np.array(origins)
