"""Many small products, and long ones with a small k: each unit computes a small block by itself."""

from cubejit.ops.products import hopper, portable
from cubejit.ops.products.direct import Direct, can_run, fit
from cubejit.ops.products.problem import Candidate, Problem

__all__ = ["can_run", "candidates", "suits"]

_LONGEST_K = 64


def suits(problem: Problem) -> bool:
    """While so few products use each element that memory is the limit."""
    m, n, k = problem.m, problem.n, problem.k
    products_per_element = m * n * k / (m * k + k * n + m * n)
    fills_tiles = min(m, n) >= 8 and max(m, n) >= 128 and k >= 32 and hopper.can_run(problem)
    if fills_tiles and hopper.suits(problem):
        return False
    return k <= _LONGEST_K and products_per_element <= 9


def candidates(problem: Problem) -> list[Candidate]:
    m, n, k, dtype = problem.m, problem.n, problem.k, problem.a.dtype
    narrow, wide = (fit(n, most, dtype) for most in (4, 8))
    # More rows share more loads, and fewer make neighbours' accesses meet.
    if n * k <= 32:
        blocks = [(1, narrow), (2, wide)]
    elif m <= 8 < n:
        blocks = [(m, narrow), (4, narrow)]
    else:
        blocks = [(4, narrow), (4, wide), (2, wide)]
    depth = fit(k, 8 if dtype.size == 8 else 16, dtype)
    found = dict.fromkeys(Direct(min(rows, m), columns, depth, registers=128) for rows, columns in blocks)
    uses_a_tile = min(m, n, k) > 16 or (min(m, n, k) > 8 and max(m, n) >= 64)  # or most of it
    if uses_a_tile and portable.can_run(problem):
        return [portable.candidates(problem)[0], *list(found)[:2]]
    return list(found)
