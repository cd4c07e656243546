"""An NVIDIA GPU, and the kernels loaded on it."""

from __future__ import annotations

import ctypes
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cubejit.backends.cuda import driver, maps
from cubejit.backends.cuda.allocations import CudaMemory, Pool
from cubejit.backends.cuda.compiler import ENTRY, CudaCompiler, CudaSource
from cubejit.backends.cuda.driver import Context, Event
from cubejit.backends.cuda.mailbox import Mailbox
from cubejit.device import alarm, dlpack, reports
from cubejit.device.backend import Executable, Source, words_of
from cubejit.device.device import Device
from cubejit.device.memory import Memory
from cubejit.device.tape import Int, Tape, Word
from cubejit.ir import Parameter, Program, dtypes
from cubejit.targets.cuda import cuda_target

_FASTEST_CLEAR, _MOST_CLEARS = 6e12, 100  # bytes a second, and how many may delay one timing
_UNUSED_MODULES = 64  # that may stay loaded; unloading waits for the whole GPU

# The CUlaunchAttribute for programmatic stream serialisation: the kernel itself waits for the one before.
_MAY_START_EARLY = (ctypes.c_int64 * 9)(6, 1)


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        self.context = context = Context(ordinal)
        arch = 10 * context.attribute("COMPUTE_CAPABILITY_MAJOR") + context.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        target = cuda_target(arch, context.attribute("MULTIPROCESSOR_COUNT"))
        super().__init__(f"cuda:{ordinal}", CudaCompiler(target))
        self.dlpack_device = (dlpack.CUDA, ordinal)
        self.mailbox = Mailbox(context)
        self.captured: set[Executable] = set()  # a graph may run these at any time
        self._pool = Pool(context)
        self._unused: deque[tuple[Any, int]] = deque()

    def load(self, source: Source, binary: bytes) -> Executable:
        assert isinstance(source, CudaSource)
        if len(self._unused) > _UNUSED_MODULES and not self.is_capturing():
            self._unload()
        with self.context.current():
            module = driver.call("cuModuleLoadData", binary)
            function = driver.call("cuModuleGetFunction", module, ENTRY.encode())
            if source.shared_bytes:
                limit = driver.api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.call("cuFuncSetAttribute", function, limit, source.shared_bytes)
        first_site = self.mailbox.register(reports.sites(source.program))
        executable = CudaExecutable(self, source, int(function), first_site)
        weakref.finalize(executable, self._unused.append, (module, first_site))
        return executable

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        return self._pool.allocate(nbytes)

    def borrow(self, owner: object, briefly: bool = False) -> Memory:
        return CudaMemory(self.context, owner) if briefly else self._pool.borrow(owner)

    def is_capturing(self) -> bool:
        return self.context.is_capturing(self.current_stream())

    def current_stream(self) -> int:
        return self.context.stream()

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
        nbytes = 2 * self.context.attribute("L2_CACHE_SIZE")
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
        with self.context.current():
            start = Event(stream, timed=True)
        for _ in range(repeats):
            work()
        with self.context.current():
            end = Event(stream, timed=True)
            driver.call("cuEventSynchronize", end.handle)
            milliseconds: float = driver.call("cuEventElapsedTime", start.handle, end.handle)
            start.destroy()
            end.destroy()
        alarm.poll()
        return milliseconds / 1000

    def _unload(self) -> None:
        count = len(self._unused)
        self.sync()  # their last runs, and what those report, come first
        for _ in range(min(count, len(self._unused))):
            module, first_site = self._unused.popleft()
            self.context.call("cuModuleUnload", module)
            self.mailbox.forget(first_site)


class CudaExecutable(Executable):
    def __init__(self, device: CudaDevice, source: CudaSource, function: int, first_site: int) -> None:
        self._device = device
        self._source = source
        self._function = function
        self._hidden = [device.mailbox.report, device.mailbox.flag, first_site]

    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        program = self._source.program
        self.record(Tape(), program, grid, words_of(program, args), stream)

    def resident_cubes(self) -> int:
        units, shared_bytes = self._source.grid.cube_units, self._source.shared_bytes
        occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each: int = self._device.context.call(occupancy, self._function, units, shared_bytes)
        return max(each, 1) * self._device.target.processors

    def record(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> None:
        self.prepare(tape, program, grid, words, stream)()

    def prepare(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> Callable[[], None]:
        is_current = self._is_current(tape)
        if stream and self._is_capturing(tape, stream, is_current):
            self._device.captured.add(self)
        by_param = dict(zip(program.params, words, strict=True))
        values = [
            tape.word(word).single()
            if isinstance(param, Parameter) and param.value.dtype is dtypes.f32
            else word
            for param, word in by_param.items()
        ]
        values += self._hidden
        encoded = [maps.encode(tape, map, by_param) for map in self._source.maps]
        calls = [
            (self._config(tape, launch, stream), tape.pointers([*values, *launch[6:]], encoded))
            for launch in self._source.launches(grid)
        ]
        return partial(self._issue, tape, calls, is_current)

    def _issue(self, tape: Tape, calls: Sequence[tuple[Word, Word]], is_current: bool) -> None:
        tape.commit()
        if not is_current:
            tape.call_c(driver.address("cuCtxPushCurrent"), int(self._device.context.handle))
        for config, params in calls:
            failed = self._fail if is_current else self._pop_and_fail
            tape.call_blocking(
                driver.address("cuLaunchKernelEx"), config, self._function, params, 0, failed=failed
            )
        if not is_current:
            _ask(tape, "cuCtxPopCurrent")

    def _is_current(self, tape: Tape) -> bool:
        """A thread that has no context gets the device's, as it would from any framework."""
        context, current = int(self._device.context.handle), int(_ask(tape, "cuCtxGetCurrent"))
        if not current:
            tape.call_c(driver.address("cuCtxSetCurrent"), context)
        return current in (0, context)

    def _config(self, tape: Tape, launch: Sequence[Int], stream: Int) -> Word:
        """A CUlaunchConfig."""
        numbers = [*launch[:6], self._source.shared_bytes, 0]
        pairs = [low + high * (1 << 32) for low, high in zip(numbers[::2], numbers[1::2], strict=True)]
        return tape.block(
            [*pairs, stream, ctypes.addressof(_MAY_START_EARLY), int(self._source.waits_for_previous)]
        )

    def _is_capturing(self, tape: Tape, stream: Int, is_current: bool) -> bool:
        if is_current:
            return bool(_ask(tape, "cuStreamIsCapturing", stream))
        return bool(tape.call(self._device.context.is_capturing, stream).pin())

    def _fail(self, status: int) -> None:
        raise driver.error_for(status, f"the launch of {self._source.program.name}")

    def _pop_and_fail(self, status: int) -> None:
        driver.call("cuCtxPopCurrent")
        self._fail(status)


def _ask(tape: Tape, function: str, *args: Int) -> Word:
    """What a function of the driver writes through its last argument."""
    answer = tape.block([0])
    tape.call_c(driver.address(function), *args, answer)
    return tape.load(answer)
