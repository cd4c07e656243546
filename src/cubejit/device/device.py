"""A place where kernels run."""

from __future__ import annotations

import math
import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from cubejit.device import alarm, dlpack
from cubejit.device.array import Array
from cubejit.device.backend import Compiler, Executable, Source
from cubejit.device.memory import ALIGNMENT, Memory, address_of, strided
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
        return self.compiler.target

    @abstractmethod
    def load(self, source: Source, binary: bytes) -> Executable: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        """Uninitialised memory and its address, which is a multiple of ALIGNMENT."""

    @abstractmethod
    def time(self, work: Callable[[], object], repeats: int) -> float:
        """The seconds that the device takes over `repeats` calls of `work`."""

    def borrow(self, owner: object) -> Memory:
        """The memory of another framework's array, as it is after the current stream's work."""
        return Memory(owner)

    def current_stream(self) -> int:
        """The stream for work on arrays that bring none of their own."""
        return 0

    def order(self, first: int, then: int) -> None:  # noqa: B027
        """Makes the stream `then` wait for what is queued on the stream `first`."""

    def hold(self, owners: object, stream: int) -> None:  # noqa: B027
        """Keeps objects alive until what is queued on `stream` has finished."""

    def sync(self) -> None:
        """Waits for every kernel on this device, and raises the first failure."""
        alarm.poll()

    def empty(self, shape: int | Sequence[int], dtype: Any = dtypes.f32) -> Array:
        """An uninitialised array in C order."""
        alarm.poll()
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if min(sizes, default=0) < 0:
            raise ValueError(f"an array cannot have the shape {sizes}")
        element = _element_type(dtype)
        nbytes = math.prod(sizes) * element.size
        if nbytes >= 2**62:
            raise MemoryError(f"an array of shape {sizes} would take {nbytes} bytes")
        memory, address = self.allocate(max(nbytes, 1))
        strides = [element.size * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        return Array(self, memory, strided(address, sizes, strides, element.size, memory), element)

    def zeros(self, shape: int | Sequence[int], dtype: Any = dtypes.f32) -> Array:
        array = self.empty(shape, dtype)
        if array.dtype is dtypes.ue8m0:
            raise ValueError("ue8m0 has no zero")
        array.memory.clear(array.address, array.nbytes)
        return array

    def array(self, host: Any) -> Array:
        """A copy, in C order, of anything that `np.asarray` takes."""
        if type(host).__name__ == "MaskedArray":
            raise TypeError("a device array has no mask; pass x.filled(value)")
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

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        block = np.empty(nbytes + ALIGNMENT, np.uint8)
        return Memory(block), address_of(block) + -address_of(block) % ALIGNMENT

    def time(self, work: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return time.perf_counter() - start


def _element_type(spelling: Any) -> DType:
    dtype = dtypes.as_dtype(spelling)
    if dtype is None:
        raise TypeError(f"no device holds elements of type {spelling}")
    return dtypes.BY_HOST_NAME[dtype.host_name] if dtype.weak else dtype
