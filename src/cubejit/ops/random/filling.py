"""Fills an array with a stretch of a stream, in C order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.elementwise.operands import Flat
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.random.distributions import Distribution
from cubejit.ops.random.generator import block

_UNITS = 256
_MOST_TURNS = 8
_BUSY_CUBES = 16  # for each processor


def fill(
    out: cj.Array, distribution: Distribution, seed: Any, offset: Any, parameters: Sequence[Any]
) -> None:
    """Each parameter is a number, or an array of the shape of `out`."""
    target = out.device.target
    lanes = max(distribution.count, 1 if target.vector_bytes else VECTOR_BYTES // out.dtype.size)
    turns = cj.clamp(out.size // (lanes * _UNITS * _BUSY_CUBES * target.processors), 1, _MOST_TURNS)
    flat, *given = (Flat.of(x, lanes) if isinstance(x, cj.Array) else x for x in (out, *parameters))
    launch = _fill[cj.div_ceil(out.size, lanes * _UNITS * turns), _UNITS]
    launch(flat, distribution, seed, offset, tuple(given), out.size, turns, lanes, out.size % lanes != 0)


@cj.kernel(checked=False)
def _fill(
    out: Flat,
    distribution: cj.Const[Distribution],
    seed: np.uint64,
    offset: np.uint64,
    parameters: tuple[Any, ...],
    size: int,
    turns: int,
    lanes: cj.Const[int],
    is_ragged: cj.Const[bool],
) -> None:
    seed, offset = _number(seed), _number(offset)
    start = cj.CUBE_POS * turns * cj.CUBE_DIM * lanes
    if start + cj.UNIT_POS * lanes >= size:
        return
    if not any(isinstance(x, Flat) for x in parameters):
        distribution.check(*parameters)
    for corner in range(start, start + turns * cj.CUBE_DIM * lanes, cj.CUBE_DIM * lanes):
        first = corner + cj.UNIT_POS * lanes
        draws = _draws(distribution, seed, offset, first, lanes)
        if first + lanes <= size:
            _write(out, distribution, parameters, first, draws)
        elif is_ragged:
            singles = [x.one_by_one() if isinstance(x, Flat) else x for x in parameters]
            for k in range(size - first):
                _write(out.one_by_one(), distribution, singles, first + k, [draws[k]])


def _number(x: Any) -> Any:
    return cj.u64(x[()]) if isinstance(x, cj.Tensor) else x


@cj.func
def _draws(distribution: Distribution, seed: Any, offset: Any, first: Any, lanes: int) -> list[Any]:
    """`lanes` of them, from `offset + first` on. An offset within a block takes one block more."""
    count = distribution.count
    number, skipped = offset // count + cj.u64(first // count), cj.u32(offset % count)
    draws = [draw for k in range(lanes // count) for draw in distribution.draws(block(seed, number + k))]
    if skipped:
        longer = [*draws, *distribution.draws(block(seed, number + lanes // count))]
        draws = [longer[k + 1 : k + count][skipped - 1] for k in cj.unroll(range(lanes))]
    return draws


@cj.func
def _write(
    out: Flat, distribution: Distribution, parameters: Sequence[Any], first: Any, draws: list[Any]
) -> None:
    count = len(draws)
    columns = [x.read(first, count) if isinstance(x, Flat) else [x] * count for x in parameters]
    if any(isinstance(x, Flat) for x in parameters):
        for row in zip(*columns, strict=True):
            distribution.check(*row)
    out.write(first, [distribution.item(*row) for row in zip(draws, *columns, strict=True)])
