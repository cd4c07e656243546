"""Devices by name, and the choice of one for a launch."""

import functools
import importlib
import os
from types import ModuleType

from cubejit import frontend
from cubejit.device import forks
from cubejit.device.backend import Compiler
from cubejit.device.device import Device, HostDevice, entered
from cubejit.device.tape import Tape
from cubejit.errors import LaunchError

# Each backend's package, best first, with what its bare name stands for.
_BACKENDS = {"cuda": "cuda:0", "hip": "hip:0", "wgpu": "wgpu", "cpu": "cpu", "sim": "sim:sm_90"}
_VARIABLE = "CUBEJIT_DEVICE"
_ENCODED = os.environ.encodekey(_VARIABLE)
_get_entered = entered.get
_get_variable = vars(os.environ)["_data"].get  # `os.environ.get` would take as long as a launch
_opened: dict[str, Device] = {}
_opening = forks.new_lock()


def device(name: str | Device | None = None) -> Device:
    """The device called `name`, or else the current one: where launches on host arrays run.

    That is the device of the innermost `with cj.device(name):`, or what CUBEJIT_DEVICE names, or the CPU.
    """
    if name is None:
        if current := _get_entered():
            return current
        name = os.fsdecode(chosen) if (chosen := _get_variable(_ENCODED)) else "cpu"
    if type(name) is str and (known := _opened.get(_BACKENDS.get(name, name))):
        return known
    if isinstance(name, Device):
        return name
    name = _BACKENDS.get(str(name), str(name))  # a torch.device has such a name too
    with _opening:
        if name not in _opened:
            _opened[name] = _backend(name).open_device(name)
        return _opened[name]


def record_current(tape: Tape) -> Device:
    """The current device, with guards that it stays so."""
    if not tape.call(_get_entered).pin():
        tape.call(_get_variable, _ENCODED).pin()
    return device()


def devices() -> dict[str, Device | LaunchError]:
    """The first device of each backend, best first; for one that cannot be used, the error that says why."""
    return {name: _attempt(name) for name in _BACKENDS}


def best_device() -> Device:
    """A GPU if one can be used, or else the CPU."""
    opened = (found for found in map(_attempt, _BACKENDS) if isinstance(found, Device))
    return next(found for found in opened if not found.target.has("software"))


def last_gpu() -> Device | None:
    """Of the GPUs that this process has used and that other libraries can work on, the one opened last."""
    gpus = (found for name, found in reversed(_opened.items()) if name != "wgpu")
    return next((found for found in gpus if not isinstance(found, HostDevice)), None)


@functools.cache
def compiler_for(target: str | Device) -> Compiler:
    """The compiler for a target such as "cuda:sm_90", which needs no such hardware."""
    if isinstance(target, Device):
        return target.compiler
    compiler: Compiler = _backend(target).open_compiler(target)
    return compiler


def _attempt(name: str) -> Device | LaunchError:
    try:
        return device(name)
    except LaunchError as reason:
        return reason


def _backend(name: str) -> ModuleType:
    kind = name.partition(":")[0]
    if kind not in _BACKENDS:
        raise LaunchError(f"there is no device {name!r}; names begin with one of: {', '.join(_BACKENDS)}")
    with frontend.deep_recursion():  # for its pause of the garbage collector
        return importlib.import_module(f"cubejit.backends.{kind}")
