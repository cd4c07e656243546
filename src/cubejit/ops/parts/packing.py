"""Copies of arrays that the copy engine cannot read as they are."""

from typing import Any

import cubejit as cj
from cubejit.ops.parts.scheduler import unravel

ALIGN = 16  # bytes
_LINE = 128  # rows of a copy start at cache lines, unless that would waste much
_TILE = 64
_UNITS = 256


def is_mappable(x: cj.Array) -> bool:
    """Whether a tensor map can have it."""
    outer = [stride for size, stride in zip(x.shape[:-1], x.strides, strict=False) if size > 1]
    aligned = all(number % ALIGN == 0 for number in (x.alignment, *outer)) and min(outer, default=1) > 0
    return aligned and x.strides[-1] == x.dtype.size


def unbroadcast(x: cj.Array) -> cj.Array:
    """With size 1 along each batch axis whose stride is 0."""
    return x[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.strides[:-2])]


def oriented(x: cj.Array, width: int = _TILE) -> tuple[cj.Array, bool]:
    """Given wgmma's operand as (*batch, m or n, k): the array to pack, and whether its last axis is k.

    Only 16-bit operands may run across k, in tiles of whole boxes. Others are turned when they are copied.
    """
    x = unbroadcast(x)
    across = abs(x.strides[-2]) < abs(x.strides[-1]) and not is_mappable(x)
    return (x.mT, False) if across and x.dtype.size == 2 and width % _TILE == 0 else (x, True)


def padded_length(length: int, dtype: cj.DType) -> int:
    unit = (_LINE if length * dtype.size >= 16 * _LINE else ALIGN) // dtype.size
    return -(-length // unit) * unit


def scratch_bytes(x: cj.Array) -> int:
    """What `packed` allocates."""
    return 0 if is_mappable(x) else copied_bytes(x)


def copied_bytes(x: cj.Array) -> int:
    return x.nbytes // x.shape[-1] * padded_length(x.shape[-1], x.dtype)


def packed(x: cj.Array) -> cj.Array:
    """An equal array that `is_mappable`: `x` itself if it is."""
    return x if is_mappable(x) else copied(x)[..., : x.shape[-1]]


def copied(x: cj.Array) -> cj.Array:
    """A contiguous copy, whose rows are filled with zeros to their `padded_length`."""
    *outer, length = x.shape
    copy = x.device.empty((*outer, padded_length(length, x.dtype)), x.dtype)
    if abs(x.strides[-2]) < abs(x.strides[-1]):
        tiles = -(-x.shape[-2] // _TILE) * -(-copy.shape[-1] // _TILE)
        _copy_across[(tiles, x.size // (x.shape[-2] * length)), _UNITS](x, copy)
    else:
        _copy_along.over(copy.shape)(x, copy)
    return copy


@cj.kernel(checked=False)
def _copy_along(x: cj.Tensor, copy: cj.Tensor) -> None:
    copy[cj.position()] = x.read_checked(cj.position())


@cj.kernel(checked=False)
def _copy_across(x: cj.Tensor, copy: cj.Tensor) -> None:
    """`x` is contiguous down its columns, so tiles turn in shared memory."""
    batch = unravel(cj.CUBE_POS_Y, x.shape[:-2])
    down, across = divmod(cj.u32(cj.CUBE_POS_X), cj.u32(cj.div_ceil(copy.shape[-1], _TILE)))
    top, left = int(down) * _TILE, int(across) * _TILE
    tile = cj.shared((_TILE, _TILE + max(1, 4 // x.dtype.size)), x.dtype)
    slow, fast = divmod(cj.UNIT_POS, _TILE)
    steps: Any = tuple(range(0, _TILE, _UNITS // _TILE))
    for step in steps:
        tile[slow + step, fast] = x.read_checked((*batch, top + fast, left + slow + step))
    cj.sync_cube()
    for step in steps:
        copy.write_checked((*batch, top + slow + step, left + fast), tile[fast, slow + step])
