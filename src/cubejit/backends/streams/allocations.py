"""Memory from the driver's stream-ordered pool."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from cubejit.backends.streams.context import Context, Handle
from cubejit.device.memory import Memory
from cubejit.errors import KernelError, LaunchError

_KEPT_BYTES = 1 << 30  # of free memory; the rest goes back to the driver, for other frameworks
_RETIRED_BYTES = 1 << 28  # that may wait for a synchronisation before an allocation makes one
_LEAST_BYTES = 1 << 16  # that a retired allocation counts as, which bounds their number


class StreamMemory(Memory):
    """Belongs to one stream at a time: the next one to use it first waits for that."""

    def __init__(self, context: Context, owner: object) -> None:
        super().__init__(owner)
        self.context = context
        self.is_shared = False  # whether other streams may use it too
        self._move_to(context.stream())

    def use_on(self, stream: int) -> None:
        if stream == self.stream:
            return
        self.is_shared = True  # another thread may be about to use the old stream; a graph may run on any
        if not self.context.is_capturing(stream):
            self.context.order(self.stream, stream)
            self._move_to(stream)

    def share(self, stream: int | None) -> None:
        self.is_shared = True
        if stream != -1:  # DLPack's way to ask for no ordering
            consumer = 0 if stream in (None, 1) else stream
            if not self.context.is_capturing(consumer):
                self.context.order(self.stream, consumer)

    def read(self, address: int, into: int, nbytes: int) -> None:
        self._copy(into, address, nbytes)

    def write(self, address: int, source: int, nbytes: int) -> None:
        self._copy(address, source, nbytes)

    def clear(self, address: int, nbytes: int) -> None:
        self.context.call(self.context.driver.fill, address, 0, nbytes, self.context.stream())

    def _copy(self, into: int, source: int, nbytes: int) -> None:
        stream = _uncaptured_stream(self.context, "copy to or from the host")
        self.use_on(stream)
        with self.context.current():
            self.context.driver.copy(into, source, nbytes, stream)
            self.context.driver.wait_for_stream(stream)

    def _move_to(self, stream: int) -> None:
        self.stream = stream
        self._stream_owner = self.context.cupy_stream()  # CuPy destroys a stream with its last reference


class _Allocated(StreamMemory):
    def __init__(self, pool: Pool, address: int, nbytes: int) -> None:
        super().__init__(pool.context, None)
        self._pool, self.address, self.nbytes = pool, address, nbytes

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._pool.release(self)


class _Borrowed(StreamMemory):
    def __init__(self, pool: Pool, owner: object) -> None:
        super().__init__(pool.context, owner)
        self._pool = pool

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._pool.hold(self.owner, self.stream)


class Pool:
    """One GPU's memory. Nothing is reused, or given back to its lender, while queued work may need it."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._handle = context.call(context.driver.new_pool, context.ordinal)
        context.call(context.driver.keep_free, self._handle, _KEPT_BYTES)
        self._lock = threading.RLock()  # finalisers run at any moment, also under it
        self._retired: list[int] = []  # addresses that only a wait for the whole device makes safe to free
        self._retired_bytes = 0
        self._held: deque[tuple[Handle, object]] = deque()
        self._captured: dict[int, object] = {}  # a graph may use these at any time

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        stream = _uncaptured_stream(self.context, "allocate, or launch on host arrays,")
        if self._retired_bytes > _RETIRED_BYTES:
            self.synchronize()
        allocate = self.context.driver.allocate_from
        for _ in range(2):
            try:
                address = int(self.context.call(allocate, nbytes, self._handle, stream))
                return _Allocated(self, address, nbytes), address
            except MemoryError:
                self.synchronize()
        raise MemoryError(f"{self.context.name} has no room for {nbytes:,} more bytes")

    def borrow(self, owner: object) -> Memory:
        return _Borrowed(self, owner)

    def release(self, memory: _Allocated) -> None:
        context = self.context
        with suppress(KernelError, LaunchError):  # a fault or a fork has taken the memory; other calls say so
            if memory.is_shared or any(map(context.is_capturing, {memory.stream, context.stream()})):
                with self._lock:
                    self._retired.append(memory.address)
                    self._retired_bytes += max(memory.nbytes, _LEAST_BYTES)
            else:
                context.call(context.driver.free, memory.address, memory.stream)

    def hold(self, owner: object, stream: int) -> None:
        if self.context.is_capturing(stream):
            self._captured[id(owner)] = owner
            return
        with self.context.current():
            self._held.append((self.context.event(stream), owner))
            self._drop_held()

    def synchronize(self) -> None:
        """Waits for the whole device, and frees what was waiting for that."""
        with self._lock:
            retired, self._retired, self._retired_bytes = self._retired, [], 0
        with self.context.current():
            self.context.driver.wait_for_all()
            for address in retired:
                self.context.driver.free(address, 0)
            self._drop_held()

    def _drop_held(self) -> None:
        with self._lock:
            while self._held:
                event, _ = entry = self._held.popleft()
                if not self.context.driver.has_passed(event):
                    self._held.appendleft(entry)
                    return
                self.context.driver.destroy_event(event)


def _uncaptured_stream(context: Context, action: str) -> int:
    stream = context.stream()
    if context.is_capturing(stream):
        raise LaunchError(
            f"cannot {action} while a graph is captured; do it before the capture, "
            "or use arrays of the framework that captures"
        )
    return stream
