"""Combining what the units of a team hold, with any operator. A state is a tuple of scalars."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cubejit as cj

State = tuple[Any, ...]
Combine = Callable[[State, State], State]


def chosen(condition: Any, a: State, b: State) -> State:
    """`a` or `b`, in the types of `a`."""
    return tuple(cj.select(condition, x, cj.cast(y, x.dtype)) for x, y in zip(a, b, strict=True))


def folded(combine: Combine, states: Sequence[State]) -> State:
    """A unit's own states, in order and pairwise."""
    half = len(states) // 2
    return combine(folded(combine, states[:half]), folded(combine, states[half:])) if half else states[0]


@cj.func
def combined(
    combine: Combine, states: Sequence[State], size: int, spacing: int = 1, *, for_all: bool = True
) -> list[State]:
    """Each of `states`, combined over a team of `size` units whose UNIT_POS are `spacing` apart.

    Both numbers are powers of two. Every unit of the cube makes the call, and in a loop a `cj.sync_cube()`
    must come before the next turn's. A team's first unit combines in the order of the units. The others, if
    `for_all`, combine in an order that gives the same bits if the operator is commutative.
    """
    near = min(size, max(1, cj.PLANE_DIM // spacing))  # members in one plane
    totals = [_in_plane(combine, state, near, spacing) for state in states]
    if size > near:
        planes, column = size // near, cj.UNIT_POS % spacing
        team, rank = divmod(cj.UNIT_POS // spacing, size)
        shape = (len(totals), cj.CUBE_DIM // (size * spacing), planes, spacing)
        kept = [cj.shared(shape, part.dtype).unchecked for part in totals[0]]
        if rank % near == 0:
            for k, total in enumerate(totals):
                for array, part in zip(kept, total, strict=True):
                    array[k, team, rank // near, column] = part
        cj.sync_cube()
        readers = min(near, planes) if planes > 4 else 1
        share = planes // readers
        if for_all or rank < near:
            for k in cj.unroll(range(len(totals))):
                read = functools.partial(_read, kept, k, team, column)
                mine = folded(combine, [read(rank % readers * share + n) for n in cj.unroll(range(share))])
                totals[k] = _in_plane(combine, mine, readers, spacing)
    return totals


def _read(arrays: Sequence[Any], k: int, team: Any, column: Any, plane: Any) -> State:
    return tuple(array[k, team, plane, column] for array in arrays)


def _in_plane(combine: Combine, state: State, size: int, spacing: int) -> State:
    for level in range(size.bit_length() - 1):
        state = combine(state, tuple(cj.plane.shuffle_xor(part, spacing << level) for part in state))
    return state


@cj.func
def combined_in_cluster(
    combine: Combine, states: Sequence[State], size: int, spacing: int = 1
) -> list[State]:
    """What `combined` gave all of a team, combined with the same team's in each cube of the cluster.

    A `cj.sync_cluster` has come before, so that all the cubes have started.
    """
    cubes, column = cj.cluster_size(), cj.UNIT_POS % spacing
    team, rank = divmod(cj.UNIT_POS // spacing, size)
    shape = (len(states), cj.CUBE_DIM // (size * spacing), cubes, spacing)
    kept = [cj.shared(shape, part.dtype).unchecked for part in states[0]]
    for receiver in range(rank, cubes, size):
        for k, state in enumerate(states):
            for array, part in zip(kept, state, strict=True):
                cj.remote(array, receiver)[k, team, cj.cluster_rank(), column] = part
    cj.sync_cluster()
    return [
        folded(combine, [_read(kept, k, team, column, cube) for cube in range(cubes)])
        for k in range(len(states))
    ]
