"""Points in a device's queue of work."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from cubejit.device import alarm


class Event:
    """The point that a stream had reached when `stream.record()` was called."""

    # This class is for work that has finished already. A GPU's subclass asks its driver.
    def __init__(self) -> None:
        self._seconds = time.perf_counter()

    def is_done(self) -> bool:
        """Whether the work before it has finished. It does not wait."""
        return True

    def sync(self) -> None:
        """Waits for the work before it, and raises the first failure."""
        alarm.poll()

    def seconds_since(self, start: Event) -> float:
        """Waits for both events, and gives the time between them on their device's clock."""
        if type(start) is not type(self):
            raise ValueError("the two events are on different devices")
        start.sync()
        self.sync()
        return self._since(start)

    def _since(self, start: Event) -> float:
        return self._seconds - start._seconds


class Span(NamedTuple):
    """Some work on a stream."""

    start: Event
    seconds: Callable[[], float]  # waits for the work
