"""Products on Hopper: the copy engine feeds wgmma. This file chooses the tiles and prepares the arrays."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.parts import packing, splitting
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.products.hopper_kernel import GROUP, Operand, Tiling, product
from cubejit.ops.products.problem import Candidate, Problem

_KERNELS = {cluster: cj.kernel(product, checked=False, cluster=cluster) for cluster in (1, 2)}
_TIMED = 3
_SMALL_FLOATS = (cj.e4m3, cj.e5m2)


def can_run(problem: Problem) -> bool:
    a, b = problem.a.dtype, problem.b.dtype
    exact = a in (cj.f16, cj.bf16, cj.i8, cj.u8, *_SMALL_FLOATS)
    fits = problem.out.ndim <= 4 and max(problem.m, problem.n, problem.k, problem.batches) < 2**31 - 1024
    return problem.target.has("wgmma") and (exact or (a is b is cj.f32 and problem.tf32)) and fits


def suits(problem: Problem) -> bool:
    """Unless padded copies of the operands would be larger than the operands and the result."""
    arrays = [_oriented(x)[0] for x in (problem.a, problem.b.mT)]
    return _packed_bytes(arrays) <= sum(x.nbytes for x in arrays) + problem.out.nbytes


def candidates(problem: Problem) -> list[Candidate]:
    ranked = sorted(_every(problem), key=lambda candidate: candidate.cycles(problem))
    best: dict[tuple[int, int, bool], Hopper] = {}
    for candidate in ranked:
        if candidate.cycles(problem) <= 1.2 * ranked[0].cycles(problem):
            best.setdefault((candidate.tiling.m, candidate.tiling.n, candidate.tiling.alternate), candidate)
    return list(best.values())[:_TIMED]  # type: ignore[return-value]


@dataclass(frozen=True)
class Hopper:
    tiling: Tiling
    splits: int = 1  # at most

    def run(self, problem: Problem) -> None:
        tiling, out, epilogue = self.tiling, problem.out, problem.epilogue
        a, b = (
            Operand(packing.packed(x), k_major) for x, k_major in map(_oriented, (problem.a, problem.b.mT))
        )
        if tiling.n % (ROW_BYTES // b.array.dtype.size) and not b.k_major:
            b = Operand(packing.packed(b.array.mT), True)
        steps_each, splits = self._parts(problem)
        if splits > 1:
            out, epilogue = splitting.new_parts(out, splits, problem.sum_type), Epilogue()
        clusters = min(self._turns(problem), problem.target.processors // tiling.cluster)
        launch = _KERNELS[tiling.cluster][clusters * tiling.cluster, GROUP * (tiling.groups + 1)]
        launch(
            a, b, out, epilogue, cj.i32(steps_each) if splits > 1 else None, tiling, packing.is_mappable(out)
        )
        if splits > 1:
            splitting.add_up(out, problem.out, problem.epilogue)

    def _parts(self, problem: Problem) -> tuple[int, int]:
        """The stages in a part of k, and the number of parts."""
        steps = _div_ceil(problem.k * problem.a.dtype.size, ROW_BYTES)
        each = _div_ceil(steps, max(1, min(self.splits, _most_splits(problem))))
        return each, _div_ceil(steps, each)

    def _turns(self, problem: Problem) -> int:
        """The number of tiles, with a cluster's counted as one."""
        tiling = self.tiling
        rows = _div_ceil(problem.m, tiling.m * (1 + (tiling.shared == "b")))
        columns = _div_ceil(problem.n, tiling.n * (1 + (tiling.shared == "a")))
        return problem.batches * rows * columns * self._parts(problem)[1]

    def cycles(self, problem: Problem) -> float:
        """An estimate, which only has to put the fastest among the first few."""
        tiling, processors = self.tiling, problem.target.processors
        steps, splits = self._parts(problem)
        cubes = self._turns(problem) * tiling.cluster
        waves = _div_ceil(cubes, processors)
        loaded = ROW_BYTES * (
            tiling.m / (1 + (tiling.shared == "a")) + tiling.n / (1 + (tiling.shared == "b"))
        )
        multiplying = tiling.m / 32 * max(tiling.n, 40 + 0.6 * tiling.n) * (1.15 if tiling.groups == 1 else 1)
        loading = loaded / min(60, 3600 / min(cubes, processors))
        step = (multiplying**6 + loading**6) ** (1 / 6)
        store = tiling.m * tiling.n * _cycles_to_store(problem, splits)
        if tiling.alternate:
            total = waves * max(steps * step, store) + 2 * store
        else:
            total = waves * (steps * step + store + 300)
        adding_up = 3000 + problem.out.size * splits * 4 / 2000 if splits > 1 else 0
        return total + adding_up + 500 * (tiling.cluster > 1)


def _cycles_to_store(problem: Problem, splits: int) -> float:
    """For one element, with two warpgroups at work."""
    if splits > 1:
        return 0.1
    extra = 0.25 * (problem.epilogue.function is not None) + 0.08 * (not packing.is_mappable(problem.out))
    return 0.025 * problem.out.dtype.size + extra


def _every(problem: Problem) -> Iterator[Hopper]:
    in_parts, (_, k_major) = problem.a.dtype in _SMALL_FLOATS, _oriented(problem.b.mT)
    widths = range(16, 257, 16) if k_major else range(64, 257, 64)
    for m, n, alternate, shared in itertools.product((64, 128, 256), widths, (False, True), (None, "a", "b")):
        tiling = Tiling(m, n, alternate, shared)  # type: ignore[arg-type]
        registers = (tiling.rows + 64 * in_parts) * n // GROUP
        if registers <= 208 and not (alternate and in_parts) and tiling.stages(problem.target) >= 3:
            whole = Hopper(tiling)
            yield whole
            idle = problem.target.processors // (whole._turns(problem) * tiling.cluster)
            yield from [Hopper(tiling, idle)] * (idle > 1 and not alternate)


def _most_splits(problem: Problem) -> int:
    """Scratch memory is kept to the size of the operands and the result."""
    arrays = [_oriented(x)[0] for x in (problem.a, problem.b.mT)]
    room = sum(x.nbytes for x in arrays) + problem.out.nbytes - _packed_bytes(arrays)
    return room // (problem.batches * problem.m * packing.padded_length(problem.n, cj.f32) * 4)


def _packed_bytes(arrays: list[cj.Array]) -> int:
    copied = [x for x in arrays if not packing.is_mappable(x)]
    return sum(
        math.prod(x.shape[:-1]) * packing.padded_length(x.shape[-1], x.dtype) * x.dtype.size for x in copied
    )


def _oriented(x: cj.Array) -> tuple[cj.Array, bool]:
    """Given (*batch, m or n, k): the array with the axis last that wgmma will find contiguous, and if it is k."""
    x = packing.unbroadcast(x)
    across = x.dtype.size == 2 and abs(x.strides[-2]) < abs(x.strides[-1]) and not packing.is_mappable(x)
    return (x.mT, False) if across else (x, True)


def _div_ceil(a: int, b: int) -> int:
    return -(-a // b)
