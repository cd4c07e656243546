"""AMD GPUs: HIP C++ compiled by hiprtc, run through the HIP runtime."""

import re

from cubejit.backends.hip.compiler import HipCompiler
from cubejit.backends.hip.device import HipDevice
from cubejit.errors import LaunchError
from cubejit.targets.hip import hip_target

__all__ = ["open_compiler", "open_device"]


def open_device(name: str) -> HipDevice:
    if not (match := re.fullmatch("hip:(0|[1-9][0-9]*)", name)):
        raise LaunchError(f"there is no device {name!r}; AMD's GPUs are hip:0, hip:1 and so on")
    return HipDevice(int(match[1]))


def open_compiler(target_name: str) -> HipCompiler:
    if not target_name.startswith("hip:gfx"):
        raise LaunchError(f"there is no target {target_name!r}; name an architecture, as in 'hip:gfx1100'")
    return HipCompiler(hip_target(target_name.removeprefix("hip:")))
