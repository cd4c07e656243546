"""Allocations, and the NumPy views through which cubejit reasons about strided bytes."""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

ALIGNMENT = 256  # of every allocation, in bytes


class Memory:
    """Bytes that live as long as `owner`. A GPU's subclass keeps the work on them in order."""

    stream = 0  # the one that touched it last

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def use_on(self, stream: int) -> None:
        """Called before work that touches this memory is queued on `stream`."""

    def share(self, stream: int | None) -> None:
        """Called before other code gets the address, with the stream that it names, as DLPack does."""

    def read(self, address: int, into: int, nbytes: int) -> None:
        """Copies to the host's address `into`, and waits."""
        ctypes.memmove(into, address, nbytes)

    def write(self, address: int, source: int, nbytes: int) -> None:
        """Copies from the host's address `source`, which may change as soon as this returns."""
        ctypes.memmove(address, source, nbytes)

    def clear(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)


def strided(
    address: int, shape: Sequence[int], strides: Sequence[int], size: int, owner: object = None
) -> np.ndarray[Any, Any]:
    """Unsigned integers of `size` bytes, with strides in bytes. Only indexing is safe on a GPU's address."""
    interface = {"data": (address, False), "shape": tuple(shape), "strides": tuple(strides)}
    holder = SimpleNamespace(
        __array_interface__=interface | {"typestr": f"=u{size}", "version": 3}, owner=owner
    )
    return np.asarray(holder)


def address_of(view: np.ndarray[Any, Any]) -> int:
    return view.ctypes.data


def span(view: np.ndarray[Any, Any]) -> tuple[int, int]:
    """The address of an array's first byte, and that after its last."""
    return np.lib.array_utils.byte_bounds(view) if view.size else (address_of(view),) * 2


def download(memory: Memory, view: np.ndarray[Any, Any], into: np.ndarray[Any, Any]) -> None:
    """Copies the elements of `view` to those of a host array, and nothing that lies between them."""
    low, high = span(view)
    if high - low == into.nbytes and view.strides == into.strides and 0 not in view.strides:
        memory.read(low, span(into)[0], high - low)
    elif view.size:
        whole = np.empty(high - low, np.uint8)
        memory.read(low, address_of(whole), high - low)
        into[...] = np.ndarray(view.shape, view.dtype, whole, address_of(view) - low, view.strides)
