"""Devices that use only what older processors have, so that one computer tests the code for all of them."""

import functools

import pytest

from cubejit.backends.cpu import jit
from cubejit.backends.cpu.compiler import CpuCompiler
from cubejit.backends.cpu.device import CpuDevice
from cubejit.backends.cpu.machine import Machine

LEVELS = {"x86-64-v3": "+avx2,+fma,+f16c", "x86-64": "+sse2"}


@functools.cache
def open_level(name):
    host = jit.host_machine()
    if name != "host" and not set(LEVELS[name].split(",")) <= set(host.features.split(",")):
        pytest.skip(f"this processor cannot run code for {name}")
    machine = host if name == "host" else Machine(host.triple, name, LEVELS[name])
    return CpuDevice("cpu", CpuCompiler(machine, threads=3))


@pytest.fixture(params=["host", *LEVELS])
def cpu(request):
    """Each level of instructions in turn, made the current device."""
    with open_level(request.param) as device:
        yield device


@pytest.fixture
def threaded():
    """This computer's processor with three threads, however many cores it has."""
    with open_level("host") as device:
        yield device
