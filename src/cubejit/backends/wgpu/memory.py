"""Buffers. WebGPU shows no addresses, so ours are a buffer's number and then an offset."""

import ctypes
import itertools
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.backends.wgpu.adapter import translated
from cubejit.backends.wgpu.queue import Queue
from cubejit.device.memory import ALIGNMENT, Memory, address_of, strided
from cubejit.errors import LaunchError

OFFSET_BITS = 40
OFFSET_MASK = (1 << OFFSET_BITS) - 1

_FIRST_NUMBER = 1 << 20  # so that no address of ours is one of the host's
_SPARE_BYTES = 1 << 28  # that stay allocated for later arrays
_SPARE_BUFFERS = 256
_WORD = 4


class Pool:
    """Work runs in order, so a buffer can go to the next array as soon as the last one is gone."""

    def __init__(self, gpu: Any, queue: Queue, on_release: Callable[[], None]) -> None:
        self._gpu, self._queue, self._on_release = gpu, queue, on_release
        # Number 0 is for arrays without elements, whose addresses are small.
        self.buffers: dict[int, Any] = {0: self._create(ALIGNMENT)}
        self.largest: int = min(gpu.limits["max-buffer-size"], OFFSET_MASK) & -ALIGNMENT  # bytes of a buffer
        self._used: dict[int, int] = {}  # how many of each buffer's bytes were asked for
        self._numbers = itertools.count(_FIRST_NUMBER)
        self._free_numbers: list[int] = []
        self._returned: deque[int] = deque()  # finalisers may run at any time, and touch only this
        self._spare: dict[int, int] = {}  # sizes by number, the oldest first

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        most = self.largest
        if nbytes > most:
            raise MemoryError(f"a buffer on this WebGPU adapter holds at most {most:,} bytes, not {nbytes:,}")
        step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 5, 0))  # few sizes, so that they recur
        size = min(nbytes + step - 1 & -step, most)
        with self._queue.lock:
            while self._returned:
                returned = self._returned.popleft()
                self._spare[returned] = self.buffers[returned].size
            number = next((k for k in reversed(self._spare) if self._spare[k] == size), None) or self._add(
                size
            )
            self._spare.pop(number, None)
            self._used[number] = nbytes
            self._trim(_SPARE_BYTES)
        memory = WgpuMemory(self, None)
        weakref.finalize(memory, self._returned.append, number).atexit = False
        return memory, number << OFFSET_BITS

    def read(self, address: int, into: int, nbytes: int) -> None:
        buffer, start, end = self._words(address, nbytes)
        with self._queue.lock, translated(LaunchError, "WebGPU could not read a buffer"):
            self._queue.wait()
            if nbytes:
                words = np.frombuffer(self._gpu.queue.read_buffer(buffer, start, end - start), np.uint8)
                ctypes.memmove(into, address_of(words) + address % _WORD, nbytes)

    def write(self, address: int, data: np.ndarray[Any, Any]) -> None:
        """WebGPU copies whole words, so the bytes that share one with these are read first."""
        buffer, start, end = self._words(address, len(data))
        with self._queue.lock, translated(LaunchError, "WebGPU could not write a buffer"):
            self._queue.submit()
            if end - start > len(data):
                before, words = address % _WORD, np.empty(end - start, np.uint8)
                if before:
                    self.read(address - before, address_of(words), _WORD)
                if not self._reaches_end(address, len(data)):
                    self.read(address - before + len(words) - _WORD, address_of(words[-_WORD:]), _WORD)
                words[before : before + len(data)] = data
                data = words
            self._gpu.queue.write_buffer(buffer, start, data)

    def copy(self, into: int, source: int, nbytes: int) -> None:
        """Between any two addresses but the host's alone."""
        to_ours, from_ours = (address >> OFFSET_BITS >= _FIRST_NUMBER for address in (into, source))
        if not to_ours:
            self.read(source, into, nbytes)
        elif not nbytes:
            return
        elif not from_ours:
            self.write(into, strided(source, [nbytes], [1], 1))
        else:
            head = min(-into % _WORD, nbytes) if (into - source) % _WORD == 0 else nbytes
            words = nbytes - head & -_WORD
            with self._queue.commands() as encoder:
                (a, start, _), (b, place, _) = (self._words(at + head, words) for at in (source, into))
                encoder.copy_buffer_to_buffer(a, start, b, place, words)
            for first, last in (0, head), (head + words, nbytes):
                if len(edge := np.empty(last - first, np.uint8)):
                    self.read(source + first, address_of(edge), len(edge))
                    self.write(into + first, edge)

    def clear(self, address: int, nbytes: int) -> None:
        buffer, start, end = self._words(address, nbytes)
        if address % _WORD or (nbytes % _WORD and not self._reaches_end(address, nbytes)):
            return self.write(address, np.zeros(nbytes, np.uint8))
        with self._queue.commands() as encoder:
            encoder.clear_buffer(buffer, start, end - start)
        return None

    def _words(self, address: int, nbytes: int) -> tuple[Any, int, int]:
        offset = address & OFFSET_MASK
        return self.buffers[address >> OFFSET_BITS], offset & -_WORD, offset + nbytes + _WORD - 1 & -_WORD

    def _reaches_end(self, address: int, nbytes: int) -> bool:
        return (address & OFFSET_MASK) + nbytes >= self._used[address >> OFFSET_BITS]

    def _create(self, size: int) -> Any:
        with translated(LaunchError, f"WebGPU could not allocate {size:,} bytes"):
            return self._gpu.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")

    def _add(self, size: int) -> int:
        try:
            buffer = self._create(size)
        except MemoryError:
            self._trim(0)
            self._queue.finish()
            buffer = self._create(size)
        number = self._free_numbers.pop() if self._free_numbers else next(self._numbers)
        self.buffers[number] = buffer
        return number

    def _trim(self, most: int) -> None:
        while len(self._spare) > _SPARE_BUFFERS or sum(self._spare.values()) > most:
            number = next(iter(self._spare))
            del self._spare[number], self.buffers[number]
            self._free_numbers.append(number)
            self._on_release()


class WgpuMemory(Memory):
    def __init__(self, pool: Pool, owner: object) -> None:
        super().__init__(owner)
        self._pool = pool

    def share(self, stream: int | None) -> None:
        raise BufferError("an array on wgpu cannot be lent to another library; .numpy() copies it")

    def read(self, address: int, into: int, nbytes: int) -> None:
        self._pool.copy(into, address, nbytes)

    def write(self, address: int, source: int, nbytes: int) -> None:
        self._pool.copy(address, source, nbytes)

    def clear(self, address: int, nbytes: int) -> None:
        self._pool.clear(address, nbytes)
