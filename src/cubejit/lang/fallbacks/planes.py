"""Reductions and scans over a plane, from shuffles."""

from collections.abc import Callable
from typing import Any

from cubejit.frontend import current, fallback, func
from cubejit.ir import ops
from cubejit.lang import plane
from cubejit.lang.functions import select
from cubejit.lang.positions import UNIT_POS_PLANE

Combine = Callable[[Any, Any], Any]


def _distances() -> list[int]:
    return [1 << k for k in range(current().target.plane_dim.bit_length() - 1)]


def _is_full() -> Any:
    return plane.votes(True) == (1 << current().target.plane_dim) - 1


@fallback(ops.PLANE_REDUCE)
@func
def reduce(x: Any, combine: Combine) -> Any:
    if _is_full():
        for distance in reversed(_distances()):
            x = combine(x, plane.shuffle_xor(x, distance))
        return x
    return plane.shuffle(_scan_with_gaps(x, combine), plane.highest_lane(plane.votes(True)))


@fallback(ops.PLANE_SCAN)
@func
def scan(x: Any, combine: Combine) -> Any:
    if _is_full():
        for distance in _distances():
            x = select(distance <= UNIT_POS_PLANE, combine(plane.shuffle_up(x, distance), x), x)
        return x
    return _scan_with_gaps(x, combine)


@func
def _scan_with_gaps(x: Any, combine: Combine) -> Any:
    """Each lane points at the last lane that it has not yet included, and doubles its reach each round."""
    source = plane.previous_lane()
    for _ in range(len(_distances())):
        x = select(source >= 0, combine(plane.shuffle(x, source), x), x)
        source = plane.shuffle(source, source)
    return x
