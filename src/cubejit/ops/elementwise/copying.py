"""Copies move bits, in the widest words that the layouts allow."""

import math

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.elementwise.problem import Problem, same

WORDS = {1: cj.u8, 2: cj.u16, 4: cj.u32, 8: cj.u64}


def copy(x: cj.Array, out: cj.Array) -> Problem:
    """`out[...] = x`, which converts if the types differ."""
    problem = Problem.of(same, [x], [out])
    if x.dtype is not out.dtype:
        return problem
    arrays, size = problem.arrays, x.dtype.size
    if all(each.steps[-1] == 1 for each in arrays):
        spacings = [number for each in arrays for number in (each.alignment, *each.strides[:-1])]
        size = math.gcd(max(WORDS), problem.shape[-1] * size, *spacings)
    x, out = (each.view(WORDS[size]) for each in arrays)
    return Problem.of(same, [x], [out])


def padding(x: cj.Array, out: cj.Array) -> Problem:
    """A copy to a contiguous array, whose rows may be longer and then end in zeros."""
    if x.shape == out.shape:
        return copy(x, out)
    x, out = merged([each.view(WORDS[x.dtype.size]) for each in (x, out)], stop=-1)
    return Problem(same, (x,), (out,))
