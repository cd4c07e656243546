"""`cj.cube`: operations across a whole cube. Every unit must reach the call, as for `sync_cube`."""

import functools
from typing import Any

from cubejit.errors import DeadlockError
from cubejit.frontend import Vector, current, func, messages
from cubejit.frontend.primitives import cast
from cubejit.ir.attrs import Combine
from cubejit.lang import plane
from cubejit.lang.functions import div_ceil, select
from cubejit.lang.memory import internal_shared, sync_cube
from cubejit.lang.positions import PLANE_POS, UNIT_POS_PLANE, cubes
from cubejit.lang.tensor import vectorized

__all__ = ["exclusive_sum", "max", "min", "sum"]

_FEW_PLANES = 8  # reading this many totals is quicker than shuffling them


@func
def _over_planes(total: Any, lane: int, combine: Combine, before: Any = None) -> Any:
    """Combines the totals that one lane of each plane holds: all, or those before a given plane."""
    units, width = cubes("A cube operation").units, current().target.plane_dim
    planes, neutral = div_ceil(units, width), plane.identity(combine, total.dtype)
    if planes == 1:
        text = "Only some units of a cube reach this cube operation. Move it to where all of them pass."
        if current().checked or current().target.has("always_checked"):
            messages.check(plane.votes(True) == (1 << units) - 1, DeadlockError, text)
        return total if before is None else neutral
    lanes = len(total) if isinstance(total, Vector) else 0
    totals = internal_shared(planes * (lanes or 1), total.dtype)
    totals = (vectorized(totals, lanes) if lanes else totals).unchecked
    if lane == UNIT_POS_PLANE:
        totals[PLANE_POS] = total
    sync_cube()
    # Nothing comes after the last plane, which may lack that lane.
    count = planes if before is None else planes - 1

    def total_of(k: Any) -> Any:
        found = cast(totals[:count].read_masked(k, neutral), total.dtype)
        return found if before is None else select(k < before, found, neutral)

    if count <= _FEW_PLANES or units % width:
        result = functools.reduce(plane.COMBINE[combine], map(total_of, range(count)))
    else:
        result = plane.reduce(total_of(UNIT_POS_PLANE), combine)
    sync_cube()
    totals.free()
    return result


def _reduce(x: Any, combine: Combine) -> Any:
    return plane.in_full_words(lambda x: _over_planes(plane.reduce(x, combine), 0, combine), x, combine)


def sum(x: Any) -> Any:
    """The sum over the cube."""
    return _reduce(x, "sum")


def min(x: Any) -> Any:
    """The least over the cube, or NaN if any is NaN."""
    return _reduce(x, "min")


def max(x: Any) -> Any:
    """The greatest over the cube, or NaN if any is NaN."""
    return _reduce(x, "max")


def exclusive_sum(x: Any) -> Any:
    """The sum over the units with a lower UNIT_POS."""

    def scan(x: Any) -> Any:
        in_plane = plane.exclusive_sum(x)
        return _over_planes(in_plane + x, current().target.plane_dim - 1, "sum", PLANE_POS) + in_plane

    return plane.in_full_words(scan, x, "sum")
