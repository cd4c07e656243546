"""The wording of reports about two accesses."""

import numpy as np

from cubejit.backends.sim.ordering import Event, Ordering
from cubejit.backends.sim.races import Kind
from cubejit.backends.sim.storage import Touch
from cubejit.errors import RaceError

_REFILLED = "It is refilled too early: the copy must wait until every reader has released it."
_UNAWAITED = (
    "Either it is used before its wait (wait on the copy's barrier first, with the right parity), or it was"
    " refilled too early."
)
_BETWEEN_CUBES = (
    "Make both atomic with device scope, or order them by an atomic flag. That takes a release (or"
    " a cj.fence() before the flag is written) and also an acquire (or a cj.fence() after it is read)."
)


def doing(order: Ordering, touch: Touch, item: int) -> str:
    element = touch.window.layout.describe(int(touch.places[item]))
    return f"{order.batch.describe(touch.units[item])} {touch.event.verb} {element}"


def race(order: Ordering, touch: Touch, item: int, earlier_stamp: int) -> RaceError:
    earlier, by_engine = order.event_of(earlier_stamp), order.is_engine(earlier_stamp)
    if touch.event.asynchronous and touch.event.verb.endswith("writes") and earlier.verb.endswith("reads"):
        advice = _REFILLED
    elif by_engine:
        advice = _UNAWAITED
    elif order.same_cubes(np.array([earlier_stamp]), touch.units[item : item + 1])[0]:
        advice = "Put cj.sync_cube() between them, or make both atomic."
    elif earlier.layout.buffer.space == "shared":
        advice = "Put cj.sync_cluster() between them, or a barrier that publishes remote data."
    else:
        advice = _BETWEEN_CUBES
    rival = "the copy engine" if by_engine else order.batch.grid.describe(order.unit_of(earlier_stamp))
    both = _both(order, rival, earlier, touch, item)
    message = f"Race in {earlier.layout.buffer.space} memory: {both}, and nothing orders them. {advice}"
    return RaceError(message, earlier.line, touch.event.line)


def in_flight(order: Ordering, touch: Touch, item: int, cell: int, kind: Kind) -> RaceError:
    flights = (flight.touch for flight in touch.window.stretch.flights if flight.kind == kind)
    earlier = next(flight for flight in flights if cell in flight.cells())
    rival = order.batch.describe(earlier.by_cell(earlier.units)[earlier.cells() == cell][0])
    refills = touch.event.asynchronous and not kind.writes
    advice = _REFILLED if refills else "Commit its group and wait for it first."
    message = (
        f"Access in flight: {_both(order, rival, earlier.event, touch, item)} before that is done. {advice}"
    )
    return RaceError(message, earlier.event.line, touch.event.line)


def _both(order: Ordering, rival: str, earlier: Event, touch: Touch, item: int) -> str:
    layout, other = touch.window.layout, earlier.layout
    element = other.describe(
        other.place_at(layout.start + int(touch.places[item]) * layout.buffer.dtype.size)
    )
    aside = " (the same memory)" if other.buffer.space == "global" else " (bytes reused after free())"
    return f"{rival} {earlier.verb} {element} and {doing(order, touch, item)}{aside * (other is not layout)}"
