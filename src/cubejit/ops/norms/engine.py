"""Brings arrays to the form of a `Problem`, and takes rows that are too long for a plan in parts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cubejit as cj
from cubejit.ops.axes import by_stride, merged
from cubejit.ops.norms import cpu, fitting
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
    _solve(Problem(function, inputs, weights, plain.get(id(out)), kept, dtype))


def _as_one_row(x: cj.Array) -> cj.Array:
    return x.as_strided((1, *x.shape), (0, *x.steps))


def _solve(problem: Problem) -> None:
    plan = (cpu if problem.target.name == "cpu" else fitting).plan(problem)
    parts = cj.div_ceil(problem.length, plan.span)
    if parts == 1:
        plan.run(problem)
        return
    function, factors = problem.function, problem.kept
    states = _scratch(problem, function.state_size, parts)
    plan.run(replace(problem, function=_Unfinished(function), weights=(), out=None, kept=states))
    if problem.out is not None:
        factors += _scratch(problem, function.factor_count - len(factors), 1)
    _solve(Problem(_OfStates(function), states, (), None, factors, problem.dtype))
    if problem.out is not None:
        _apply(problem, factors)


def _apply(problem: Problem, factors: Arrays) -> None:
    """The second read. With the factors known, it is elementwise."""
    arrays = (*problem.inputs, *problem.weights)
    apply, dtype, count = problem.function.apply, problem.dtype, len(factors)
    present = tuple(x is not None for x in arrays)

    def of_element(*values: Any) -> Any:
        given = (cj.cast(value, dtype) for value in values[count:])
        return apply(values[:count], *[next(given) if is_present else None for is_present in present])

    cj.ops.map(of_element, *factors, *(x for x in arrays if x is not None), out=problem.out)


def _scratch(problem: Problem, count: int, parts: int) -> tuple[cj.Array, ...]:
    *outer, inner, _ = problem.x.shape
    shape = (*outer, parts, inner) if problem.is_across else (*outer, inner, parts)
    arrays = (problem.x.device.empty(shape, problem.dtype) for _ in range(count))
    return tuple(x.mT if problem.is_across else x for x in arrays)


@cj.struct(frozen=True)
class _Variant:
    function: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "function"), name)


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
