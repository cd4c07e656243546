"""A reduction in its plain form: flat arrays, and as few axes over them as the strides allow."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.arrays import spanned
from cubejit.ops.parts.teams import State
from cubejit.ops.reductions.operators import Operator


class Axis(NamedTuple):
    size: int
    step: int  # in the sources
    other: int  # in the sinks if the axis is kept, and else in the elements' numbers

    @property
    def distance(self) -> float:
        """Orders the axes. Those that repeat an element go outermost."""
        return abs(self.step) or math.inf


class Axes(NamedTuple):
    """From the outermost; there is at least one."""

    axes: tuple[Axis, ...]
    start: int = 0
    other_start: int = 0

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def inner(self) -> Axis:
        return self.axes[-1]

    def with_inner(self, *axes: Axis) -> "Axes":
        return self._replace(axes=(*self.axes[:-1], *axes))


@cj.struct(frozen=True)
class Stage:
    """What one launch does. Between launches, states are kept in an array for each of their parts."""

    operator: cj.Const[Operator]
    count: int  # of the elements of a result
    initial: Any = None
    is_first: cj.Const[bool] = True
    is_last: cj.Const[bool] = True
    is_ascending: cj.Const[bool] = True  # whether the numbers rise along the reduced axes

    def lift(self, loaded: Sequence[Any], number: Any) -> State:
        return (
            self.operator.lift(loaded[0], number)
            if self.is_first
            else self.operator.moved(tuple(loaded), number)
        )

    def extend(self, a: State, b: State) -> State:
        """Combines what a unit has met with what it meets next."""
        return self.operator.extend(a, b) if self.is_ascending else self.operator.combine(a, b)

    def stored(self, state: State) -> State:
        return (self.operator.finish(state, self.count, self.initial),) if self.is_last else state


@dataclass(frozen=True)
class Problem:
    sources: tuple[cj.Array, ...]
    sinks: tuple[cj.Array, ...]
    kept: Axes
    reduced: Axes
    stage: Stage

    @property
    def target(self) -> cj.Target:
        return self.sinks[0].device.target

    @property
    def columns(self) -> int:
        """How many results lie between two neighbouring elements of one."""
        return math.prod(axis.size for axis in self.kept.axes if axis.distance < self.reduced.inner.distance)

    @property
    def is_small(self) -> bool:
        """Whether 32 bits hold every position, and those a little past the end."""
        return max(self.kept.size, self.reduced.size, *map(len, self.sources + self.sinks)) < 1 << 30

    def in_parts(self, parts: int) -> tuple["Problem", int, "Problem"]:
        """One problem that stores states, how far apart those of its parts are, and one that finishes."""
        place = 0 if self.columns > 1 else len(self.kept.axes)
        first, second = self._staged(place, Axis(parts, 0, 0))
        others = _without(first.kept.axes, place)
        return replace(first, kept=first.kept._replace(axes=others)), second.reduced.inner.step, second

    def deferring(self, size: int) -> tuple["Problem", "Problem"]:
        """One problem that keeps a factor of the innermost reduced axis, and one that reduces that."""
        whole, step, number_step = inner = self.reduced.inner
        place = sum(axis.distance > inner.distance for axis in self.kept.axes)
        first, second = self._staged(place, inner._replace(size=size))
        rest = self.reduced.with_inner(Axis(whole // size, step * size, number_step * size))
        kept, reduced = (axes._replace(axes=_merged(axes.axes)) for axes in (first.kept, rest))
        return replace(first, kept=kept, reduced=reduced), second

    def _staged(self, place: int, extra: Axis) -> tuple["Problem", "Problem"]:
        """Two problems, between which the states have one more axis."""
        axes = (*self.kept.axes[:place], extra, *self.kept.axes[place:])
        steps = _dense_steps([axis.size for axis in axes])
        stores = tuple(axis._replace(other=step) for axis, step in zip(axes, steps, strict=True))
        loads = tuple(axis._replace(step=step) for axis, step in zip(axes, steps, strict=True))
        states = _scratch(self.sinks[0].device, self.kept.size * extra.size, self.stage.operator.types)
        first = replace(self.stage, is_last=False, initial=None)
        second = replace(self.stage, is_first=False, is_ascending=False)
        kept = Axes(_merged(_without(loads, place)), 0, self.kept.other_start)
        return (
            Problem(self.sources, states, Axes(stores, self.kept.start), self.reduced, first),
            Problem(states, self.sinks, kept, Axes((loads[place],)), second),
        )


def plain_form(x: cj.Array, axes: Sequence[int], out: cj.Array, operator: Operator, initial: Any) -> Problem:
    """`x` is not empty, and `out` has its axes, with size 1 on `axes`."""
    (source, start), (sink, other_start) = spanned(x), spanned(out)
    sizes = [x.shape[axis] for axis in axes]
    numbers = _dense_steps(sizes) if operator.is_numbered else [0] * len(axes)
    summed = tuple(map(Axis, sizes, [x.steps[axis] for axis in axes], numbers))
    others = [Axis(x.shape[k], x.steps[k], out.steps[k]) for k in range(x.ndim) if k not in axes]
    kept = _in_memory_order(others, start, other_start)
    reduced = _in_memory_order(summed, 0, 0) if operator.is_commutative else Axes(_merged(summed))
    is_ascending = not operator.is_numbered or (len(reduced.axes) == 1 and reduced.inner.other >= 0)
    stage = Stage(operator, reduced.size, initial, is_ascending=is_ascending)
    kept, reduced = kept._replace(start=kept.start + reduced.start), reduced._replace(start=0)
    return Problem((source,), (sink,), kept, reduced, stage)


def _scratch(device: cj.Device, length: int, types: Sequence[cj.DType]) -> tuple[cj.Array, ...]:
    """Aligned arrays from one allocation, since each costs the host a microsecond or two."""
    memory = device.empty((len(types), cj.div_ceil(length * max(t.size for t in types), 256) * 256), cj.u8)
    return tuple(memory[k].view(dtype)[:length] for k, dtype in enumerate(types))


def _without(axes: tuple[Axis, ...], place: int) -> tuple[Axis, ...]:
    return axes[:place] + axes[place + 1 :]


def _dense_steps(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[k + 1 :]) for k in range(len(sizes))]


def _in_memory_order(axes: Iterable[Axis], start: int, other_start: int) -> Axes:
    forward = []
    for size, step, other in axes:
        if step < 0:
            start, other_start = start + (size - 1) * step, other_start + (size - 1) * other
        forward.append(Axis(size, abs(step), -other if step < 0 else other))
    return Axes(_merged(sorted(forward, key=lambda axis: -axis.distance)), start, other_start)


def _merged(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    found: list[Axis] = []
    for axis in axes:
        if found and found[-1][1:] == (axis.size * axis.step, axis.size * axis.other):
            found[-1] = axis._replace(size=found[-1].size * axis.size)
        elif axis.size > 1:
            found.append(axis)
    return tuple(found) or (Axis(1, 0, 0),)
