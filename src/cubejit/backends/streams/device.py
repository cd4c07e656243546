"""A GPU whose driver has streams, and the kernels loaded on it."""

from __future__ import annotations

import threading
import time
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial

from cubejit.backends.cpp import CppSource
from cubejit.backends.streams.allocations import Pool, StreamMemory
from cubejit.backends.streams.context import Context, Handle
from cubejit.backends.streams.events import StreamEvent, StreamGraph
from cubejit.backends.streams.mailbox import StreamMailbox
from cubejit.device import alarm, reports
from cubejit.device.backend import Compiler, Executable, Source, words_of
from cubejit.device.device import Device
from cubejit.device.events import Event, Span
from cubejit.device.hardware import Hardware
from cubejit.device.memory import Memory
from cubejit.device.tape import Int, Tape
from cubejit.ir import Buffer, Parameter, Program, dtypes

_FASTEST_CLEAR, _MOST_CLEARS = 6e12, 100  # bytes a second, and how many may delay one timing
_UNUSED_MODULES = 64  # that may stay loaded; unloading waits for the whole GPU

Call = Sequence[Int]  # the address of a C function, then its arguments


class StreamDevice(Device):
    def __init__(self, context: Context, compiler: Compiler, dlpack_type: int) -> None:
        super().__init__(context.name, compiler)
        self.context = context
        self.dlpack_device = (dlpack_type, context.ordinal)
        self.mailbox = StreamMailbox(context)
        self.captured: set[Executable] = set()  # a graph may run these at any time
        self._pool = Pool(context)
        self._capturing = threading.Lock()
        self._idle_streams: list[int] = []  # never destroyed: the frameworks' allocators remember them
        self._unused: deque[tuple[Handle, int]] = deque()

    @abstractmethod
    def launches(
        self,
        tape: Tape,
        kernel: StreamExecutable,
        grid: Sequence[Int],
        words: Mapping[Buffer | Parameter, Int],
        stream: Int,
    ) -> list[Call]:
        """The calls that run a grid."""

    def hardware(self) -> Hardware:
        return self.context.hardware()

    def load(self, source: Source, binary: bytes) -> Executable:
        assert isinstance(source, CppSource)
        if len(self._unused) > _UNUSED_MODULES and not self.is_capturing():
            self._unload()
        with self.context.current():
            module, function = self.context.driver.load(binary, source.entry.encode(), source.shared_bytes)
        first_site = self.mailbox.register(reports.sites(source.program))
        executable = StreamExecutable(self, source, int(function), first_site)
        weakref.finalize(executable, self._unused.append, (module, first_site))
        return executable

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        return self._pool.allocate(nbytes)

    def borrow(self, owner: object, briefly: bool = False) -> Memory:
        return StreamMemory(self.context, owner) if briefly else self._pool.borrow(owner)

    def is_capturing(self) -> bool:
        return super().is_capturing() or self.context.is_capturing(self.current_stream())

    def current_stream(self) -> int:
        return self.context.stream()

    def new_stream(self) -> int:
        with suppress(IndexError):
            return self._idle_streams.pop()
        return int(self.context.call(self.context.driver.new_stream))

    def release_stream(self, stream: int) -> None:
        self._idle_streams.append(stream)

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        return self.context.on_stream(stream)

    def event(self, stream: int) -> Event:
        return StreamEvent(self.context, stream)

    def span(self, work: Callable[[], object], stream: int) -> Span:
        # Making events takes longer than a small kernel, so they are made first and then recorded again.
        start, end = StreamEvent(self.context, stream), StreamEvent(self.context, stream)
        record = self.context.driver.record
        with self.context.current():
            record(start.handle, stream)
            work()
            record(end.handle, stream)
        return Span(start, partial(end.seconds_since, start))

    def queue_wait(self, stream: int, event: Event) -> None:
        if isinstance(event, StreamEvent) and event.context.backend == self.context.backend:
            self.context.call(self.context.driver.queue_wait, stream, event.handle)
        else:
            super().queue_wait(stream, event)

    def graph_of(self, work: Callable[[int], None]) -> Callable[[int], None]:
        with self._capturing, self.on_stream(self._capture_stream):
            return StreamGraph(self.context, self._capture_stream, work)

    @cached_property
    def _capture_stream(self) -> int:
        """Not an idle one, which may still be the last to have used some array."""
        return int(self.context.call(self.context.driver.new_stream))

    def order(self, first: int, then: int) -> None:
        self.context.order(first, then)

    def hold(self, owners: object, stream: int) -> None:
        self._pool.hold(owners, stream)

    def sync(self) -> None:
        self._pool.synchronize()
        alarm.poll()

    def time(self, work: Callable[[], object], repeats: int) -> float:
        self.sync()
        return self._time(work, repeats)

    def time_cold(self, work: Callable[[], object], reset: Callable[[], None]) -> float:
        # Clearing memory empties the cache, and keeps the GPU busy until all the work has been queued.
        nbytes = 2 * self.context.cache_bytes()
        memory, address = self.allocate(nbytes)
        reset()
        start = time.perf_counter()
        work()
        queueing = time.perf_counter() - start
        reset()
        for _ in range(min(1 + int(1.5 * queueing * _FASTEST_CLEAR / nbytes), _MOST_CLEARS)):
            memory.clear(address, nbytes)
        return self._time(work, 1)

    def _time(self, work: Callable[[], object], repeats: int) -> float:
        stream = self.current_stream()
        start = self.event(stream)
        for _ in range(repeats):
            work()
        return self.event(stream).seconds_since(start)

    def _unload(self) -> None:
        count = len(self._unused)
        self.sync()  # their last runs, and what those report, come first
        for _ in range(min(count, len(self._unused))):
            module, first_site = self._unused.popleft()
            self.context.call(self.context.driver.unload, module)
            self.mailbox.forget(first_site)


