"""Drives the HIP device against a stand-in for two GPUs, whose memory is the host's. test_device.py runs it.

Every call first goes to AMD's real bindings, which convert its arguments and find no GPU. The stand-in then
supplies as many results as they gave.
"""

# ruff: noqa: E402
from rocm.bindings import hip

hip.hipInit(0)  # before NumPy brings in an older C++ library than conda-forge's runtime needs

import ctypes
import inspect
import re
import struct
from functools import cache
from importlib import resources
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.hip import runtime
from cubejit.device import dlpack, reports
from cubejit.runtime import frameworks
from cubejit.runtime.operands import TorchTensor

DECLARATIONS = (resources.files("rocm.bindings") / "cyhip.pxd").read_text()
RELAXED = hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed


class Runtime:
    def __init__(self):
        self.calls, self.launches, self.kept = [], [], []
        self.current = self.mode = self.launch_status = 0
        self.address = runtime.address

    def __getattr__(self, name):
        if not callable(real := getattr(hip, name)) or isinstance(real, type) or "Error" in name:
            return real

        def call(*args):
            _, *results = real(*args)
            self.calls.append((name, *args))
            answer = getattr(self, f"_{name}")(*args) if hasattr(Runtime, f"_{name}") else len(self.calls)
            return hip.hipError_t.hipSuccess, *[answer] * len(results)

        return call

    def native(self, name):
        assert self.address(name), f"the library has no {name}"
        function = getattr(self, f"_c_{name}")
        declared = re.findall(r"(\w+)\s*(?:,|$)", re.search(rf" {name}\((.*?)\)", DECLARATIONS)[1])
        assert [word.lower() for word in declared] == [
            word.replace("_", "") for word in inspect.signature(function).parameters
        ], declared
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * len(declared))
        self.kept.append(prototype(lambda *args: function(*args) or 0))
        return ctypes.cast(self.kept[-1], ctypes.c_void_p).value

    def _c_hipGetDevice(self, device_id):
        ctypes.c_int.from_address(device_id).value = self.current

    def _c_hipSetDevice(self, device_id):
        self.current = device_id

    def _c_hipStreamIsCapturing(self, stream, p_capture_status):
        pass

    def _c_hipThreadExchangeStreamCaptureMode(self, mode):
        word = ctypes.c_int.from_address(mode)
        word.value, self.mode = self.mode, word.value

    def _c_hipModuleLaunchKernel(
        self, f, grid_dim_x, grid_dim_y, grid_dim_z, block_dim_x, block_dim_y, block_dim_z,
        shared_mem_bytes, stream, kernel_params, extra,
    ):  # fmt: skip
        sizes = grid_dim_x, grid_dim_y, grid_dim_z, block_dim_x, block_dim_y, block_dim_z
        words = [ctypes.string_at(place, 8) for place in (ctypes.c_int64 * 6).from_address(kernel_params)]
        self.launches.append(
            SimpleNamespace(
                gpu=self.current, sizes=sizes, shared=shared_mem_bytes, stream=stream, words=words
            )
        )
        return self.launch_status

    _hipSetDevice = _c_hipSetDevice

    def _hipGetDevice(self):
        return self.current

    def _hipGetDeviceCount(self):
        return 3

    def _hipGetDeviceProperties(self, ordinal):
        name = ["gfx942:sramecc+:xnack-", "gfx1100", "gfx950"][ordinal]
        fields = {"gcnArchName": name, "multiProcessorCount": 7, "l2CacheSize": 1 << 12}
        fields |= {"name": "Radeon", "totalGlobalMem": 1 << 34}
        assert all(type(getattr(hip.hipDeviceProp_t(), key)) is type(value) for key, value in fields.items())
        return SimpleNamespace(**fields)

    def _hipMalloc(self, nbytes, *_):
        self.kept.append(np.full(nbytes + 256, 7, np.uint8))
        return self.kept[-1].ctypes.data + 255 & -256

    _hipHostMalloc = _hipMallocFromPoolAsync = _hipMalloc

    def _hipHostGetDevicePointer(self, address, flags):
        return address

    def _hipMemcpyAsync(self, into, source, nbytes, kind, stream):
        assert self.mode == RELAXED
        ctypes.memmove(into, source, nbytes)

    def _hipMemsetD8Async(self, address, byte, nbytes, stream):
        ctypes.memset(address, byte, nbytes)

    def _hipEventElapsedTime(self, start, end):
        return 250.0

    def _hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(self, function, units, shared_bytes):
        return 3


@cj.kernel
def fill(x, number):
    staged = cj.shared(64, cj.f32)
    staged[cj.UNIT_POS] = number
    cj.sync_cube()
    x[cj.ABSOLUTE_POS] = staged[0]


def opening():
    targets = [cj.device(name).target for name in ("hip", "hip:1")]
    assert [(t.name, t.plane_dim, t.processors) for t in targets] == [
        ("hip:gfx942", 64, 7),
        ("hip:gfx1100", 32, 7),
    ]
    assert cj.devices()["hip"] is cj.device("hip:0")
    assert (cj.device("hip").hardware().model, cj.device("hip").hardware().memory) == ("Radeon", 1 << 34)
    for name, reason in ("hip:2", "gfx950 is not a supported"), ("hip:3", "sees 3 GPU"):
        with pytest.raises(cj.LaunchError, match=reason):
            cj.device(name)


