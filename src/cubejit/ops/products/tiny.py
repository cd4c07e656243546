"""Many small products, and long ones with a small k: each unit computes a small block by itself."""

from cubejit.ops.products.direct import Direct, can_run, fit
from cubejit.ops.products.problem import Candidate, Problem

__all__ = ["can_run", "candidates", "suits"]

_LONGEST_K = 64


def suits(problem: Problem) -> bool:
    """While memory is the limit, or nearly. A matrix unit pays sooner than shared memory alone does."""
    m, n, k = problem.m, problem.n, problem.k
    products_per_element = m * n * k / (m * k + k * n + m * n)
    return k <= _LONGEST_K and products_per_element <= (11 if problem.a.dtype.size <= 2 else 16)


def candidates(problem: Problem) -> list[Candidate]:
    dtype = problem.a.dtype
    columns = fit(problem.n, 4 if dtype.size == 8 else 8, dtype)
    depth = fit(problem.k, max(8, 32 // dtype.size), dtype)
    heights = (1, 2, 4) if problem.m <= 4 else (4, 2, 1)
    return list(dict.fromkeys(Direct(min(rows, problem.m), columns, depth) for rows in heights))
