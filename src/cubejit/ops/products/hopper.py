"""Products on Hopper: the copy engine feeds wgmma."""

from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.parts import packing, splitting
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.plans import Plan, Work
from cubejit.ops.parts.warpgroups import MatrixOperand
from cubejit.ops.parts.writers import route_for
from cubejit.ops.products.problem import Candidate, Problem

_CACHED_BYTES = 24 << 20  # an array that is larger and read once would only push others out of the cache


def can_run(problem: Problem) -> bool:
    exact = problem.a.dtype in (cj.f16, cj.bf16, cj.i8, cj.e4m3, cj.e5m2)
    fits = problem.out.ndim <= 4 and max(problem.m, problem.n, problem.k, problem.batches) < 2**31 - 1024
    return problem.target.has("wgmma") and (exact or (problem.a.dtype is cj.f32 and problem.tf32)) and fits


def suits(problem: Problem) -> bool:
    """Unless padded copies of the operands would not pay, or be larger than the operands and the result."""
    in_place = all(packing.is_mappable(packing.oriented(x)[0]) for x in (problem.a, problem.b.mT))
    return in_place or (_work(problem).most_splits >= 0 and not problem.is_too_small_to_copy)


def candidates(problem: Problem) -> list[Candidate]:
    return [*Hopper.likeliest(_work(problem))]


@dataclass(frozen=True)
class Hopper(Plan):
    def run(self, problem: Problem) -> None:
        work = _work(problem)
        rows, columns = self.grid(work)
        with packing.Copies() as copies:
            a = _operand(problem.a, self.tiling.m, columns == 1, work, copies)
            b = _operand(problem.b.mT, self.tiling.n, rows == 1, work, copies)
        if self.parts(work) == 1:
            self.launch(work, a, b, problem.out, problem.epilogue)
        else:
            parts = splitting.new_parts(problem.out, self.parts(work), problem.sum_type)
            self.launch_parts(work, a, b, parts)
            splitting.add_up(parts, problem.out, problem.epilogue)


def _operand(
    whole: cj.Array, width: int, read_once: bool, work: Work, copies: packing.Copies
) -> MatrixOperand:
    x, k_major = packing.oriented(whole, width)
    is_large = x.nbytes > max(_CACHED_BYTES, 0.4 * work.nbytes)
    x = copies.packed(x)
    # A cache line that two boxes share must stay until the second has read it.
    shares_lines = x.strides[-2] > ROW_BYTES and x.strides[-2] % ROW_BYTES > 0
    return MatrixOperand(x, k_major, read_once and is_large and x.size == whole.size and not shares_lines)


def _work(problem: Problem) -> Work:
    (a, _), (b, b_is_k_major) = packing.oriented(problem.a), packing.oriented(problem.b.mT)
    nbytes = a.nbytes + b.nbytes + problem.out.nbytes
    room = nbytes - packing.scratch_bytes(a) - packing.scratch_bytes(b)
    return Work(
        problem.target,
        a.dtype,
        problem.batches,
        problem.m,
        problem.n,
        steps=cj.div_ceil(problem.k * a.dtype.size, ROW_BYTES),
        most_splits=room // splitting.part_bytes(problem.out.shape, problem.sum_type),
        nbytes=nbytes,
        route=route_for(problem.out),
        out_size=problem.out.dtype.size,
        has_function=problem.epilogue.function is not None,
        n_unit=16 if b_is_k_major else 64,
    )
