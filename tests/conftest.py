"""The `device` fixture, the `gpu` marker, and a private cache folder."""

import copy
import functools

import pytest

import cubejit as cj
from cubejit.device.backend import Compiler
from cubejit.device.device import HostDevice
from cubejit.runtime import cache, catalog


class CompiledForCuda(Compiler):
    """Compiles each kernel to a cubin, and hands on the CPU's code for it."""

    def __init__(self):
        self.cuda = catalog.compiler_for("cuda:sm_90")
        self.cpu = cj.device("cpu").compiler
        self.target = self.cuda.target

    def generate(self, program):
        assert cache.binary_for(self.cuda, self.cuda.generate(copy.deepcopy(program))).startswith(b"\x7fELF")
        return self.cpu.generate(program)

    def assemble(self, source):
        return self.cpu.assemble(source)


class CudaWithoutGpu(HostDevice):
    def load(self, source, binary):
        return cj.device("cpu").load(source, binary)


@functools.cache
def missing_gpu():
    """Why no GPU can be used, or None."""
    try:
        cj.device("cuda")
    except cj.LaunchError as reason:
        return str(reason)
    return None


@functools.cache
def open_device(name):
    if name == "cuda" and missing_gpu():
        return CudaWithoutGpu("cuda", CompiledForCuda())
    return cj.device(name)


@pytest.fixture(params=["cpu", "sim", "cuda"])
def device(request):
    """Each device in turn, made the current one."""
    with open_device(request.param) as current:
        yield current
        current.sync()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.delenv("CUBEJIT_DEVICE", raising=False)
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        pytest.skip(missing_gpu())
