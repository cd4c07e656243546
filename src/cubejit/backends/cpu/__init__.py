"""Kernels as vector code on every core, through LLVM."""

import os

from cubejit.backends.cpu import jit
from cubejit.backends.cpu.compiler import CpuCompiler
from cubejit.backends.cpu.device import CpuDevice
from cubejit.errors import CompileError, LaunchError

MAX_THREADS = 1024


def open_compiler(target_name: str) -> CpuCompiler:
    if target_name != "cpu":
        raise CompileError(f'there is no target "{target_name}"; this computer\'s processor is "cpu"')
    return CpuCompiler(jit.host_machine(), _thread_count())


def open_device(name: str) -> CpuDevice:
    if name != "cpu":
        raise LaunchError(f'there is no device "{name}"; "cpu" stands for all of this computer\'s cores')
    return CpuDevice(name, open_compiler(name))


def _thread_count() -> int:
    wanted = os.environ.get("CUBEJIT_THREADS")
    if not wanted:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not wanted.isdecimal() or not 1 <= int(wanted) <= MAX_THREADS:
        raise LaunchError(f"CUBEJIT_THREADS is {wanted!r}; set it to a whole number from 1 to {MAX_THREADS}")
    return int(wanted)
