"""Split-K: cubes sum different parts of k into scratch memory, and a second kernel adds the parts up."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.parts.packing import padded_length
from cubejit.ops.parts.scheduler import unravel

_UNITS = 256


def part_bytes(shape: tuple[int, ...], dtype: cj.DType) -> int:
    """What each part of a result of this shape takes."""
    return math.prod(shape[:-1]) * padded_length(shape[-1], dtype) * dtype.size


def new_parts(out: cj.Array, splits: int, dtype: cj.DType) -> cj.Array:
    """An uninitialised (splits, *out.shape) array that a tensor map can have."""
    *outer, length = out.shape
    return out.device.empty((splits, *outer, padded_length(length, dtype)), dtype)[..., :length]


def add_up(parts: cj.Array, out: cj.Array, epilogue: Any) -> None:
    """out = epilogue(parts.sum(0)), in an order that is the same on every run."""
    helpers = 1  # units that share an element, while there are too few elements to fill the device
    while (
        4 * helpers <= len(parts) and helpers < 32 and out.size * helpers < 512 * out.device.target.processors
    ):
        helpers *= 2
    width = _UNITS // helpers
    _add_up[cj.div_ceil(out.size, width), (width, helpers)](parts, out, epilogue)


@cj.kernel(checked=False)
def _add_up(parts: cj.Tensor, out: cj.Tensor, epilogue: Any) -> None:
    inside = math.prod(out.shape) > cj.ABSOLUTE_POS_X
    position = unravel(cj.ABSOLUTE_POS_X, out.shape)
    total: Any = parts.dtype(0)
    cj.wait_for_previous()
    if inside:
        for split in range(cj.UNIT_POS_Y, len(parts), cj.CUBE_DIM_Y):
            total += parts[split, *position]
    if cj.CUBE_DIM_Y > 1:
        totals = cj.shared((cj.CUBE_DIM_Y, cj.CUBE_DIM_X), parts.dtype)
        totals[cj.UNIT_POS_Y, cj.UNIT_POS_X] = total
        cj.sync_cube()
        total = sum(totals[k, cj.UNIT_POS_X] for k in range(cj.CUBE_DIM_Y))
    if inside and cj.UNIT_POS_Y == 0:
        out[position] = cj.cast(epilogue(total, position), out.dtype)
