"""Many small products, and long ones with a small k: each unit computes a small block by itself."""

from cubejit.ops.products.direct import Direct, can_run, fit
from cubejit.ops.products.problem import Candidate, Problem

__all__ = ["can_run", "candidates", "suits"]

_LONGEST_K = 64


def suits(problem: Problem) -> bool:
    """While so few products use each element that memory is the limit."""
    m, n, k = problem.m, problem.n, problem.k
    products_per_element = m * n * k / (m * k + k * n + m * n)
    return k <= _LONGEST_K and products_per_element <= 9


def candidates(problem: Problem) -> list[Candidate]:
    dtype = problem.a.dtype
    narrow, wide = (fit(problem.n, most, dtype) for most in (4, 8))
    depth = fit(problem.k, 8 if dtype.size == 8 else 16, dtype)
    # More rows share more loads. One row has the most neighbouring accesses.
    large, small = Direct(min(4, problem.m), narrow, depth, registers=128), Direct(1, narrow, depth)
    between = Direct(min(2, problem.m), wide, depth, registers=128)
    return list(dict.fromkeys((large, between, small) if problem.n * problem.k > 32 else (small, between)))
