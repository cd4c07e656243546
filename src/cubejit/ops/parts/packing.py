"""Copies of arrays that the copy engine cannot read as they are."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.parts.scheduler import unravel

ALIGN = 16  # bytes
_LINE = 128  # rows of a copy start at cache lines, unless that would waste much
_TILE = 64
_UNITS = 256
_VECTORS = 2  # that a unit copies, if the array need not turn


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
        self._jobs: list[_Job] = []
        self._cubes, self._spare = 0, list(self._made)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if self._jobs and not failure:
            _copy[self._cubes, _UNITS](tuple(self._jobs))

    def packed(self, x: cj.Array) -> cj.Array:
        return x if is_mappable(x) else self.copied(x)[..., : x.shape[-1]]

    def copied(self, x: cj.Array) -> cj.Array:
        if x.ndim > 2 and x.steps[-3] == x.shape[-2] * x.steps[-2]:  # as one axis they fill tiles better
            return self.copied(x.reshape(*x.shape[:-3], -1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        *outer, length = x.shape
        copy = self._new((*outer, padded_length(length, x.dtype)), x)
        turns = abs(x.strides[-2]) < abs(x.strides[-1]) and length > 1
        if turns:
            cubes = math.prod(outer[:-1]) * -(-outer[-1] // _TILE) * -(-copy.shape[-1] // _TILE)
        else:
            cubes = -(-copy.nbytes // (ALIGN * _UNITS * _VECTORS))
        vectors = cj.vectorized(copy, ALIGN // x.dtype.size)
        self._jobs.append(_Job(x, vectors, self._cubes, self._cubes + cubes, turns, copy.nbytes < 1 << 34))
        self._cubes += cubes
        return copy

    def _new(self, shape: tuple[int, ...], x: cj.Array) -> cj.Array:
        size = math.prod(shape)
        for place, flat in enumerate(self._spare):
            if flat.dtype is x.dtype and flat.size >= size:
                return self._spare.pop(place)[:size].reshape(shape)
        self._made.append(x.device.empty(size, x.dtype))
        return self._made[-1].reshape(shape)


@cj.struct(frozen=True)
class _Job:
    x: Any
    copy: Any
    first_cube: int
    end: int
    turns: cj.Const[bool]  # whether `x` is contiguous down its columns
    small: cj.Const[bool]  # whether a u32 can number the vectors

    def along(self, cube: Any) -> None:
        counter, lanes = cj.u32 if self.small else cj.u64, self.copy.vector_size
        shape, first = tuple(map(counter, self.copy.shape)), counter(cube * _VECTORS * _UNITS + cj.UNIT_POS)
        places = [tuple(map(int, unravel(first + k * _UNITS, shape))) for k in range(_VECTORS)]
        loaded = [[self.x.read_checked((*p[:-1], p[-1] * lanes + k)) for k in range(lanes)] for p in places]
        for place, values in zip(places, loaded, strict=True):
            self.copy.write_checked(place, cj.vector(*values))

    def across(self, cube: Any) -> None:
        """A tile turns in shared memory."""
        x, lanes = self.x, self.copy.vector_size
        tiles = cj.div_ceil(x.shape[-2], _TILE), cj.div_ceil(self.copy.shape[-1] * lanes, _TILE)
        *batch, down, across = map(int, unravel(cj.u32(cube), tuple(map(cj.u32, (*x.shape[:-2], *tiles)))))
        top, left = down * _TILE, across * _TILE
        tile = cj.shared((_TILE, _TILE + max(1, 4 // x.dtype.size)), x.dtype)
        for first in cj.unroll(range(0, _TILE * _TILE, _UNITS)):
            column, row = divmod(cj.UNIT_POS, _TILE)
            column += first // _TILE
            tile[column, row] = x.read_checked((*batch, top + row, left + column))
        cj.sync_cube()
        for first in cj.unroll(range(0, _TILE * _TILE // lanes, _UNITS)):
            row, number = divmod(first + cj.UNIT_POS, _TILE // lanes)
            values = [tile[number * lanes + k, row] for k in range(lanes)]
            self.copy.write_checked((*batch, top + row, left // lanes + number), cj.vector(*values))


@cj.kernel(checked=False)
def _copy(jobs: tuple[_Job, ...]) -> None:
    cj.allow_next()
    cj.wait_for_previous()
    for job in jobs:
        if job.first_cube <= cj.CUBE_POS < job.end:
            (job.across if job.turns else job.along)(cj.CUBE_POS - job.first_cube)
