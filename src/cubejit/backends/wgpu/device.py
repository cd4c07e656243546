"""A WebGPU adapter as a device."""

import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from cubejit.backends.wgpu.adapter import translated
from cubejit.backends.wgpu.compiler import WgslCompiler, WgslSource
from cubejit.backends.wgpu.executable import WgpuExecutable
from cubejit.backends.wgpu.memory import Pool, WgpuMemory
from cubejit.backends.wgpu.queue import Queue
from cubejit.device import alarm, reports
from cubejit.device.backend import Executable, Source
from cubejit.device.device import Device
from cubejit.device.hardware import Hardware
from cubejit.device.mailbox import SITE_BITS, Mailbox
from cubejit.device.memory import ALIGNMENT, Memory
from cubejit.errors import KernelError, LaunchError
from cubejit.targets import Target

_DLPACK_WEBGPU = 15
_LARGEST_BINDING = 1 << 31  # bytes; offsets have 32 bits
_UNUSED_KERNELS = 64  # whose sites may stay known; forgetting them waits for the adapter


class WgpuDevice(Device):
    dlpack_device = (_DLPACK_WEBGPU, 0)

    def __init__(self, gpu: Any, target: Target) -> None:
        super().__init__("wgpu", WgslCompiler(target))
        self.gpu = gpu
        self.groups: dict[Hashable, tuple[Any, Any]] = {}  # pipelines and bindings, by kernel and addresses
        self.queue = Queue(gpu, lambda: self.mailbox.look())
        self.mailbox: _Mailbox = _Mailbox(gpu, self.queue)
        self.pool = Pool(gpu, self.queue, self.groups.clear)
        self._unused: deque[int] = deque()

    @property
    def largest_binding(self) -> int:
        return int(min(self.gpu.limits["max-storage-buffer-binding-size"], _LARGEST_BINDING) & -ALIGNMENT)

    @property
    def most_bindings(self) -> int:
        return int(self.gpu.limits["max-storage-buffers-per-shader-stage"])

    def hardware(self) -> Hardware:
        limits = {
            "bytes per buffer": self.pool.largest,
            "bytes per binding": self.largest_binding,
            "bindings per kernel": self.most_bindings,
        }
        info = self.gpu.adapter.info
        return Hardware(
            f"{info['device']} through {info['backend_type']}", None, limits
        )  # WebGPU does not tell

    def load(self, source: Source, binary: bytes) -> Executable:
        assert isinstance(source, WgslSource)
        with self.queue.lock:
            if (count := len(self._unused)) > _UNUSED_KERNELS:
                self.sync()  # their last runs, and what those report, come first
                self.groups.clear()
                for _ in range(count):
                    self.mailbox.forget(self._unused.popleft())
        first_site = self.mailbox.register(source.shader.sites)
        executable = WgpuExecutable(self, source, first_site >> SITE_BITS)
        weakref.finalize(executable, self._unused.append, first_site)
        return executable

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        return self.pool.allocate(nbytes)

    def borrow(self, owner: object, briefly: bool = False) -> Memory:
        return WgpuMemory(self.pool, owner)

    def sync(self) -> None:
        self.queue.wait()
        alarm.poll()

    def time(self, work: Callable[[], object], repeats: int) -> float:
        def repeated() -> None:
            for _ in range(repeats):
                work()

        taken = self.queue.time(repeated)
        self.sync()
        return taken


class _Mailbox(Mailbox):
    """A kernel cannot write to the host, so the host looks whenever the adapter has fallen idle."""

    def __init__(self, gpu: Any, queue: Queue) -> None:
        self._gpu, self._queue = gpu, queue
        nbytes = 8 * (reports.LOG + reports.LOG_WORDS)
        self.report = gpu.create_buffer(size=nbytes, usage="STORAGE|COPY_SRC|COPY_DST")
        super().__init__()

    def look(self) -> None:
        if any(self.read(0, reports.FAILURE)):
            alarm.ring()

    def empty(self) -> KernelError | None:
        with self._queue.lock:
            self._queue.finish()
            return super().empty()

    def close(self) -> None:
        self._queue.lock.acquire()  # for good: the watcher must be outside WebGPU when Python ends
        self._queue.wait()

    def read(self, start: int, count: int) -> list[int]:
        with translated(LaunchError, "WebGPU could not read the kernels' report"):
            words = np.frombuffer(self._gpu.queue.read_buffer(self.report, 8 * start, 8 * count), np.uint64)
        numbers: list[int] = words.tolist()
        return numbers

    def clear(self, start: int, count: int) -> None:
        self._gpu.queue.write_buffer(self.report, 8 * start, bytes(8 * count))
