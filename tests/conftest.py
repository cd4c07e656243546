"""The `device` and `hopper` fixtures, the `gpu` marker, the option `--amd`, and a private cache folder."""

import copy
import functools
import os
import re
from pathlib import Path

import amd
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
            # The library's paths for the CPU, which this device gets, use more shared memory than a GPU has.
            if target is self.target and not re.match(r"cubejit\.ops\.\w+\.cpu", kernel.__module__):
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
    if name == "wgpu":
        try:
            return cj.device(name)
        except cj.LaunchError as reason:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    if name == "cuda" and missing_gpu():
        return CudaWithoutGpu(cj.device(runner))
    return cj.device(name)


def as_current(name, runner, monkeypatch):
    with open_device(name, runner) as current:
        if isinstance(current, CudaWithoutGpu):
            current.trace_twice(monkeypatch)
        yield current
        current.sync()


@pytest.fixture(params=["cpu", "sim", "cuda", "wgpu"])
def device(request, monkeypatch):
    """Each device in turn, made the current one. Without a GPU, the values of "cuda" come from the CPU."""
    yield from as_current(request.param, "cpu", monkeypatch)


@pytest.fixture(params=["sim", "cuda"])
def hopper(request, monkeypatch):
    """Like `device`, for Hopper's features. Without a GPU, the values of "cuda" come from the simulator."""
    if request.param == "cuda" and not missing_gpu() and not cj.device("cuda").target.has("wgmma"):
        pytest.skip("this GPU is no Hopper")
    yield from as_current(request.param, "sim", monkeypatch)


@pytest.fixture
def webgpu(monkeypatch):
    """The WebGPU adapter, made the current device. Without one the test is skipped, and in CI it fails."""
    yield from as_current("wgpu", None, monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("PYTHONPATH", str(Path(cj.__file__).parents[1]), os.pathsep)  # for subprocesses
        patch.delenv("CUBEJIT_DEVICE", raising=False)
        yield


@pytest.fixture(scope="session")
def amd_batches():
    amd.require_hiprtc()
    batches = amd.Batches()
    yield batches
    batches.compile()


@pytest.fixture(autouse=True)
def compiled_for_amd(request):
    """With --amd, every kernel that runs on a simulator of AMD's GPUs must also compile for them."""
    if request.config.getoption("amd"):
        batches = request.getfixturevalue("amd_batches")
        batches.watch(request.getfixturevalue("monkeypatch"))
        request.addfinalizer(lambda: batches.compile(only_full=True))


def pytest_addoption(parser):
    parser.addoption("--amd", action="store_true", help="run the long tests of AMD's GPUs, and no others")


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("amd") and "device" in metafunc.fixturenames:
        metafunc.definition.add_marker(pytest.mark.parametrize("device", amd.SIMULATORS, indirect=True))


def pytest_collection_modifyitems(config, items):
    def is_for_amd(item):
        return bool(item.get_closest_marker("amd")) or (
            config.getoption("amd") and "device" in item.fixturenames
        )

    items[:] = [item for item in items if is_for_amd(item) == config.getoption("amd")]


def pytest_configure(config):
    config.addinivalue_line("markers", "amd: a long test of AMD's GPUs, which only --amd runs")
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and is skipped without one")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A kernel that needs what the WebGPU adapter lacks is refused by name, and its test is skipped."""
    try:
        return (yield)
    except cj.CompileError as error:
        lacking = re.match(r"wgpu lacks the feature '(progress|f64|atomic64|fence)'", error.message)
        if not lacking or "device" not in item.fixturenames or item.funcargs["device"].target.has(lacking[1]):
            raise
        pytest.skip(lacking[0])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        pytest.skip(missing_gpu())
