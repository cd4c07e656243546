"""What a GPU's driver must provide, and the streams and events made of that."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeVar

from cubejit.device import scope
from cubejit.device.hardware import Hardware
from cubejit.device.tape import Int, Tape, Word

_Result = TypeVar("_Result")
Handle = Any  # the bindings' own object, or an address

_chosen: ContextVar[Mapping[Context, int]] = ContextVar("chosen", default=MappingProxyType({}))  # streams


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
    begin_capture: Callable[[Handle], None]  # (stream); it leaves other work alone
    end_capture: Callable[[Handle], Handle]
    instantiate: Callable[[Handle], Handle]  # what was captured, to a graph that can run
    destroy_captured: Callable[[Handle], None]
    launch_graph: Callable[[Handle, Handle], None]  # (graph, stream)
    destroy_graph: Callable[[Handle], None]
    load: Callable[[bytes, bytes, int], tuple[Handle, Handle]]  # (binary, entry, shared bytes)
    unload: Callable[[Handle], None]  # the module, which `load` gives with its function
    occupancy: Callable[[int, int, int], int]  # (function, units, shared bytes)
    error_for: Callable[[int, str], Exception]  # (status, action)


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
    def hardware(self) -> Hardware: ...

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
        """That of a host function's arrays, or what PyTorch, CuPy or `on_stream` has made current."""
        if (inside := scope.current.get()) and inside.device.name == self.name:
            return inside.stream
        torch = self._torch()
        if (
            torch
            and torch.cuda.is_initialized()
            and (raw := torch._C._cuda_getCurrentRawStream(self.ordinal))
        ):
            return int(raw)
        of_cupy = self.cupy_stream()
        return (0 if of_cupy is None else int(of_cupy.ptr)) or _chosen.get().get(self, 0)

    @contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        """Makes a stream the current one, for the frameworks too: their allocators must know of it."""
        with ExitStack() as block:
            block.callback(_chosen.reset, _chosen.set({**_chosen.get(), self: stream}))
            if (torch := self._torch()) and torch.cuda.is_available():
                theirs = torch.cuda.get_stream_from_external(stream, self.ordinal)
                block.enter_context(torch.cuda.stream(theirs))
            block.enter_context(self.cupy_on_stream(stream))
            yield

    def cupy_stream(self) -> Any:
        return None

    def cupy_on_stream(self, stream: int) -> AbstractContextManager[object]:
        return nullcontext()

    def _torch(self) -> Any:
        """PyTorch, if it is imported and was built for this vendor. For ROCm it says "cuda" too."""
        torch = sys.modules.get("torch")
        return torch if torch and bool(torch.version.hip) == (self.backend == "hip") else None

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
