"""The CUDA driver: loading it, calling it, and its contexts."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from cubejit.backends.streams.bindings import NOT_READY, Bindings
from cubejit.backends.streams.context import Context, Driver, Handle, ask
from cubejit.device.hardware import Hardware
from cubejit.device.tape import Int, Tape

_ABI = 12000  # the version of the functions that are called by address


def _explain(status: int) -> str:
    code = api().CUresult(status)
    return f"{api().cuGetErrorString(code)[1].decode()} ({code.name})"


BINDINGS = Bindings(
    "cuda", "cuda.bindings.driver", "cuInit", "NVIDIA's driver", "install version 580 or later", _explain
)
api, call, error_for = BINDINGS.api, BINDINGS.call, BINDINGS.error_for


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


def _new_pool(ordinal: int) -> Handle:
    cuda = api()
    properties = cuda.CUmemPoolProps()
    properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    return call("cuMemPoolCreate", properties)


def _keep_free(pool: Handle, nbytes: int) -> None:
    threshold = api().CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, threshold, api().cuuint64_t(nbytes))


def _new_host_word() -> Handle:
    return call("cuMemHostAlloc", 8, api().CU_MEMHOSTALLOC_PORTABLE | api().CU_MEMHOSTALLOC_DEVICEMAP)


def _new_event(timed: bool) -> Handle:
    return call("cuEventCreate", 0 if timed else int(api().CUevent_flags.CU_EVENT_DISABLE_TIMING))


def _relaxed() -> Handle:
    return api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def _load(binary: bytes, entry: bytes, shared_bytes: int) -> tuple[Handle, Handle]:
    module = call("cuModuleLoadData", binary)
    function = call("cuModuleGetFunction", module, entry)
    if shared_bytes:
        limit = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, limit, shared_bytes)
    return module, function


class CudaContext(Context):
    """A GPU's primary context."""

    backend = "cuda"
    driver = Driver(
        allocate=partial(call, "cuMemAlloc"),
        new_pool=_new_pool,
        keep_free=_keep_free,
        allocate_from=partial(call, "cuMemAllocFromPoolAsync"),
        free=partial(call, "cuMemFreeAsync"),
        copy=partial(call, "cuMemcpyAsync"),
        fill=partial(call, "cuMemsetD8Async"),
        new_host_word=_new_host_word,
        map_host=lambda word: call("cuMemHostGetDevicePointer", word, 0),
        new_stream=lambda: call("cuStreamCreate", int(api().CUstream_flags.CU_STREAM_NON_BLOCKING)),
        is_capturing=partial(call, "cuStreamIsCapturing"),
        wait_for_stream=partial(call, "cuStreamSynchronize"),
        wait_for_all=partial(call, "cuCtxSynchronize"),
        new_event=_new_event,
        record=partial(call, "cuEventRecord"),
        has_passed=lambda event: bool(api().cuEventQuery(event)[0] != NOT_READY),
        queue_wait=lambda stream, event: call("cuStreamWaitEvent", stream, event, 0),
        wait_for_event=partial(call, "cuEventSynchronize"),
        milliseconds=partial(call, "cuEventElapsedTime"),
        destroy_event=partial(call, "cuEventDestroy"),
        begin_capture=lambda stream: call("cuStreamBeginCapture", stream, _relaxed()),
        end_capture=partial(call, "cuStreamEndCapture"),
        instantiate=lambda captured: call("cuGraphInstantiate", captured, 0),
        destroy_captured=partial(call, "cuGraphDestroy"),
        launch_graph=partial(call, "cuGraphLaunch"),
        destroy_graph=partial(call, "cuGraphExecDestroy"),
        load=_load,
        unload=partial(call, "cuModuleUnload"),
        occupancy=partial(call, "cuOccupancyMaxActiveBlocksPerMultiprocessor"),
        error_for=error_for,
    )

    def __init__(self, ordinal: int) -> None:
        BINDINGS.check_ordinal(ordinal, call("cuDeviceGetCount"))
        self.ordinal = ordinal
        self._device = call("cuDeviceGet", ordinal)
        self.handle = call("cuDevicePrimaryCtxRetain", self._device)

    def hardware(self) -> Hardware:
        model = call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        return Hardware(model, int(call("cuDeviceTotalMem", self._device)))

    def attribute(self, name: str) -> int:
        attribute = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._device))

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self.handle)
        mode = call("cuThreadExchangeStreamCaptureMode", _relaxed())
        try:
            yield
        finally:
            api().cuThreadExchangeStreamCaptureMode(mode)
            api().cuCtxPopCurrent()

    def cache_bytes(self) -> int:
        return self.attribute("L2_CACHE_SIZE")

    def record_displaced(self, tape: Tape) -> int | None:
        """A thread that has no context gets this one, as it would from any framework."""
        own, current = int(self.handle), int(ask(tape, address("cuCtxGetCurrent")))
        if not current:
            tape.call_c(address("cuCtxSetCurrent"), own)
        return None if current in (0, own) else current

    def record_enter(self, tape: Tape) -> None:
        tape.call_c(address("cuCtxPushCurrent"), int(self.handle))

    def record_leave(self, tape: Tape, displaced: int) -> None:
        ask(tape, address("cuCtxPopCurrent"))

    def record_is_capturing(self, tape: Tape, stream: Int) -> bool:
        return bool(ask(tape, address("cuStreamIsCapturing"), stream))

    def cupy_stream(self) -> Any:
        cupy = sys.modules.get("cupy")
        return cupy and cupy.cuda.get_current_stream(self.ordinal)

    @contextmanager
    def cupy_on_stream(self, stream: int) -> Iterator[None]:
        with ExitStack() as block:
            if cupy := sys.modules.get("cupy"):
                block.enter_context(cupy.cuda.Device(self.ordinal))
                with warnings.catch_warnings(action="ignore"):  # its successor is only in CuPy 14
                    theirs = cupy.cuda.ExternalStream(stream, self.ordinal)
                block.enter_context(theirs)
            yield
