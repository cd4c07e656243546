"""A place where kernels run."""

from __future__ import annotations

import itertools
import math
import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from cubejit.device import alarm, dlpack, scope
from cubejit.device.array import Array
from cubejit.device.backend import Compiler, Executable, Source
from cubejit.device.events import Event, Span
from cubejit.device.hardware import Hardware, host_hardware
from cubejit.device.memory import ALIGNMENT, Memory, address_of
from cubejit.ir import DType, dtypes
from cubejit.targets import Target

# The device of the innermost `with device:` in this thread or task.
entered: ContextVar[Device | None] = ContextVar("entered", default=None)
_outer: ContextVar[tuple[Device | None, ...]] = ContextVar("outer", default=())


class Device(ABC):
    """Where kernels run. Inside `with device:`, launches on host arrays run there."""

    dlpack_device: tuple[int, int]

    def __init__(self, name: str, compiler: Compiler) -> None:
        self.name = name
        self.compiler = compiler

    @property
    def target(self) -> Target:
        """Its limits and features."""
        return self.compiler.target

    @abstractmethod
    def hardware(self) -> Hardware:
        """Its model, its memory, and its limits on arrays."""

    @abstractmethod
    def load(self, source: Source, binary: bytes) -> Executable:
        """Makes a compiled kernel ready to run."""

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        """Uninitialised memory and its address, which is a multiple of ALIGNMENT."""

    @abstractmethod
    def time(self, work: Callable[[], object], repeats: int) -> float:
        """The seconds that the device takes over `repeats` calls of `work`."""

    def time_cold(self, work: Callable[[], object], reset: Callable[[], None]) -> float:
        """The seconds of one call, as far as possible without the host's share and with nothing cached.

        `reset` undoes a call, and comes before each.
        """
        reset()
        return self.time(work, 1)

    def borrow(self, owner: object, briefly: bool = False) -> Memory:
        """Another framework's memory, after the current stream's work; `briefly` if only that will use it."""
        return Memory(owner)

    def is_capturing(self) -> bool:
        """Whether launches now go into a graph instead of running."""
        return scope.recording.get() is not None

    def current_stream(self) -> int:
        """The stream for work on arrays that bring none of their own."""
        return 0

    def new_stream(self) -> int:
        """A device without streams has only 0, on which all work runs in order."""
        return 0

    def release_stream(self, stream: int) -> None:  # noqa: B027
        """Takes back what `new_stream` gave."""

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        """Makes a stream the current one."""
        return nullcontext()

    def event(self, stream: int) -> Event:
        """The point that a stream's queue has reached."""
        self.sync()
        return Event()

    def span(self, work: Callable[[], object], stream: int) -> Span:
        """Calls `work`, which launches on `stream`, and times it there."""
        start, seconds = self.event(stream), self.time(work, 1)
        return Span(start, lambda: seconds)

    def queue_wait(self, stream: int, event: Event) -> None:
        """Makes a stream wait for an event, which may be another device's."""
        event.sync()

    def graph_of(self, work: Callable[[int], None]) -> Callable[[int], None]:
        """A quicker form of a function that queues the same launches at each call, on the given stream."""
        return work

    def order(self, first: int, then: int) -> None:  # noqa: B027
        """Makes the stream `then` wait for what is queued on the stream `first`."""

    def hold(self, owners: object, stream: int) -> None:  # noqa: B027
        """Keeps objects alive until what is queued on `stream` has finished."""

    def sync(self) -> None:
        """Waits for every kernel on this device, and raises the first failure."""
        alarm.poll()

    def empty(self, shape: int | Sequence[int], dtype: Any = dtypes.f32) -> Array:
        """An uninitialised array in C order."""
        return self.new(shape, dtype, zeroed=False)

    def zeros(self, shape: int | Sequence[int], dtype: Any = dtypes.f32) -> Array:
        """An array of zeros in C order."""
        return self.new(shape, dtype, zeroed=True)

    def new(self, shape: int | Sequence[int], dtype: Any, zeroed: bool) -> Array:
        """`zeros` or `empty`."""
        alarm.poll()
        sizes, element = dense_layout(shape, dtype)
        if zeroed and element is dtypes.ue8m0:
            raise ValueError("ue8m0 has no zero")
        *strides, nbytes = itertools.accumulate(reversed(sizes), operator.mul, initial=element.size)
        nbytes = max(nbytes, 1)
        if (inside := scope.current.get()) and inside.device is self:
            memory, address = inside.allocate(nbytes, zeroed)
        else:
            memory, address = self.allocate(nbytes)
            if zeroed:
                memory.clear(address, nbytes)
        if zeroed and (graph := scope.recording.get()):  # each replay starts from zeros
            graph.clears(self, memory, address, nbytes)
        return Array(self, memory, address, sizes, tuple(reversed(strides)), element)

    def array(self, host: Any) -> Array:
        """A copy, in C order, of anything that `np.asarray` takes."""
        if type(host).__name__ == "MaskedArray":
            raise TypeError("a device array has no mask; pass x.filled(value)")
        scope.spoil()
        host = np.asarray(host)
        array = self.empty(host.shape, host.dtype)
        dense = np.asarray(host, array.dtype.dtype, order="C")
        array.memory.write(array.address, address_of(dense), array.nbytes)
        return array

    def __enter__(self) -> Self:
        _outer.set((*_outer.get(), entered.get()))
        entered.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        entered.set(_outer.get()[-1])
        _outer.set(_outer.get()[:-1])

    def __repr__(self) -> str:
        return f"device({self.name!r})"


class HostDevice(Device):
    """A device whose kernels work on host memory. Its launches wait, and raise what the kernel reports."""

    dlpack_device = (dlpack.CPU, 0)

    def hardware(self) -> Hardware:
        return host_hardware()

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        block = np.empty(nbytes + ALIGNMENT, np.uint8)
        return Memory(block), (address_of(block) + ALIGNMENT - 1) & -ALIGNMENT

    def time(self, work: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return time.perf_counter() - start


def dense_layout(shape: int | Sequence[int], spelling: Any) -> tuple[tuple[int, ...], DType]:
    """Checks the shape and the element type of a new array."""
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if min(sizes, default=0) < 0:
        raise ValueError(f"an array cannot have the shape {sizes}")
    dtype = dtypes.as_dtype(spelling)
    if dtype is None:
        raise TypeError(f"no device holds elements of type {spelling}")
    if math.prod(sizes) * dtype.size >= 2**62:
        raise MemoryError(f"no memory holds an array of shape {sizes}")
    return sizes, dtypes.BY_HOST_NAME[dtype.host_name] if dtype.weak else dtype
