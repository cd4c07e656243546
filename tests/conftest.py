"""The `device` and `hopper` fixtures, the `gpu` marker, and a private cache folder."""

import copy
import functools
import os
from pathlib import Path

import pytest

import cubejit as cj
from cubejit.device.device import HostDevice
from cubejit.frontend import deep_recursion
from cubejit.runtime import cache, catalog


class CudaWithoutGpu(HostDevice):
    """Runs kernels on another device, once `trace_twice` has made a cubin of each."""

    def __init__(self, runner):
        super().__init__("cuda", copy.copy(runner.compiler))
        self.compiler.target = copy.copy(self.target)
        self.runner = runner

    def load(self, source, binary):
        return self.runner.load(source, binary)

    def trace_twice(self, patch):
        cuda, trace = catalog.compiler_for("cuda:sm_90"), cj.Kernel._trace

        def trace_for_both(kernel, target, *launch):
            if target is self.target:
                program = trace(kernel, cuda.target, *launch)
                with deep_recursion():
                    source = cuda.generate(program)
                assert cache.binary_for(cuda, source).startswith(b"\x7fELF")
            return trace(kernel, target, *launch)

        patch.setattr(cj.Kernel, "_trace", trace_for_both)


@functools.cache
def missing_gpu():
    """Why no GPU can be used, or None."""
    try:
        cj.device("cuda")
    except cj.LaunchError as reason:
        return str(reason)
    return None


@functools.cache
def open_device(name, runner):
    if name == "cuda" and missing_gpu():
        return CudaWithoutGpu(cj.device(runner))
    return cj.device(name)


def as_current(name, runner, monkeypatch):
    with open_device(name, runner) as current:
        if isinstance(current, CudaWithoutGpu):
            current.trace_twice(monkeypatch)
        yield current
        current.sync()


@pytest.fixture(params=["cpu", "sim", "cuda"])
def device(request, monkeypatch):
    """Each device in turn, made the current one. Without a GPU, the values of "cuda" come from the CPU."""
    yield from as_current(request.param, "cpu", monkeypatch)


@pytest.fixture(params=["sim", "cuda"])
def hopper(request, monkeypatch):
    """Like `device`, for Hopper's features. Without a GPU, the values of "cuda" come from the simulator."""
    if request.param == "cuda" and not missing_gpu() and not cj.device("cuda").target.has("wgmma"):
        pytest.skip("this GPU is no Hopper")
    yield from as_current(request.param, "sim", monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("PYTHONPATH", str(Path(cj.__file__).parents[1]), os.pathsep)  # for subprocesses
        patch.delenv("CUBEJIT_DEVICE", raising=False)
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        pytest.skip(missing_gpu())
