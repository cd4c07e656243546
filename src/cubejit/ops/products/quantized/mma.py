"""The path for a few rows of f16 or bf16 on NVIDIA's matrix units: how cubes and planes share the product."""

import cubejit as cj
from cubejit.ops.parts import packing
from cubejit.ops.products.cpu import evenly
from cubejit.ops.products.quantized.lanes import MEMBERS, TILE, run_along_k
from cubejit.ops.products.quantized.mma_kernel import BAND, VECTOR, Layout, multiply
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import Parts, vector_width, with_registers
from cubejit.ops.quantization.tensor import rows_of

_MOST_ROWS = {True: 128, False: 64}  # by whether the weight is packed along k
_RUN_ALONG_N = 16
_LEAST_STEPS = 2  # for a plane, if k is split among cubes


def suits(a: cj.Array, rows: int, along_k: bool) -> bool:
    has_units = a.device.target.has("ldmatrix") and a.device.target.has("mma.bf16")
    return has_units and a.dtype.size == 2 and rows <= _MOST_ROWS[along_k]


def run(problem: QuantizedProblem) -> None:
    (m, k), n, along_k, target = problem.a.shape, problem.n, problem.along_k, problem.target
    bands = cj.div_ceil(evenly(m, BAND * (4 if along_k else 2)), BAND)
    length = run_along_k(problem.format) if along_k else _RUN_ALONG_N
    tiles = _tiles(n, bands, target.processors) if along_k else length // 2
    down, across = cj.div_ceil(m, bands * BAND), cj.div_ceil(n, tiles * TILE)
    if bands == 1:
        registers, planes = 128, 8 if along_k else 16
    else:  # a processor has room for 8 such planes
        registers, planes = 255, 8 if down * across <= target.processors else 4

    depth = MEMBERS * (length if along_k else VECTOR)
    steps = cj.div_ceil(k, depth)
    parts = Parts(problem, steps, min(target.processors // (down * across), steps // (planes * _LEAST_STEPS)))
    a = problem.a if vector_width(problem.a) == VECTOR else packing.copied(problem.a)
    checked = k % depth > 0 or n % (tiles * TILE) > 0
    with_registers(multiply, registers)[(down, across, parts.count), planes * target.plane_dim](
        cj.vectorized(a.view(cj.u32), 4),
        rows_of(problem.weight, length),
        parts.stacked,
        parts.epilogue,
        steps,
        parts.steps_each if parts.count > 1 else None,
        Layout(a.dtype, along_k, tiles, bands, bands <= 2, checked, down == 1),
    )
    parts.finish()


def _tiles(n: int, bands: int, processors: int) -> int:
    """More share each load of `a`, but the cubes must fill the device: with one band, two to a processor."""
    choices, cubes = ((2,), 2 * processors) if bands == 1 else ((4, 2), processors)
    return next((tiles for tiles in choices if n >= 0.9 * cubes * tiles * TILE), 1)
