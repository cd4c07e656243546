"""The path for a few rows of f16 or bf16 on NVIDIA's matrix units: how cubes and planes share the product."""

from typing import NamedTuple

import cubejit as cj
from cubejit.ops.parts import packing
from cubejit.ops.products.cpu import evenly
from cubejit.ops.products.quantized.lanes import MEMBERS, TILE, run_along_k
from cubejit.ops.products.quantized.mma_kernel import BAND, VECTOR, Layout, multiply
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import Parts, vector_width, with_registers
from cubejit.ops.quantization.tensor import rows_of

_MOST_ROWS = {True: 128, False: 64}  # by whether the weight is packed along k
_SHORT_RUN, _LONG_RUN = 8, 16  # along n
_PLANES = 8  # that a processor has room for, if they have several bands
_LEAST_STEPS = 2  # for a plane, if k is split among cubes


def suits(a: cj.Array, rows: int, along_k: bool) -> bool:
    has_units = a.device.target.has("ldmatrix") and a.device.target.has("mma.bf16")
    return has_units and a.dtype.size == 2 and rows <= _MOST_ROWS[along_k]


class _Plan(NamedTuple):
    tiles: int
    bands: int
    ahead: bool
    planes: int
    together: int = 1  # cubes for each processor, as far as splitting k makes them


def run(problem: QuantizedProblem) -> None:
    (m, k), n, along_k, target = problem.a.shape, problem.n, problem.along_k, problem.target
    depth = MEMBERS * (run_along_k(problem.format) if along_k else VECTOR)
    steps = cj.div_ceil(k, depth)
    tiles, bands, ahead, planes, together = _along_k(problem, steps) if along_k else _along_n(problem)
    length = depth // MEMBERS if along_k else 2 * tiles
    down, across = cj.div_ceil(m, bands * BAND), cj.div_ceil(n, tiles * TILE)
    splits = min(together * target.processors // (down * across), steps // (planes * _LEAST_STEPS))
    parts = Parts(problem, steps, splits)
    a = problem.a if vector_width(problem.a) == VECTOR else packing.copied(problem.a)
    checked = k % depth > 0 or n % (tiles * TILE) > 0
    registers = 128 if bands == 1 else 255
    with_registers(multiply, registers)[(down, across, parts.count), planes * target.plane_dim](
        cj.vectorized(a.view(cj.u32), 4),
        rows_of(problem.weight, length),
        parts.stacked,
        parts.epilogue,
        steps,
        parts.steps_each if parts.count > 1 else None,
        Layout(a.dtype, along_k, tiles, bands, ahead, checked, down == 1),
    )
    parts.finish()


def _along_k(problem: QuantizedProblem, steps: int) -> _Plan:
    n, processors, bands = problem.n, problem.target.processors, _bands(problem.m, 4)
    splits = steps // (_PLANES * _LEAST_STEPS)
    if bands <= 2 and n <= TILE * processors and splits >= 4:  # parts of a long k make up for few columns
        return _Plan(_tiles(n * splits, bands, processors), bands, True, _PLANES, 2 if bands == 1 else 1)
    tiles = _tiles(n, bands, processors)
    return _Plan(tiles, bands, bands <= 2, _PLANES if bands == 1 else _planes(problem, tiles, bands))


def _along_n(problem: QuantizedProblem) -> _Plan:
    """A run has two columns of each tile. Short ones leave room for all the rows to share a decoding."""
    if problem.m > 2 * BAND and problem.format.per_word <= _SHORT_RUN:
        bands = _bands(problem.m, 8)
        return _Plan(_SHORT_RUN // 2, bands, bands <= 6, _PLANES // 2, 2)
    tiles, bands = _LONG_RUN // 2, _bands(problem.m, 2)
    return _Plan(tiles, bands, True, 2 * _PLANES if bands == 1 else _planes(problem, tiles, bands))


def _bands(m: int, most: int) -> int:
    return cj.div_ceil(evenly(m, BAND * most), BAND)


def _planes(problem: QuantizedProblem, tiles: int, bands: int) -> int:
    cubes = cj.div_ceil(problem.m, bands * BAND) * cj.div_ceil(problem.n, tiles * TILE)
    return _PLANES if cubes <= problem.target.processors else _PLANES // 2


def _tiles(n: int, bands: int, processors: int) -> int:
    """More share each load of `a`, but the cubes must fill the device: with one band, two to a processor."""
    choices, cubes = ((2,), 2 * processors) if bands == 1 else ((4, 2), processors)
    return next((tiles for tiles in choices if n >= 0.9 * cubes * tiles * TILE), 1)
