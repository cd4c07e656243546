"""The rule that fits a team to a row on a GPU. Timing could not choose, since teams differ in their sums."""

import math
from collections.abc import Iterator
from dataclasses import replace

import cubejit as cj
from cubejit.ops.norms.held import Held
from cubejit.ops.norms.problem import Problem

_WIDEST = 16  # bytes of an access
_LINE = 128  # bytes of a cache line
_UNITS = 256
_WORDS = 64  # the most registers that a unit gives to its items
_ENOUGH, _MOST = 64, 256  # bytes of a unit's items: to keep memory busy, and parked


def plan(problem: Problem) -> Held:
    """The smallest team that holds a row well, or else the largest that can, or else one for parts."""
    fitting = _Fitting(problem)
    plans = [fitting.plan(*shape) for shape in fitting.shapes()]
    able = [each for each in plans if each.items <= fitting.most_items(each)]
    if able:
        return fitting.placed(next(filter(fitting.suits, able), able[-1]))
    whole_cube = next(each for each in plans if each.seats == each.spacing)
    return fitting.placed(replace(whole_cube, items=min(2 * fitting.enough, fitting.most_items(whole_cube))))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _has_vectors(x: cj.Array, lanes: int) -> bool:
    is_aligned = x.alignment == _WIDEST and not any(stride % _WIDEST for stride in x.strides[:-1])
    return is_aligned and x.steps[-1] == 1 and x.shape[-1] % lanes == 0


def _is_contiguous(x: cj.Array) -> bool:
    return all(x.shape[k] == 1 or x.steps[k] == math.prod(x.shape[k + 1 :]) for k in range(x.ndim))


class _Fitting:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.target, self.is_across = problem, problem.target, problem.is_across
        streams = [x.mT if self.is_across else x for x in problem.streams or [problem.x]]
        size = max(2, min(x.dtype.size for x in streams))
        self.lanes = _WIDEST // size if all(_has_vectors(x, _WIDEST // size) for x in streams) else 1
        self.length = problem.length // (1 if self.is_across else self.lanes)
        self.inner = problem.x.shape[-2] // self.lanes if self.is_across else 1
        self.per_line = _LINE // (self.lanes * size)
        read = [x.dtype.size for x in problem.inputs if x is not None and problem.is_stream(x)] or [size]
        self.item_bytes = self.lanes * sum(read)
        self.in_registers = max(2, _WORDS * 4 // (self.lanes * len(read) * problem.dtype.size))
        self.enough = min(_ENOUGH // (self.lanes * size), self.in_registers)
        # Scalars are slow if narrow, or if a plane's lie far apart. Rows of whole vectors would share banks.
        run = streams[0].shape[-1] * size
        is_slow = run < _LINE or (size == 2 and not self.is_across)
        is_dense = bool(problem.streams) and all(map(_is_contiguous, streams))
        self.is_staged = self.lanes == 1 and is_slow and is_dense and (self.is_across or run % _WIDEST != 0)

    def shapes(self) -> Iterator[tuple[int, int, int]]:
        """A team's size, spacing and cubes, from the smallest up."""
        units, is_divisible = min(_UNITS, self.target.max_cube_units), self.is_across and not self.is_staged
        wide = min(_power_of_two(self.inner), self.per_line) if self.is_across else 1
        narrow = min(wide, self.per_line // 2) if is_divisible else wide
        # Neighbours read neighbouring items, unless that leaves them too few to repay combining states.
        per_unit = cj.div_ceil(self.problem.function.sizes[0], 2) * (1 if self.lanes > 1 else 2)
        neighbours = min(_power_of_two(cj.div_ceil(self.length, per_unit)), 16)
        team = 1 if self.is_across or self.is_staged else neighbours
        while team * wide <= units:
            yield team, wide if team > 1 else 1, 1
            team *= 2
        yield units // narrow, narrow, 1
        clusters = (2, 4, 8) if self.target.has("cluster") else (1,)
        yield from ((units // wide, wide, cluster) for cluster in clusters)
        for larger in (units, 2 * units, 4 * units):
            if larger <= self.target.max_cube_units:
                yield larger // narrow, narrow, clusters[-1]

    def plan(self, team: int, spacing: int, cluster: int) -> Held:
        units = max(team * spacing, min(_UNITS // (1 + self.is_staged), self.target.max_cube_units))
        items = cj.div_ceil(self.length, team * cluster)
        return Held(self.lanes, items, team, units, cluster, self.is_across, spacing)

    def most_items(self, plan: Held) -> int:
        in_registers = self.in_registers * min(2 * _UNITS, plan.units) // plan.units
        return max(in_registers, self._most_parked(plan))

    def suits(self, plan: Held) -> bool:
        """Units hold more than they need only if that spares communication and leaves no processor idle."""
        cubes = self.problem.rows * plan.along // (plan.lanes * plan.seats) * plan.cluster
        spares = plan.seats == plan.spacing or self.is_staged or (self.is_across and self.lanes > 1)
        return plan.items <= self.enough or (spares and cubes >= self.target.processors)

    def placed(self, plan: Held) -> Held:
        """With its use of shared memory."""
        if not self.is_staged:
            return replace(plan, is_parked=self.enough < plan.items <= self._most_parked(plan))
        is_in_plane = plan.team * plan.spacing <= self.target.plane_dim
        turns = max(1, 2 * self.enough // plan.items) if is_in_plane else 1
        per_turn = (plan.units * plan.items + _WIDEST) * sum(x.dtype.size for x in self.problem.streams)
        return replace(plan, turns=min(turns, self._room(plan) // per_turn))

    def _most_parked(self, plan: Held) -> int:
        return (self.lanes > 1) * (min(_MOST, self._room(plan) // plan.units) // self.item_bytes)

    def _room(self, plan: Held) -> int:
        """The shared memory that is left beside what combining takes."""
        senders = max(plan.units // self.target.plane_dim * plan.spacing, plan.seats * plan.cluster)
        state = self.problem.function.sizes[0] * self.problem.dtype.size * plan.lanes // plan.along
        return max(0, self.target.shared_bytes - 4 * plan.units - 2 * senders * state * (plan.team > 1))
