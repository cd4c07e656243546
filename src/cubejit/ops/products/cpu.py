"""The path for CPUs: which of their kernels suit a product, and how it is shared among the cores."""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.parts.sizes import power_above
from cubejit.ops.products import cpu_kernels as kernels
from cubejit.ops.products.cpu_kernels import TILE_ROWS
from cubejit.ops.products.problem import Candidate, Problem
from cubejit.ops.products.registers import Parts, is_turned

_UNROLLED_DEPTH = 8
_LONG_ROW = 256
_LEAST_PART = 1 << 18  # products, for a cube that has a part of k
_NEAR_BYTES = 256 << 10  # an operand of this size is in a near cache as it is


def _oriented(problem: Problem, turned: bool) -> tuple[int, int]:
    return (problem.n, problem.m) if turned else (problem.m, problem.n)


def _lanes(problem: Problem) -> int:
    return problem.target.vector_bytes // problem.sum_type.size


def tile_width(target: cj.Target, dtype: cj.DType, columns: int) -> int:
    """In units: whole registers, and no more of them than the columns need."""
    widest = target.vector_registers // 8 * target.vector_bytes // dtype.size
    width = min(widest, power_above(columns))
    return width // 2 if width == widest and -columns % width >= width // 2 and columns < 3 * width else width


def evenly(length: int, most: int) -> int:
    """The size of the fewest equal pieces that cover a length."""
    return cj.div_ceil(length, cj.div_ceil(length, most))


