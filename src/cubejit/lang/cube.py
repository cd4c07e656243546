"""`cj.cube`: operations across a whole cube. Every unit must reach the call, as for `sync_cube`."""

import functools
from typing import Any

from cubejit.frontend import current, func
from cubejit.frontend.primitives import cast
from cubejit.ir.attrs import Combine
from cubejit.lang import plane
from cubejit.lang.functions import div_ceil, select
from cubejit.lang.memory import shared, sync_cube
from cubejit.lang.positions import PLANE_POS, UNIT_POS_PLANE, cubes

__all__ = ["exclusive_sum", "max", "min", "sum"]

_FEW_PLANES = 4


@func
def _over_planes(x: Any, combine: Combine, before: Any = None) -> Any:
    """Combines the values of the whole cube, or of the planes before a given one."""
    units, width = cubes("A cube operation").units, current().target.plane_dim
    planes, neutral = div_ceil(units, width), plane.identity(combine, x.dtype)
    own = plane.reduce(x, combine)
    if planes == 1:
        return own if before is None else neutral
    totals = shared(planes, x.dtype).unchecked
    if UNIT_POS_PLANE == 0:
        totals[PLANE_POS] = own
    sync_cube()

    def total_of(k: Any) -> Any:
        total = cast(totals.read_masked(k, neutral), x.dtype)
        return total if before is None else select(k < before, total, neutral)

    if planes <= _FEW_PLANES or units % width:
        result = functools.reduce(plane.COMBINE[combine], map(total_of, range(planes)))
    else:
        result = plane.reduce(total_of(UNIT_POS_PLANE), combine)
    sync_cube()
    totals.free()
    return result


def _reduce(x: Any, combine: Combine) -> Any:
    return plane.in_full_words(lambda x: _over_planes(x, combine), x, combine)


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
    return plane.in_full_words(lambda x: _over_planes(x, "sum", PLANE_POS) + plane.exclusive_sum(x), x, "sum")
