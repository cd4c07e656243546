"""Asynchronous work that a unit commits in groups, and waits for by their number."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Units
from cubejit.backends.sim.races import Kind
from cubejit.backends.sim.storage import Flight, Touch


class Groups:
    def __init__(self, units: int) -> None:
        self._committed = np.zeros(units, np.int64)
        self._flights: dict[Flight, NDArray[np.int64]] = {}  # with each item's group

    def add(self, touch: Touch, kind: Kind) -> None:
        if touch.window.stretch.is_written:
            self._flights[Flight(touch, kind)] = self._committed[touch.units]

    def commit(self, units: Units) -> None:
        self._committed[units] += 1

    def land(self, units: Units, pending: int) -> Iterator[tuple[Touch, Kind]]:
        """Ends all but the units' latest `pending` groups. With -1, what they have not committed ends too."""
        limits = np.zeros_like(self._committed)
        limits[units] = self._committed[units] - pending
        for flight, groups in list(self._flights.items()):
            if (done := groups < limits[flight.touch.units]).any():
                self._flights[flight] = groups[~done]
                if done.all():
                    del self._flights[flight]
                yield flight.land(done), flight.kind
