"""Gathers launches into batches, and watches for their end so that reports arrive unasked."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cubejit.backends.wgpu.adapter import translated
from cubejit.backends.wgpu.native import Launch, Native
from cubejit.device import alarm, forks
from cubejit.errors import LaunchError

_BATCH_BYTES = 1 << 16  # of the launches' words; also the most that one launch has
_BATCHES_AHEAD = 64  # of the adapter; then the host waits
_PATIENCE = 0.002  # seconds that a launch waits for others to join its batch


class _Inherited:
    """Takes the place of the lock in a forked child, where the driver's threads are gone."""

    def __enter__(self) -> None:
        raise LaunchError(f"wgpu was opened before a fork. {forks.ADVICE}")

    def __exit__(self, *error: object) -> None: ...


class Queue:
    """All work on an adapter goes through here, under `lock`, and runs in order."""

    def __init__(self, gpu: Any, when_idle: Callable[[], None]) -> None:
        self._gpu, self._native = gpu, Native(gpu)
        self._when_idle = when_idle
        self.lock: Any = threading.RLock()
        forks.in_child(lambda: setattr(self, "lock", _Inherited()))
        self.words = gpu.create_buffer(size=3 * _BATCH_BYTES, usage="UNIFORM|COPY_DST")
        self._staged = bytearray()
        self._launches: list[Launch] = []
        self._batches = 0  # since the adapter was last seen idle
        self._failure: Exception | None = None  # of a batch that the watcher submitted
        self._timestamps: dict[str, Any] | None = None  # what the next batch is to write
        self._has_work = threading.Event()
        threading.Thread(target=self._watch, name="cubejit-wgpu", daemon=True).start()

    def launch(self, pipeline: Any, group: Any, words: bytes, x: int, y: int, z: int) -> None:
        """`words` are padded to a multiple of the adapter's alignment."""
        with self.lock:
            offset = len(self._staged)
            self._staged += words
            self._launches.append((pipeline, group, offset, x, y, z))
            if not offset:
                self._has_work.set()
            elif offset >= _BATCH_BYTES:
                self.submit()
                if self._batches >= _BATCHES_AHEAD:
                    self.wait()

    def submit(self) -> None:
        with self.lock:
            launches, staged, self._launches, self._staged = self._launches, self._staged, [], bytearray()
            if launches:
                self._batches += 1
                with translated(LaunchError, "WebGPU refused a batch of launches, and none of them has run"):
                    self._gpu.queue.write_buffer(self.words, 0, staged)
                    self._gpu.queue.submit([self._native.encode(launches, self._timestamps)])
                if self._timestamps:
                    self._timestamps.pop("beginning_of_pass_write_index", None)

    @contextmanager
    def commands(self) -> Iterator[Any]:
        """An encoder whose commands follow the launches so far."""
        with self.lock:
            self.submit()
            encoder = self._gpu.create_command_encoder()
            yield encoder
            self._gpu.queue.submit([encoder.finish()])

    def finish(self) -> None:
        """Waits for all work."""
        with self.lock:
            self.submit()
            self._native.poll(wait=True)
            failure, self._failure = self._failure, None
            if failure:
                raise failure

    def wait(self) -> None:
        """Waits for all work, and rings the alarm if any has reported."""
        with self.lock:
            self.finish()
            if self._batches:
                self._batches = 0
                self._when_idle()

    def time(self, work: Callable[[], object]) -> float:
        """The seconds from the start of the first launch of `work` to the end of its last."""
        self.finish()
        stamps, before, start = None, self._timestamps, time.perf_counter()
        if "timestamp-query" in self._gpu.features:
            queries = self._gpu.create_query_set(type="timestamp", count=2)
            stamps = {"query_set": queries, "beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}
        self._timestamps = stamps
        try:
            work()
            self.finish()
        finally:
            self._timestamps = before
        if not stamps or "beginning_of_pass_write_index" in stamps:  # no clock, or no launch
            return time.perf_counter() - start
        ticks = self._gpu.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")
        with self.commands() as encoder:
            encoder.resolve_query_set(queries, 0, 2, ticks, 0)
        first, last = self._gpu.queue.read_buffer(ticks).cast("Q")
        return int(last - first) * self._native.tick()

    def _watch(self) -> None:
        while self._has_work.wait():
            time.sleep(_PATIENCE)
            with self.lock:
                try:
                    if self._launches:
                        self.submit()
                    elif not self._batches or self._native.poll(wait=False):
                        self._has_work.clear()
                        self.wait()
                except (LaunchError, MemoryError) as error:
                    self._failure = error
                    alarm.ring()
