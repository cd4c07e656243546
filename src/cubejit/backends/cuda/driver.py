"""The CUDA driver: loading it, calling it, and its contexts, streams and events."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from cubejit.device import scope
from cubejit.errors import KernelError, LaunchError

_ABI = 12000  # the version of the functions that are called by address
_OUT_OF_MEMORY = 2
_NOT_READY = 600
# A kernel's faults, after which the driver refuses all work in this process.
_FATAL = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})


@cache
def api() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise LaunchError("CUDA needs cubejit's extra for it: pip install 'cubejit[cuda]'") from error
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise LaunchError(
            "CUDA needs NVIDIA's driver, and none was found: install version 580 or later"
        ) from error
    if status:
        raise LaunchError(f"NVIDIA's driver cannot use any GPU: {status.name}")
    return driver


def call(name: str, *args: Any) -> Any:
    """Calls a function of the driver and gives its first result, if it has one."""
    status, *results = getattr(api(), name)(*args)
    if status:
        raise error_for(status, name)
    return results[0] if results else None


def error_for(status: int, action: str) -> Exception:
    code = api().CUresult(status)
    text = f"{action} failed: {api().cuGetErrorString(code)[1].decode()} ({code.name})"
    if status in _FATAL:
        return KernelError(
            f"{text}. An earlier kernel faulted, and this process can use the GPU no more; "
            "run it with bounds checks, or on cj.device('sim'), to find the line"
        )
    return MemoryError(text) if status == _OUT_OF_MEMORY else LaunchError(text)


@cache
def address(name: str) -> int:
    """Where a function of the driver is, for native code to call."""
    return int(call("cuGetProcAddress", name.encode(), _ABI, 0))


@cache
def version() -> int:
    return int(call("cuDriverGetVersion"))


def ordinal_of(pointer: int) -> int:
    """The GPU that an address belongs to. An empty array may have none."""
    attribute = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", attribute, pointer)) if pointer else 0


class Context:
    """A GPU's primary context, which every framework shares."""

    def __init__(self, ordinal: int) -> None:
        count = call("cuDeviceGetCount")
        if ordinal >= count:
            raise LaunchError(f"there is no device cuda:{ordinal}; NVIDIA's driver sees {count} GPU(s)")
        self.ordinal = ordinal
        self._device = call("cuDeviceGet", ordinal)
        self.handle = call("cuDevicePrimaryCtxRetain", self._device)

    def attribute(self, name: str) -> int:
        attribute = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._device))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the thread's context, and lets it do housekeeping while some graph is captured."""
        call("cuCtxPushCurrent", self.handle)
        relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            api().cuThreadExchangeStreamCaptureMode(mode)
            api().cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        with self.current():
            return call(name, *args)

    def stream(self) -> int:
        """That of a host function's arrays, or what PyTorch or else CuPy has made current, or the default."""
        if (inside := scope.current.get()) and inside.device.name == f"cuda:{self.ordinal}":
            return inside.stream
        torch = sys.modules.get("torch")
        if (
            torch
            and torch.cuda.is_initialized()
            and (stream := torch._C._cuda_getCurrentRawStream(self.ordinal))
        ):
            return int(stream)
        return int(self.cupy_stream().ptr) if "cupy" in sys.modules else 0

    def cupy_stream(self) -> Any:
        cupy = sys.modules.get("cupy")
        return cupy and cupy.cuda.get_current_stream(self.ordinal)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and self.call("cuStreamIsCapturing", stream))

    def order(self, first: int, then: int) -> None:
        if first != then:
            with self.current():
                event = Event(first)
                call("cuStreamWaitEvent", then, event.handle, 0)
                event.destroy()


class Event:
    """The point that a stream's queue has reached. Use it inside `Context.current`."""

    def __init__(self, stream: int, timed: bool = False) -> None:
        self.handle = call("cuEventCreate", 0 if timed else int(api().CUevent_flags.CU_EVENT_DISABLE_TIMING))
        call("cuEventRecord", self.handle, stream)

    def has_passed(self) -> bool:
        return bool(api().cuEventQuery(self.handle)[0] != _NOT_READY)

    def destroy(self) -> None:
        call("cuEventDestroy", self.handle)
