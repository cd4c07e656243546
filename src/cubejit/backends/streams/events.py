"""The driver's events and graphs, which go back to it with their last reference."""

import weakref
from collections.abc import Callable
from contextlib import suppress

from cubejit.backends.streams.context import Context, Handle
from cubejit.device import alarm
from cubejit.device.events import Event
from cubejit.errors import KernelError, LaunchError


class StreamEvent(Event):
    def __init__(self, context: Context, stream: int) -> None:
        self.context = context
        self.handle = context.call(context.event, stream, True)
        _destroy_with(self, context, context.driver.destroy_event, self.handle)

    def is_done(self) -> bool:
        return self.context.call(self.context.driver.has_passed, self.handle)

    def sync(self) -> None:
        self.context.call(self.context.driver.wait_for_event, self.handle)
        alarm.poll()

    def _since(self, start: Event) -> float:
        assert isinstance(start, StreamEvent)
        return self.context.call(self.context.driver.milliseconds, start.handle, self.handle) / 1000


class StreamGraph:
    """What `work` queues on `stream`, which nothing else may use meanwhile."""

    def __init__(self, context: Context, stream: int, work: Callable[[int], None]) -> None:
        self._context, driver = context, context.driver
        context.call(driver.begin_capture, stream)
        try:
            work(stream)
        finally:
            captured = context.call(driver.end_capture, stream)
        with context.current():
            self._handle = driver.instantiate(captured)
            driver.destroy_captured(captured)
        _destroy_with(self, context, driver.destroy_graph, self._handle)

    def __call__(self, stream: int) -> None:
        self._context.call(self._context.driver.launch_graph, self._handle, stream)


def _destroy_with(owner: object, context: Context, destroy: Callable[[Handle], None], handle: Handle) -> None:
    def finish() -> None:
        with suppress(KernelError, LaunchError):  # a fault or a fork has taken the handle; other calls say so
            context.call(destroy, handle)

    weakref.finalize(owner, finish).atexit = False
