"""Copies of arrays that the copy engine cannot read as they are."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise import copying, launching
from cubejit.ops.elementwise.problem import Problem

ALIGN = 16  # bytes
_LINE = 128  # rows of a copy start at cache lines, unless that would waste much
_TILE = 64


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
    with Copies() as copies:
        return copies.packed(x)


def copied(x: cj.Array) -> cj.Array:
    """A contiguous copy, whose rows are filled with zeros to their `padded_length`."""
    with Copies() as copies:
        return copies.copied(x)


class Copies:
    """`packed` and `copied` for several arrays. They are filled, by one launch, at the end of the `with`.

    A later `with` on the same object overwrites them: a replayed call frees no scratch before its end.
    """

    def __init__(self) -> None:
        self._made: list[cj.Array] = []

    def __enter__(self) -> "Copies":
        self._jobs: list[Problem] = []
        self._spare = list(self._made)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if self._jobs and not failure:
            launching.run_together(self._jobs)

    def packed(self, x: cj.Array) -> cj.Array:
        return x if is_mappable(x) else self.copied(x)[..., : x.shape[-1]]

    def copied(self, x: cj.Array) -> cj.Array:
        copy = self._new((*x.shape[:-1], padded_length(x.shape[-1], x.dtype)), x)
        self._jobs.append(copying.padding(x, copy))
        return copy

    def _new(self, shape: tuple[int, ...], x: cj.Array) -> cj.Array:
        size = math.prod(shape)
        for place, flat in enumerate(self._spare):
            if flat.dtype is x.dtype and flat.size >= size:
                return self._spare.pop(place)[:size].reshape(shape)
        self._made.append(x.device.empty(size, x.dtype))
        return self._made[-1].reshape(shape)
