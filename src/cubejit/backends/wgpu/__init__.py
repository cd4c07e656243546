"""Any WebGPU adapter: WGSL, run through the `wgpu` package."""

from cubejit.backends.wgpu.adapter import open_adapter
from cubejit.backends.wgpu.compiler import WgslCompiler
from cubejit.backends.wgpu.device import WgpuDevice
from cubejit.errors import LaunchError
from cubejit.targets.wgpu import wgpu_target

__all__ = ["open_compiler", "open_device"]


def open_device(name: str) -> WgpuDevice:
    _check(name)
    return WgpuDevice(*open_adapter())


def open_compiler(target_name: str) -> WgslCompiler:
    """For what every adapter has."""
    _check(target_name)
    return WgslCompiler(wgpu_target())


def _check(name: str) -> None:
    if name != "wgpu":
        raise LaunchError(f"there is no device {name!r}; the WebGPU adapter is called wgpu")
