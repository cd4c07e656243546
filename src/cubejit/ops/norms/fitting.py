"""The rule that fits a team to a row on a GPU. Timing could not choose, since teams differ in their sums."""

from collections.abc import Iterator
from dataclasses import replace

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.norms.held import Held
from cubejit.ops.norms.problem import Problem
from cubejit.ops.parts.sizes import VECTOR_BYTES, power_above

_LINE = 128  # bytes of a cache line
_SECTOR = 32  # bytes, of which a store that covers only some makes the cache fetch the rest
_UNITS = 256
_WORDS = 64  # the most registers that a unit gives to its items
_ENOUGH, _MOST = 64, 256  # bytes of a unit's items: to keep memory busy, and parked
_APART = 32  # the most items side by side, where rows are taken in parts
_SPARE = 1280  # bytes of shared memory for the ends of runs, and for a device's own use


def plan(problem: Problem) -> Held:
    """The smallest team that holds a row well, or else the largest that can, or else one for parts."""
    fitting = _Fitting(problem)
    able = [each for each in fitting.teams() if each.items <= fitting.most_items(each)]
    return fitting.placed(next(filter(fitting.suits, able), able[-1])) if able else fitting.for_parts()


def _has_vectors(x: cj.Array, lanes: int) -> bool:
    is_aligned = x.alignment == VECTOR_BYTES and not any(stride % VECTOR_BYTES for stride in x.strides[:-1])
    return is_aligned and x.steps[-1] == 1 and x.shape[-1] % lanes == 0


def _is_worth_staging(problem: Problem, streams: list[cj.Array], size: int) -> bool:
    """Scalars are slow if they are narrow, or if a plane's lie far apart."""
    if not (problem.streams and all(merged([x])[0].steps == (1,) for x in streams)):
        return False
    run = streams[0].shape[-1] * size
    if problem.is_across:
        return run < _LINE
    # Rows of whole vectors would share banks.
    return (run < _LINE or size == 2) and run % VECTOR_BYTES != 0


class _Fitting:
    """Lengths and widths count items."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.target, self.is_across = problem, problem.target, problem.is_across
        self.units = min(_UNITS, self.target.max_cube_units)
        streams = [x.mT if self.is_across else x for x in problem.streams or [problem.x]]
        size = max(2, min(x.dtype.size for x in streams))
        self.lanes = (
            VECTOR_BYTES // size if all(_has_vectors(x, VECTOR_BYTES // size) for x in streams) else 1
        )
        self.is_staged = self.lanes == 1 and _is_worth_staging(problem, streams, size)
        self.length = problem.length // (1 if self.is_across else self.lanes)
        self.widest = power_above(problem.x.shape[-2] // self.lanes) if self.is_across else 1
        self.per_line = _LINE // (self.lanes * size)
        read = [x for x in problem.inputs if x is not None and problem.is_stream(x)] or [problem.x]
        self.has_weights = sum(x is not None for x in (*problem.inputs, *problem.weights)) > len(read)
        held = self.lanes * len(read) if self.lanes > 1 else sum(x is not None for x in problem.inputs)
        self.in_registers = max(2, _WORDS * 4 // (held * problem.dtype.size))
        self.enough = min(max(2, _ENOUGH // (self.lanes * size)), self.in_registers)
        in_shared = streams if self.is_staged and not problem.is_written_in_step else read
        self.item_bytes = self.lanes * sum(x.dtype.size for x in in_shared)

    def teams(self) -> Iterator[Held]:
        """From the smallest up. Across rows they span a cache line, or half of one if that holds more."""
        wide = min(self.widest, self.per_line)
        fills_sectors = self.lanes > 1 and self.problem.x.strides[-1] % _SECTOR == 0
        narrow = min(wide, self.per_line // 2) if fills_sectors else wide
        # Neighbours read neighbouring items, unless that leaves them too few to repay combining states.
        per_unit = cj.div_ceil(self.problem.function.state_size, 2) * (1 if self.lanes > 1 else 2)
        neighbours = min(power_above(cj.div_ceil(self.length, per_unit)), 16)
        team = 1 if self.is_across or self.is_staged else neighbours
        while team * wide <= self.units:
            yield self._team(team, wide if team > 1 else 1)
            team *= 2
        yield self._team(self.units // narrow, narrow)
        clusters = (2, 4, 8) if self.target.has("cluster") else (1,)
        yield from (self._team(self.units // wide, wide, cluster) for cluster in clusters)
        for units in (self.units, min(2 * self.units, self.target.max_cube_units)):
            yield self._team(units // narrow, narrow, clusters[-1])

    def most_items(self, plan: Held) -> int:
        return max(self.in_registers if plan.units <= _UNITS else 0, self._most_parked(plan))

    def suits(self, plan: Held) -> bool:
        """Units hold more than they need only if that spares communication and leaves no processor idle."""
        cubes = self.problem.rows * plan.along // (plan.lanes * plan.seats) * plan.cluster
        spares = plan.team == 1 if self.is_staged else self.is_across and self.lanes > 1
        # A unit waits for its weights item by item, so more units with fewer items hide that better.
        patience = self.enough * (2 if self.lanes > 1 else 1.5)
        waits = self.has_weights and not self.is_across and plan.items > patience
        has_reason = spares or (self._fills_cube(plan) and not waits)
        return plan.items <= self.enough or (has_reason and cubes >= self.target.processors)

    def placed(self, plan: Held) -> Held:
        """With its use of shared memory."""
        turns = 0
        if self.is_staged:
            is_in_plane = plan.team * plan.spacing <= self.target.plane_dim
            wanted = max(1, 2 * self.enough // plan.items) if is_in_plane else 1
            turns = min(wanted, self._room(plan) // (plan.units * plan.items * self.item_bytes))
        return replace(plan, turns=turns, is_parked=self.enough < plan.items <= self._most_parked(plan))

    def for_parts(self) -> Held:
        spacings = [self.widest] if self.is_staged else [min(self.widest, n) for n in (_APART, self.per_line)]
        plans = [self._team(self.units // spacing, spacing) for spacing in spacings]
        plan = next(filter(self._room, plans), plans[-1])
        if self.lanes == 1 or not self.is_across:
            return self.placed(replace(plan, items=self.enough))
        # Each lane has a state to combine and to store, which takes more items to repay.
        if self.problem.function.rounds == 1:  # so none need be kept
            return replace(plan, items=4 * self.enough)
        return self.placed(replace(plan, items=self.most_items(plan)))

    def _team(self, size: int, spacing: int, cluster: int = 1) -> Held:
        units = max(size * spacing, self.units // 2 if self.is_staged else self.units)
        items = cj.div_ceil(self.length, size * cluster)
        return Held(self.lanes, items, size, units, cluster, self.is_across, spacing)

    def _fills_cube(self, plan: Held) -> bool:
        return plan.team * plan.spacing >= self.units

    def _most_parked(self, plan: Held) -> int:
        can_park = self.lanes > 1 or (self.is_staged and self._fills_cube(plan) and not self.has_weights)
        return min(_MOST, self._room(plan) // plan.units) // self.item_bytes if can_park else 0

    def _room(self, plan: Held) -> int:
        """Shared memory, less what combining takes. A second cube must fit, to load meanwhile."""
        planes = min(plan.team, cj.div_ceil(plan.team * plan.spacing, self.target.plane_dim))
        senders = sum(count for count in (planes, plan.cluster) if count > 1)
        state = self.problem.function.state_size * self.problem.dtype.size * plan.lanes // plan.along
        return max(0, self.target.shared_bytes // 2 - _SPARE - senders * plan.seats * state)