class StreamExecutable(Executable):
    def __init__(self, device: StreamDevice, source: CppSource, function: int, first_site: int) -> None:
        self.source = source
        self.function = function
        self._device = device
        self._context = device.context
        self._hidden = [device.mailbox.report, device.mailbox.flag, first_site]

    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        program = self.source.program
        self.record(Tape(), program, grid, words_of(program, args), stream)

    def resident_cubes(self) -> int:
        units, shared_bytes = self.source.grid.cube_units, self.source.shared_bytes
        each = self._context.call(self._context.driver.occupancy, self.function, units, shared_bytes)
        return max(each, 1) * self._device.target.processors

    def values(self, tape: Tape, words: Mapping[Buffer | Parameter, Int]) -> list[Int]:
        """What the kernel takes before its grid's words."""
        values = [
            tape.word(word).single()
            if isinstance(param, Parameter) and param.value.dtype is dtypes.f32
            else word
            for param, word in words.items()
        ]
        return values + self._hidden

    def record(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> None:
        self.prepare(tape, program, grid, words, stream)()

    def prepare(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> Callable[[], None]:
        displaced = self._context.record_displaced(tape)
        if stream and self._is_capturing(tape, stream, displaced is None):
            self._device.captured.add(self)
        calls = self._device.launches(tape, self, grid, dict(zip(program.params, words, strict=True)), stream)
        return partial(self._issue, tape, calls, displaced)

    def _issue(self, tape: Tape, calls: Sequence[Call], displaced: int | None) -> None:
        tape.commit()
        failed = self._fail if displaced is None else partial(self._leave_and_fail, displaced)
        if displaced is not None:
            self._context.record_enter(tape)
        for function, *args in calls:
            tape.call_blocking(int(function), *args, failed=failed)
        if displaced is not None:
            self._context.record_leave(tape, displaced)

    def _is_capturing(self, tape: Tape, stream: Int, is_current: bool) -> bool:
        if is_current:
            return self._context.record_is_capturing(tape, stream)
        return bool(tape.call(self._context.is_capturing, stream).pin())

    def _fail(self, status: int) -> None:
        raise self._context.driver.error_for(status, f"the launch of {self.source.program.name}")

    def _leave_and_fail(self, displaced: int, status: int) -> None:
        self._context.record_leave(Tape(), displaced)
        self._fail(status)
