"""Products on Hopper: the copy engine feeds wgmma. This file chooses the tiles and prepares the arrays."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.parts import packing, splitting, writers
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.products.hopper_kernel import GROUP, Operand, Tiling, product
from cubejit.ops.products.problem import Candidate, Problem

_KERNELS = {cluster: cj.kernel(product, checked=False, cluster=cluster) for cluster in (1, 2)}
_SMALL_FLOATS = (cj.e4m3, cj.e5m2)
_MOST_ACCUMULATORS = 192  # registers in a unit; with more, the compiler spills them
_CACHED_BYTES = 24 << 20  # an array that is larger and used once would only push others out of the cache

# Candidates are timed if the estimate puts them this close to the first.
_TIMED, _CLOSE = 3, 1.1


def can_run(problem: Problem) -> bool:
    exact = problem.a.dtype in (cj.f16, cj.bf16, cj.i8, *_SMALL_FLOATS)
    fits = problem.out.ndim <= 4 and max(problem.m, problem.n, problem.k, problem.batches) < 2**31 - 1024
    return problem.target.has("wgmma") and (exact or (problem.a.dtype is cj.f32 and problem.tf32)) and fits


def suits(problem: Problem) -> bool:
    return _Work(problem).spare_bytes >= 0


def candidates(problem: Problem) -> list[Candidate]:
    work = _Work(problem)
    cycles = {candidate: candidate.cycles(work) for candidate in _every(work)}
    ranked = sorted(cycles, key=cycles.__getitem__)
    best: dict[tuple[int, int, bool], Candidate] = {}
    for candidate in ranked:
        if cycles[candidate] <= _CLOSE * cycles[ranked[0]]:
            best.setdefault((candidate.tiling.m, candidate.tiling.n, candidate.tiling.alternate), candidate)
    return list(best.values())[:_TIMED]


class _Work:
    """What follows from a problem, whatever the tiles."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        (self.a, self.a_k_major), (self.b, self.b_k_major) = map(_oriented, (problem.a, problem.b.mT))
        self.steps = _div_ceil(problem.k * problem.a.dtype.size, ROW_BYTES)
        self.nbytes = self.a.nbytes + self.b.nbytes + problem.out.nbytes
        self.route = writers.route_for(problem.out)
        # Scratch memory is kept to the size of the operands and the result.
        self.spare_bytes = self.nbytes - packing.scratch_bytes(self.a) - packing.scratch_bytes(self.b)

    @functools.cached_property
    def most_splits(self) -> int:
        *outer, length = self.problem.out.shape
        return max(1, self.spare_bytes // (math.prod(outer) * packing.padded_length(length, cj.f32) * 4))


@dataclass(frozen=True)
class Hopper:
    tiling: Tiling
    splits: int = 1  # at most

    def run(self, problem: Problem) -> None:
        work, tiling = _Work(problem), self.tiling
        b, b_k_major = work.b, work.b_k_major
        if not b_k_major and tiling.n * b.dtype.size % ROW_BYTES:
            b, b_k_major = b.mT, True
        rows, columns = self._grid(problem)
        operands = [
            Operand(
                packing.packed(x),
                k_major,
                uses == 1 and x.size == whole.size and x.nbytes > max(_CACHED_BYTES, 0.4 * work.nbytes),
            )
            for x, k_major, uses, whole in (
                (work.a, work.a_k_major, columns, problem.a),
                (b, b_k_major, rows, problem.b),
            )
        ]
        steps_each, splits = self._parts(work)
        cubes = tiling.cluster * min(self._turns(work), problem.target.processors // tiling.cluster)
        launch = _KERNELS[tiling.cluster][cubes, GROUP * (tiling.groups + 1)]
        if splits == 1:
            launch(*operands, problem.out, problem.epilogue, None, tiling, work.route)
        else:
            parts = splitting.new_parts(problem.out, splits, problem.sum_type)
            launch(*operands, parts, Epilogue(), cj.i32(steps_each), tiling, "tma")
            splitting.add_up(parts, problem.out, problem.epilogue)

    def _parts(self, work: _Work) -> tuple[int, int]:
        """The stages in a part of k, and the number of parts."""
        each = _div_ceil(work.steps, min(self.splits, work.most_splits))
        return each, _div_ceil(work.steps, each)

    def _grid(self, problem: Problem) -> tuple[int, int]:
        """The rows and columns of tiles, with those of a cluster counted as one."""
        tiling = self.tiling
        height, width = tiling.m * (1 + (tiling.shared == "b")), tiling.n * (1 + (tiling.shared == "a"))
        return _div_ceil(problem.m, height), _div_ceil(problem.n, width)

    def _turns(self, work: _Work) -> int:
        return work.problem.batches * math.prod(self._grid(work.problem)) * self._parts(work)[1]

    def cycles(self, work: _Work) -> float:
        """An estimate from an H100's timings, which only has to put the fastest among the first few."""
        tiling, problem = self.tiling, work.problem
        (steps, splits), cubes = self._parts(work), self._turns(work) * tiling.cluster
        waves = _div_ceil(cubes, problem.target.processors)
        # A stage takes as long as its products do, or as filling shared memory does.
        step = max(tiling.m * tiling.n / 32, (tiling.m + tiling.n) * ROW_BYTES / 56)
        step *= 1 + 0.02 * (tiling.cluster == 1) + 0.05 * (tiling.groups == 1) + 0.01 * (tiling.rows > 64)
        store = tiling.m * tiling.n * (0.1 if splits > 1 else _cycles_to_store(work, tiling))
        if tiling.alternate:
            computing = waves * max(steps * step, (steps * step + 3 * store) / 2) + 2 * store
        else:
            computing = waves * (steps * step + store + 200)
        busy = cubes / (waves * problem.target.processors)
        moving = work.nbytes / 1700 / min(1, 0.3 + busy)
        adding_up = 3500 + problem.out.size * splits / 300 if splits > 1 else 0
        return math.pow(computing**4 + moving**4, 1 / 4) + adding_up + 700 * tiling.cluster + 3000


def _cycles_to_store(work: _Work, tiling: Tiling) -> float:
    """For one element, with two warpgroups at work. Each piece of a row has its own fixed cost."""
    size, function = work.problem.out.dtype.size, work.problem.epilogue.function
    per_piece = {"tma": 2.5, "vectors": 6, "scalars": 12}[work.route] + 3 * (function is not None)
    return per_piece / math.gcd(tiling.n, ROW_BYTES // size) + 0.2 * (function is not None)


def _every(work: _Work) -> Iterator[Hopper]:
    target, in_parts = work.problem.target, work.problem.a.dtype in _SMALL_FLOATS
    most = _MOST_ACCUMULATORS - 64 * (work.problem.epilogue.function is not None)
    widths = range(16, 257, 16) if work.b_k_major else range(64, 257, 64)
    for m, n, alternate, shared in itertools.product((64, 128, 256), widths, (False, True), (None, "b", "a")):
        tiling = Tiling(m, n, alternate, shared)  # type: ignore[arg-type]
        accumulators = (tiling.rows + 64 * in_parts) * n // GROUP
        if accumulators <= most and not (alternate and in_parts) and tiling.stages(target) >= 3:
            yield (whole := Hopper(tiling))
            idle = target.processors // (whole._turns(work) * tiling.cluster)
            if idle > 1 and not alternate:
                yield Hopper(tiling, idle)


def _oriented(x: cj.Array) -> tuple[cj.Array, bool]:
    """Given (*batch, m or n, k): the array with its contiguous axis last, and whether that is k.

    Only 16-bit operands may run across k, so others are turned when they are copied.
    """
    x = packing.unbroadcast(x)
    across = x.dtype.size == 2 and abs(x.strides[-2]) < abs(x.strides[-1]) and not packing.is_mappable(x)
    return (x.mT, False) if across else (x, True)


def _div_ceil(a: int, b: int) -> int:
    return -(-a // b)
