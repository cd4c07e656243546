"""The HIP runtime: loading it, calling it, and choosing its current GPU."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from cubejit.backends.streams.bindings import NOT_READY, Bindings
from cubejit.backends.streams.context import Context, Driver, Handle, ask
from cubejit.device.hardware import Hardware
from cubejit.device.tape import Int, Tape


def _explain(status: int) -> str:
    code = api().hipError_t(status)
    api().hipGetLastError()  # or else PyTorch would take it for its own
    return f"{api().hipGetErrorString(code)[1]} ({code.name})"


BINDINGS = Bindings(
    "hip",
    "rocm.bindings.hip",
    "hipInit",
    "AMD's runtime",
    "install ROCm 6.3 or later, and set ROCM_PATH",
    _explain,
)
api, call, error_for = BINDINGS.api, BINDINGS.call, BINDINGS.error_for


@cache
def address(name: str) -> int:
    """Where a function is, for native code to call, in the library that the bindings use."""
    from rocm.bindings.util.paths import get_library_path

    return ctypes.cast(ctypes.CDLL(get_library_path("amdhip64").decode())[name], ctypes.c_void_p).value or 0


def _by_address(name: str, *args: int, given: int = 0) -> int:
    """What a function leaves in the enumeration that its last argument points to.

    The bindings cannot give it a value first, and raise ValueError if a failure leaves it unset.
    """
    word, prototype = (
        ctypes.c_int(given),
        ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (len(args) + 1)),
    )
    if status := prototype(address(name))(*args, ctypes.byref(word)):
        raise error_for(status, name)
    return word.value


def _new_pool(ordinal: int) -> Handle:
    hip = api()
    properties = hip.hipMemPoolProps()
    properties.allocType = hip.hipMemAllocationType.hipMemAllocationTypePinned
    properties.location.type = hip.hipMemLocationType.hipMemLocationTypeDevice
    properties.location.id = ordinal
    return call("hipMemPoolCreate", properties)


def _keep_free(pool: Handle, nbytes: int) -> None:
    attribute, threshold = api().hipMemPoolAttr.hipMemPoolAttrReleaseThreshold, ctypes.c_uint64(nbytes)
    call("hipMemPoolSetAttribute", pool, attribute, ctypes.addressof(threshold))


def _copy(into: int, source: int, nbytes: int, stream: Handle) -> None:
    call("hipMemcpyAsync", into, source, nbytes, api().hipMemcpyKind.hipMemcpyDefault, stream)


def _new_host_word() -> Handle:
    hip = api()
    return call(
        "hipHostMalloc", 8, hip.hipHostMallocPortable | hip.hipHostMallocMapped | hip.hipHostMallocCoherent
    )


def _has_passed(event: Handle) -> bool:
    if is_pending := api().hipEventQuery(event)[0] == NOT_READY:
        api().hipGetLastError()
    return not is_pending


def _relaxed() -> Handle:
    return api().hipStreamCaptureMode.hipStreamCaptureModeRelaxed


def _load(binary: bytes, entry: bytes, shared_bytes: int) -> tuple[Handle, Handle]:
    module = call("hipModuleLoadData", binary)
    # The runtime may read the binary for as long as the module is loaded.
    return (module, binary), call("hipModuleGetFunction", module, entry)


class HipContext(Context):
    backend = "hip"
    driver = Driver(
        allocate=partial(call, "hipMalloc"),
        new_pool=_new_pool,
        keep_free=_keep_free,
        allocate_from=partial(call, "hipMallocFromPoolAsync"),
        free=partial(call, "hipFreeAsync"),
        copy=_copy,
        fill=partial(call, "hipMemsetD8Async"),
        new_host_word=_new_host_word,
        map_host=lambda word: call("hipHostGetDevicePointer", word, 0),
        new_stream=lambda: call("hipStreamCreateWithFlags", api().hipStreamNonBlocking),
        is_capturing=partial(_by_address, "hipStreamIsCapturing"),
        wait_for_stream=partial(call, "hipStreamSynchronize"),
        wait_for_all=partial(call, "hipDeviceSynchronize"),
        new_event=lambda timed: call("hipEventCreateWithFlags", 0 if timed else api().hipEventDisableTiming),
        record=partial(call, "hipEventRecord"),
        has_passed=_has_passed,
        queue_wait=lambda stream, event: call("hipStreamWaitEvent", stream, event, 0),
        wait_for_event=partial(call, "hipEventSynchronize"),
        milliseconds=partial(call, "hipEventElapsedTime"),
        destroy_event=partial(call, "hipEventDestroy"),
        begin_capture=lambda stream: call("hipStreamBeginCapture", stream, _relaxed()),
        end_capture=partial(call, "hipStreamEndCapture"),
        instantiate=lambda captured: call("hipGraphInstantiateWithFlags", captured, 0),
        destroy_captured=partial(call, "hipGraphDestroy"),
        launch_graph=partial(call, "hipGraphLaunch"),
        destroy_graph=partial(call, "hipGraphExecDestroy"),
        load=_load,
        unload=lambda module: call("hipModuleUnload", module[0]),
        occupancy=partial(call, "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"),
        error_for=error_for,
    )

    def __init__(self, ordinal: int) -> None:
        BINDINGS.check_ordinal(ordinal, call("hipGetDeviceCount"))
        self.ordinal = ordinal
        self.properties = call("hipGetDeviceProperties", ordinal)

    @contextmanager
    def current(self) -> Iterator[None]:
        displaced = call("hipGetDevice")
        call("hipSetDevice", self.ordinal)
        exchange = partial(_by_address, "hipThreadExchangeStreamCaptureMode")
        mode = exchange(given=_relaxed())
        try:
            yield
        finally:
            exchange(given=mode)
            api().hipSetDevice(displaced)

    def hardware(self) -> Hardware:
        return Hardware(str(self.properties.name), int(self.properties.totalGlobalMem))

    def cache_bytes(self) -> int:
        return int(self.properties.l2CacheSize)

    def record_displaced(self, tape: Tape) -> int | None:
        current = int(ask(tape, address("hipGetDevice")))
        return None if current == self.ordinal else current

    def record_enter(self, tape: Tape) -> None:
        tape.call_c(address("hipSetDevice"), self.ordinal)

    def record_leave(self, tape: Tape, displaced: int) -> None:
        tape.call_c(address("hipSetDevice"), displaced)

    def record_is_capturing(self, tape: Tape, stream: Int) -> bool:
        return bool(ask(tape, address("hipStreamIsCapturing"), stream))
