"""Runs a host function on arrays that have no memory, for its refusals and the layouts of its results."""

import builtins
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from cubejit.device.array import Array
from cubejit.device.backend import Compiler, Source
from cubejit.device.device import Device, HostDevice
from cubejit.device.memory import Memory
from cubejit.errors import LaunchError
from cubejit.ir import Program, dtypes
from cubejit.runtime import catalog
from cubejit.runtime.variants import holding, watcher

_SPACING = 1 << 44  # of made-up addresses, so that no two arrays overlap


def rehearsed(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call on arrays from `hollow`."""
    with holding(watcher, _NoLaunches()), _pythons_builtins():
        return function(*args, **kwargs)


@contextmanager
def _pythons_builtins() -> Iterator[None]:
    """`torch.export` puts its own `min` and `max` in their place, which mean nothing to a kernel."""
    theirs = {name: x for name in ("min", "max") if isinstance(x := vars(builtins)[name], functools.partial)}
    vars(builtins).update({name: x.keywords["real_callable"] for name, x in theirs.items()})
    try:
        yield
    finally:
        vars(builtins).update(theirs)


def hollow(place: torch.device, dtype: torch.dtype, shape: Sequence[int], steps: Sequence[int]) -> Array:
    if (element := dtypes.as_dtype(dtype)) is None:
        raise LaunchError(f"a tensor has elements of type {dtype}, which kernels do not have")
    device = _nowhere(
        f"{'hip' if torch.version.hip else 'cuda'}:{place.index}" if place.type == "cuda" else "cpu"
    )
    strides = tuple(step * element.size for step in steps)
    return Array(device, *device.allocate(0), tuple(shape), strides, element)


@functools.cache
def _nowhere(name: str) -> Device:
    return _Nowhere(catalog.device(name))


class _Nowhere(HostDevice):
    """Has a real device's name and target. Its kernels are traced, and no more."""

    def __init__(self, real: Device) -> None:
        super().__init__(real.name, _Untranslated(real))
        self._places = itertools.cycle(range(1, 1 << 12))

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        return self.borrow(None), next(self._places) * _SPACING

    def borrow(self, owner: object, briefly: bool = False) -> Memory:
        return _NoMemory(owner)

    def is_capturing(self) -> bool:
        return True  # so that nothing is tuned

    def load(self, source: Source, binary: bytes) -> NoReturn:
        raise AssertionError("a rehearsal launches nothing")


class _Untranslated(Compiler):
    def __init__(self, real: Device) -> None:
        self.target = real.target

    def generate(self, program: Program) -> Source:
        return Source(program, "", ())

    def assemble(self, source: Source) -> bytes:
        return b""


class _NoMemory(Memory):
    def read(self, address: int, into: int, nbytes: int) -> None:
        raise LaunchError("this call reads elements on the host, which a compiled graph cannot do")

    def write(self, address: int, source: int, nbytes: int) -> None:
        pass

    def clear(self, address: int, nbytes: int) -> None:
        pass


class _NoLaunches:
    def sees(self, *launch: Any) -> bool:
        return False
