"""What a GPU's driver must provide, and the streams and events made of that."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

from cubejit.device import scope
from cubejit.device.tape import Int, Tape, Word
from cubejit.errors import KernelError, LaunchError

_Result = TypeVar("_Result")
Handle = Any  # the bindings' own object, or an address

NOT_READY = 600  # HIP's statuses have the numbers of CUDA's
_OUT_OF_MEMORY = 2
# A kernel's faults, after which the driver refuses all work in this process.
_FATAL = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})


@dataclass(frozen=True)
class Driver:
    """A table of differences. Each call acts on the thread's current GPU, and raises if it fails."""

    allocate: Callable[[int], Handle]
    new_pool: Callable[[int], Handle]  # (the GPU's ordinal)
    keep_free: Callable[[Handle, int], None]  # (pool, bytes)
    allocate_from: Callable[[int, Handle, Handle], Handle]  # (bytes, pool, stream)
    free: Callable[[int, Handle], None]  # (address, stream)
    copy: Callable[[int, int, int, Handle], None]  # (into, source, bytes, stream)
    fill: Callable[[int, int, int, Handle], None]  # (address, byte, bytes, stream)
    new_host_word: Callable[[], Handle]  # that every GPU can write
    map_host: Callable[[int], Handle]  # to this GPU's address for it
    new_stream: Callable[[], Handle]  # that does not wait for the default one
    is_capturing: Callable[[int], object]
    wait_for_stream: Callable[[Handle], None]
    wait_for_all: Callable[[], None]
    new_event: Callable[[bool], Handle]  # (whether it is timed)
    record: Callable[[Handle, Handle], None]  # (event, stream)
    has_passed: Callable[[Handle], bool]
    queue_wait: Callable[[Handle, Handle], None]  # (stream, event)
    wait_for_event: Callable[[Handle], None]
    milliseconds: Callable[[Handle, Handle], float]
    destroy_event: Callable[[Handle], None]
    load: Callable[[bytes, bytes, int], tuple[Handle, Handle]]  # (binary, entry, shared bytes)
    unload: Callable[[Handle], None]  # the module, which `load` gives with its function
    occupancy: Callable[[int, int, int], int]  # (function, units, shared bytes)
    error_for: Callable[[int, str], Exception]  # (status, action)


def failure(status: int, text: str) -> Exception:
    if status in _FATAL:
        return KernelError(
            f"{text}. An earlier kernel faulted, and this process can use the GPU no more; "
            "run it with bounds checks, or on cj.device('sim'), to find the line"
        )
    return MemoryError(text) if status == _OUT_OF_MEMORY else LaunchError(text)


def ask(tape: Tape, function: int, *args: Int) -> Word:
    """What a C function writes through its last argument."""
    answer = tape.block([0])
    tape.call_c(function, *args, answer)
    return tape.load(answer)


class Context(ABC):
    """One GPU, as every framework in the process shares it."""

    driver: Driver
    backend: str
    ordinal: int

    @property
    def name(self) -> str:
        return f"{self.backend}:{self.ordinal}"

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Makes this the thread's GPU, and lets it do housekeeping while some graph is captured."""

    @abstractmethod
    def cache_bytes(self) -> int: ...

    @abstractmethod
    def record_displaced(self, tape: Tape) -> int | None:
        """The thread's GPU, if that is another, with a guard that it stays so."""

    @abstractmethod
    def record_enter(self, tape: Tape) -> None: ...

    @abstractmethod
    def record_leave(self, tape: Tape, displaced: int) -> None: ...

    @abstractmethod
    def record_is_capturing(self, tape: Tape, stream: Int) -> bool:
        """Asked only while this is the thread's GPU."""

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        with self.current():
            return function(*args)

    def stream(self) -> int:
        """That of a host function's arrays, or what PyTorch or else CuPy has made current, or the default."""
        if (inside := scope.current.get()) and inside.device.name == self.name:
            return inside.stream
        torch = sys.modules.get("torch")
        if (
            torch
            and torch.cuda.is_initialized()  # PyTorch for ROCm says "cuda" too
            and bool(torch.version.hip) == (self.backend == "hip")
            and (stream := torch._C._cuda_getCurrentRawStream(self.ordinal))
        ):
            return int(stream)
        return 0 if (of_cupy := self.cupy_stream()) is None else int(of_cupy.ptr)

    def cupy_stream(self) -> Any:
        return None

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and self.call(self.driver.is_capturing, stream))

    def order(self, first: int, then: int) -> None:
        if first != then:
            with self.current():
                event = self.event(first)
                self.driver.queue_wait(then, event)
                self.driver.destroy_event(event)

    def event(self, stream: int, timed: bool = False) -> Handle:
        """The point that a stream's queue has reached. Use it inside `current`."""
        event = self.driver.new_event(timed)
        self.driver.record(event, stream)
        return event
