"""NVIDIA GPUs: CUDA C++ compiled by NVRTC, run through the driver."""

import re

from cubejit.backends.cuda.compiler import CudaCompiler
from cubejit.backends.cuda.device import CudaDevice
from cubejit.backends.cuda.driver import ordinal_of
from cubejit.errors import LaunchError
from cubejit.targets.cuda import cuda_target

__all__ = ["open_compiler", "open_device", "ordinal_of"]


def open_device(name: str) -> CudaDevice:
    if not (match := re.fullmatch("cuda:(0|[1-9][0-9]*)", name)):
        raise LaunchError(f"there is no device {name!r}; NVIDIA's GPUs are cuda:0, cuda:1 and so on")
    return CudaDevice(int(match[1]))


def open_compiler(target_name: str) -> CudaCompiler:
    if not (match := re.fullmatch("cuda:sm_([0-9]+)a?", target_name)):
        raise LaunchError(f"there is no target {target_name!r}; name an architecture, as in 'cuda:sm_90'")
    return CudaCompiler(cuda_target(int(match[1])))
