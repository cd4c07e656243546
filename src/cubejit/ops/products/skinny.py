"""Products with a few rows or columns: the wide operand streams by once, and teams of units share k."""

import math
from dataclasses import replace

import cubejit as cj
from cubejit.ops.parts.sizes import power_below
from cubejit.ops.products.direct import UNITS, Direct, can_run, fit
from cubejit.ops.products.problem import Problem
from cubejit.ops.products.registers import is_turned, vector_width

__all__ = ["can_run", "candidates", "suits"]

_MOST_SUMS = 32  # for a unit
_LEAST_STEPS = 4  # for a unit, to be worth adding its sums to another's
_BUSY_UNITS = 1024  # for a processor


def suits(problem: Problem) -> bool:
    """Also small results of a long k, unless they can fill a matrix unit's tiles."""
    short, long = sorted((problem.m, problem.n))
    if problem.a.dtype.size <= 2 and problem.target.has("mma.f16"):
        return short <= 4 or long <= 16
    return short <= 8 or long <= 16


def candidates(problem: Problem) -> list[Direct]:
    wide = problem.a if problem.m >= problem.n else problem.b.mT
    along_k = not is_turned(wide)
    return plans(problem, along_k, vector_width(wide if along_k else wide.mT))


def plans(problem: Problem, along_k: bool, width: int) -> list[Direct]:
    """Given which way the wide operand runs in memory, and the width of its vectors."""
    is_tall, (short, long) = problem.m >= problem.n, sorted((problem.m, problem.n))
    few = fit(short, 8, problem.a.dtype)
    many = min(4 if along_k else max(width, 4), long, power_below(_MOST_SUMS // few))
    registers = 64 if many * few * problem.sum_type.size <= 64 else 128
    rows, columns = (many, few) if is_tall else (few, many)
    block = Direct(rows, columns, width if along_k else 4, adjacent=along_k, registers=registers)

    blocks, steps = math.prod(block.blocks(problem)), cj.div_ceil(problem.k, block.depth)
    wanted = _BUSY_UNITS * problem.target.processors / blocks
    # A team that lies along k must be wide enough to read whole lines, and one across it leave room for that.
    least, most = (16, UNITS) if along_k else (1, max(16, UNITS // blocks))
    found = []
    for busy, widest in (1, most), (0.5, min(4 * most, UNITS)), (2, most):
        sharing = max(min(least, steps), min(round(busy * wanted), steps // _LEAST_STEPS))
        team = power_below(min(sharing, widest))
        found.append(replace(block, team=team, splits=sharing // team))
    if along_k and few <= 2 and steps >= UNITS and wanted < UNITS / 4:
        # Memory is quickest when the whole device reads one stretch of it, in many short-lived cubes.
        found[1] = replace(block, team=UNITS)
    return list(dict.fromkeys(found))
