"""`cj.Stream`: a queue of launches that may run beside others."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Self

from cubejit.device.device import Device
from cubejit.device.events import Event
from cubejit.runtime import catalog

_blocks: ContextVar[tuple[ExitStack, ...]] = ContextVar("blocks", default=())  # what each `with` changed


class Stream:
    """A new queue of launches on a device, by default the current one.

    Inside `with stream:` it is the current stream, PyTorch's and CuPy's too, and its device is the current
    device. CUDA and HIP run streams side by side; the other devices run all work in the order it was given.
    """

    device: Device
    handle: int  # the driver's, or else 0

    def __init__(self, device: str | Device | None = None) -> None:
        self.device = catalog.device(device)
        self.handle = self.device.new_stream()
        weakref.finalize(self, self.device.release_stream, self.handle)

    @classmethod
    def current(cls, device: str | Device | None = None) -> Self:
        """The stream that launches on a device now go to, which may be PyTorch's or CuPy's."""
        stream = object.__new__(cls)
        stream.device = catalog.device(device)
        stream.handle = stream.device.current_stream()
        return stream

    def record(self) -> Event:
        """An event after all the work that is queued here so far."""
        return self.device.event(self.handle)

    def wait(self, other: Event | Stream) -> None:
        """Makes later work here wait for an event, or for what is queued on another stream so far."""
        if not isinstance(other, Event | Stream):
            raise TypeError(f"a stream waits for a cj.Event or a cj.Stream, not a {type(other).__name__}")
        self.device.queue_wait(self.handle, other.record() if isinstance(other, Stream) else other)

    def sync(self) -> None:
        """Waits for the work that is queued here, and raises the first failure."""
        self.record().sync()

    def __enter__(self) -> Self:
        with ExitStack() as block:
            block.enter_context(self.device)
            block.enter_context(self.device.on_stream(self.handle))
            _blocks.set((*_blocks.get(), block.pop_all()))
        return self

    def __exit__(self, *exception: object) -> None:
        *outer, block = _blocks.get()
        _blocks.set(tuple(outer))
        block.close()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle  # the version of the protocol comes first

    def __repr__(self) -> str:
        return f"<stream {self.handle:#x} of {self.device.name}>"