def _launch(
    kernel: cj.Kernel,
    problem: Problem,
    turned: bool,
    units: int,
    tile: tuple[int, int],
    block: tuple[int, int],
) -> None:
    """A cube has a `block` of the result, and each unit a `tile` in its registers."""
    down, across = map(cj.div_ceil, _oriented(problem, turned), block)
    wanted = problem.target.processors // (down * across * problem.batches)
    parts = Parts(problem, problem.k, min(wanted, math.prod(block) * problem.k // _LEAST_PART))
    a, b, out = (problem.b.mT, problem.a.mT, parts.out.mT) if turned else (problem.a, problem.b, parts.out)
    counts = across, down, problem.batches * parts.count
    used = [n for n, count in enumerate(counts) if count > 1]
    axes = tuple(used.index(n) if n in used else None for n in range(3))
    depth = problem.k if problem.k <= _UNROLLED_DEPTH and kernel is kernels.direct else None
    kernel[tuple(counts[n] for n in used) or 1, units](
        kernels.Job(a, b, out, parts.epilogue, parts.steps_each, block),
        kernels.Layout(axes, *tile, depth, turned, problem.sum_type),
    )
    parts.finish()


@dataclass(frozen=True)
class Direct:
    turned: bool = False

    def run(self, problem: Problem) -> None:
        m, n = _oriented(problem, self.turned)
        target, lanes = problem.target, _lanes(problem)
        units, spare = min(lanes, power_above(n)), target.vector_registers - 2
        # Where each lane walks down a column of its own, more of them would only crowd the cache.
        most = 1 if is_turned(problem.a.mT if self.turned else problem.b) else spare // 2
        across = cj.div_ceil(n, units)

        def cycles(tile: tuple[int, int]) -> float:
            """Of the busiest core, for a step along k: the products, the loads, or one sum's latency."""
            cubes = cj.div_ceil(m, tile[0]) * cj.div_ceil(across, tile[1]) * problem.batches
            return cj.div_ceil(cubes, target.processors) * (
                max(math.prod(tile), 8) + tile[0] / 2 + 2 * tile[1]
            )

        widths = {evenly(across, columns) for columns in range(1, most + 1)}
        tiles = ((evenly(m, min(2 * TILE_ROWS, spare // columns - 1)), columns) for columns in sorted(widths))
        rows, columns = min(tiles, key=cycles)
        _launch(kernels.direct, problem, self.turned, units, (rows, columns), (rows, columns * units))


@dataclass(frozen=True)
class Sweeps:
    turned: bool = False

    def run(self, problem: Problem) -> None:
        m, n = _oriented(problem, self.turned)
        rows = evenly(m, 2 * TILE_ROWS)
        units = tile_width(problem.target, problem.sum_type, n) if rows <= 2 else _lanes(problem)
        columns = units * evenly(cj.div_ceil(n, units), kernels.SWEEP_COLUMNS // units)
        _launch(kernels.sweeps, problem, self.turned, units, (rows, 1), (rows, columns))


@dataclass(frozen=True)
class Dots:
    def run(self, problem: Problem) -> None:
        target = problem.target
        room = max(
            1, target.vector_registers * target.vector_bytes // (2 * target.plane_dim * problem.sum_type.size)
        )
        few = evenly(min(problem.m, problem.n), math.isqrt(2 * room))
        many = evenly(max(problem.m, problem.n), min(4, max(1, room // few)))
        tile = (few, many) if problem.m < problem.n else (many, few)
        _launch(kernels.dots, problem, False, target.plane_dim, tile, tile)


@dataclass(frozen=True)
class Blocked:
    turned: bool = False

    def run(self, problem: Problem) -> None:
        m, n = _oriented(problem, self.turned)
        units, cores = tile_width(problem.target, problem.sum_type, n), problem.target.processors
        tiles, panels = cj.div_ceil(m, TILE_ROWS), cj.div_ceil(n, units)

        def cycles(block: tuple[int, int]) -> float:
            """Of the busiest core, for a step along k. Copying a row or a panel costs as much as using it."""
            cubes = cj.div_ceil(tiles, block[0]) * cj.div_ceil(panels, block[1]) * problem.batches
            return cj.div_ceil(cubes, cores) * (block[0] + 2) * (block[1] + 0.3)

        heights = {evenly(tiles, most) for most in range(1, kernels.BLOCK_ROWS // TILE_ROWS + 1)}
        breadths = {evenly(panels, most) for most in range(1, kernels.BLOCK_PANELS + 1)}
        height, breadth = min(((h, b) for h in sorted(heights) for b in sorted(breadths)), key=cycles)
        _launch(
            kernels.blocked,
            problem,
            self.turned,
            units,
            (TILE_ROWS, 1),
            (height * TILE_ROWS, breadth * units),
        )


def can_run(problem: Problem) -> bool:
    return problem.target.vector_bytes > 0


def suits(problem: Problem) -> bool:
    return True


def candidates(problem: Problem) -> list[Candidate]:
    m, n, k = problem.m, problem.n, problem.k
    found: list[Candidate] = []
    along_k = (m == 1 or not is_turned(problem.a)) and (n == 1 or is_turned(problem.b))
    if k >= 64 and along_k and min(m, n) <= 2 * TILE_ROWS:
        found.append(Dots())
    if n < _lanes(problem) < m:  # the rows fill the lanes better
        found += _across(problem, turned=True)
    if n > 1 or not found:
        found += _across(problem, turned=False)[: 1 if found else None]
    return found


def _across(problem: Problem, turned: bool) -> list[Candidate]:
    """The ways in which the units lie across the columns of the product, or of its transpose."""
    (m, n), b = _oriented(problem, turned), problem.a.mT if turned else problem.b
    is_shallow = problem.k <= _UNROLLED_DEPTH
    is_near = is_shallow or problem.k * n * b.dtype.size <= _NEAR_BYTES
    found: list[Candidate] = []
    if m <= 2 * TILE_ROWS and not is_near and n >= _LONG_ROW and not is_turned(b):
        found.append(Sweeps(turned))
    elif m <= 2 * TILE_ROWS or is_near:
        found.append(Direct(turned))
    if m > TILE_ROWS and not is_shallow:
        found.append(Blocked(turned))
    return found
