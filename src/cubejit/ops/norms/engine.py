"""Brings arrays to the form of a `Problem`, and takes rows that are too long for a plan in parts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cubejit as cj
from cubejit.ops.axes import by_stride, merged
from cubejit.ops.norms import cpu, fitting
from cubejit.ops.norms.functions import Group
from cubejit.ops.norms.problem import Problem
from cubejit.ops.parts.teams import State

Arrays = Sequence[cj.Array | None]


def run(
    function: Any,
    inputs: Arrays,
    *,
    weights: Arrays = (),
    out: cj.Array | None = None,
    kept: Arrays = (),
    dtype: cj.DType,
) -> None:
    """Along the last axis. All arrays have one shape, except that those in `kept` have 1 for that axis."""
    given = [x for x in (out, *inputs, *weights, *kept) if x is not None]
    order = [*by_stride(given[0], range(given[0].ndim - 1)), given[0].ndim - 1]
    views = merged([x.transpose(order) for x in given], stop=-1)
    plain = {
        id(x): view if view.ndim > 1 else _as_one_row(view) for x, view in zip(given, views, strict=True)
    }
    inputs, weights, kept = (tuple(plain.get(id(x)) for x in arrays) for arrays in (inputs, weights, kept))
    solve(Problem(function, inputs, weights, plain.get(id(out)), kept, (), dtype))


def _as_one_row(x: cj.Array) -> cj.Array:
    return x.as_strided((1, *x.shape), (0, *x.steps))


def solve(problem: Problem) -> None:
    plan = (cpu if problem.target.name == "cpu" else fitting).plan(problem)
    parts = cj.div_ceil(problem.length, plan.span)
    if parts == 1:
        plan.run(problem)
        return
    function = problem.function
    states = _scratch(problem, function.sizes[0], parts)
    plan.run(replace(problem, function=_Unfinished(function), weights=(), out=None, kept=states))
    factors = problem.kept
    if problem.out is not None:
        factors += _scratch(problem, function.sizes[1] - len(factors), 1)
    solve(Problem(_OfStates(function), states, (), None, factors, (), problem.dtype))
    if problem.out is not None:
        plan.run(replace(problem, kept=(), known=factors))


def _scratch(problem: Problem, count: int, parts: int) -> tuple[cj.Array, ...]:
    *outer, inner, _ = problem.x.shape
    shape = (*outer, parts, inner) if problem.is_across else (*outer, inner, parts)
    arrays = (problem.x.device.empty(shape, problem.dtype) for _ in range(count))
    return tuple(x.mT if problem.is_across else x for x in arrays)


@cj.struct(frozen=True)
class _Variant:
    function: Any

    @property
    def sizes(self) -> Any:
        return self.function.sizes

    def lift(self, *inputs: Any) -> Any:
        return self.function.lift(*inputs)

    def pool(self, group: Group) -> Any:
        return self.function.pool(group)

    def finish(self, *state: Any) -> Any:
        return self.function.finish(*state)


@cj.struct(frozen=True)
class _Unfinished(_Variant):
    """Keeps states instead of factors."""

    def finish(self, *state: Any) -> State:
        return state


@cj.struct(frozen=True)
class _OfStates(_Variant):
    """Its inputs are states."""

    def lift(self, *state: Any) -> State:
        return state