def memory():
    gpu = cj.device("hip")
    assert gpu.array(np.arange(5.0)).numpy().tolist() == [0, 1, 2, 3, 4]
    assert gpu.zeros(3).numpy().tolist() == [0, 0, 0]
    assert (fake.current, fake.mode) == (0, 0)


def launching():
    for ordinal in 0, 1:
        x = cj.device(f"hip:{ordinal}").zeros(128)
        for number in 1.0, 2.0, 3.0:  # the last is replayed natively
            fill[2, 64](cj.static(x), cj.f32(number))
            launch = fake.launches.pop()
            assert (launch.gpu, launch.sizes, launch.shared) == (ordinal, (2, 1, 1, 64, 1, 1), 256)
            assert (launch.words[0], launch.words[1][:4]) == (
                struct.pack("q", x.address),
                struct.pack("f", number),
            )
            assert fake.current == 0
        fake.launch_status = 1
        with pytest.raises(
            cj.LaunchError, match=r"launch of fill failed: invalid argument \(hipErrorInvalidValue"
        ):
            fill[2, 64](cj.static(x), cj.f32(1))
        assert fake.current == 0
        fake.launch_status = 0
        fake.launches.clear()


def large_grids():
    gpu = cj.device("hip")
    fill[2**27, 64](cj.static(gpu.zeros(128)), cj.f32(1))
    assert [launch.sizes[0] for launch in fake.launches] == [2**26 - 1, 2**26 - 1, 2]
    assert [struct.unpack("q", launch.words[5])[0] for launch in fake.launches] == [0, 2**26 - 1, 2**27 - 2]
    fill[gpu.zeros(1, cj.i32), 64](cj.static(gpu.zeros(128)), cj.f32(1))
    assert fake.launches[-1].sizes[0] == 3 * 7


def late_failures():
    gpu = cj.device("hip")
    fill[3, 64](cj.static(gpu.zeros(128)), cj.f32(1))
    report, flag, first_site = struct.unpack("3q", b"".join(fake.launches[-1].words[2:5]))
    words = (ctypes.c_int64 * reports.LOG).from_address(report)
    words[reports.CLAIMED], words[reports.FAILURE], words[reports.FAILURE + 1] = 1, first_site, 130
    ctypes.c_int64.from_address(flag).value = 1
    with pytest.raises(cj.BoundsError, match="130"):
        gpu.sync()


def streams():
    gpu = cj.device("hip")
    x = gpu.zeros(128)
    with mock.patch.object(gpu.context, "stream", lambda: 0x5000):
        fill[1, (64, 1)](cj.static(x), 1.0)
    assert fake.launches[-1].stream == 0x5000
    assert any(call[:2] == ("hipStreamWaitEvent", 0x5000) for call in fake.calls)
    assert gpu.time(lambda: None, 2) == gpu.time_cold(lambda: None, lambda: None) == 0.25


def graphs():
    x, side = cj.device("hip").zeros(128), cj.Stream("hip")
    with cj.Graph() as graph:
        fill[2, 64](cj.static(x), cj.f32(1))
    (capturing,) = (call[1] for call in fake.calls if call[0] == "hipStreamBeginCapture")
    assert fake.launches[-1].stream == capturing != side.handle
    with side:
        graph.replay()
    assert [call[2] for call in fake.calls if call[0] == "hipGraphLaunch"] == [side.handle]
    assert side.record().is_done()


def frameworks_on_rocm():
    class Lender:
        def __dlpack_device__(self):
            return 10, 1  # kDLROCM

        def __dlpack__(self, stream, **options):
            assert stream == 0  # ROCm has no stream 1
            return x.__dlpack__(stream=stream, **options)

    x = cj.device("hip:1").zeros(128)
    assert x.__dlpack_device__() == (dlpack.ROCM, 1)
    fill[2, 64](Lender(), 1.0)
    assert (fake.launches[-1].gpu, fake.launches[-1].words[0]) == (1, struct.pack("q", x.address))
    torch = mock.Mock(_C=mock.Mock(_cuda_getCurrentRawStream=lambda ordinal: 0x6000 + ordinal))
    with mock.patch.dict("sys.modules", torch=torch):
        frameworks.allocator(TorchTensor, x.device, (3,), cj.f32, False)
        torch.device.assert_called_once_with("cuda", 1)
        assert x.device.current_stream() == 0x6001
        torch.version.hip = None  # its streams are then NVIDIA's
        assert x.device.current_stream() == 0


fake = Runtime()
runtime.BINDINGS.module, runtime.address = fake, cache(fake.native)
for scenario in opening, memory, launching, large_grids, late_failures, streams, graphs, frameworks_on_rocm:
    scenario()
cj.device("hip").context.driver.unload((1, b""))
used = set(re.findall(r'(?:call\("|\(\)\.)(hip[A-Z]\w+)[("]', inspect.getsource(runtime)))
unchecked = {name for name in used if "Error" not in name} - {name for name, *_ in fake.calls}
assert not unchecked, unchecked
