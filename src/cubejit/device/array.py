"""Arrays that live on a device."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from cubejit.device import alarm, dlpack, scope
from cubejit.device.memory import Memory, address_of, download, span, strided
from cubejit.errors import LaunchError
from cubejit.ir import DType, dtypes

if TYPE_CHECKING:
    from cubejit.device.device import Device


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """A strided array in a device's memory, from `device.array`, `.empty`, `.zeros` or `cj.from_dlpack`."""

    device: Device
    memory: Memory
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    writable: bool = True

    @cached_property
    def _view(self) -> np.ndarray[Any, Any]:
        """Does the index arithmetic. It is never read, since the address may be a GPU's."""
        return strided(self.address, self.shape, self.strides, self.dtype.size, self.memory)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of its elements."""
        return self.size * self.dtype.size

    @property
    def T(self) -> Array:
        """The axes in reverse order."""
        return self._viewed(self._view.T)

    @property
    def mT(self) -> Array:
        """The last two axes swapped."""
        return self._viewed(self._view.mT)

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides in elements."""
        return tuple(stride // self.dtype.size for stride in self.strides)

    @property
    def alignment(self) -> int:
        """The greatest power of two, up to 16, that divides the address."""
        return math.gcd(self.address, 16)

    def transpose(self, *axes: int | Sequence[int]) -> Array:
        """A view with its axes in this order, as in NumPy."""
        return self._viewed(self._view.transpose(*axes))

    def reshape(self, *shape: int | Sequence[int]) -> Array:
        """A view; ValueError if the strides allow none."""
        return self._viewed(self._view.reshape(*shape, copy=False))

    def broadcast_to(self, shape: Sequence[int]) -> Array:
        """A view in this shape, as by `np.broadcast_to`."""
        return self._viewed(np.broadcast_to(self._view, shape))

    def view(self, dtype: Any) -> Array:
        """The same bytes as another type. A type of another size changes the last axis, as in NumPy."""
        element = dtypes.as_dtype(dtype)
        if element is None or element.weak:
            raise TypeError(f"no device holds elements of type {dtype}")
        return self._viewed(self._view.view(dtypes.unsigned(element).dtype), element)

    def as_strided(self, shape: Sequence[int], steps: Sequence[int], offset: int = 0) -> Array:
        """A view with any strides and offset, in elements, that keep it between this array's ends."""
        size = self.dtype.size
        view = strided(self.address + offset * size, shape, [step * size for step in steps], size, self._view)
        (low, high), (least, most) = span(view), span(self._view)
        if view.size and not least <= low <= high <= most:
            raise ValueError(
                f"shape {tuple(shape)}, strides {tuple(steps)} and offset {offset} leave the array"
            )
        return self._viewed(view)

    def overlaps(self, other: Array) -> bool:
        """Whether the two spans of memory meet."""
        (low, high), (other_low, other_high) = span(self._view), span(other._view)
        return self.device is other.device and max(low, other_low) < min(high, other_high)

    def read_only(self) -> Array:
        """A view that kernels may not write."""
        return replace(self, writable=False)

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: Any) -> Array:
        """A view, by integers, slices, `None` and `...`, as in NumPy."""
        parts = [_basic_index(part) for part in (index if isinstance(index, tuple) else (index,))]
        return self._viewed(self._view[*parts] if ... in parts else self._view[*parts, ...])

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy on the host. Waits for the kernels that were launched on this array."""
        if scope.recording.get():
            raise LaunchError("cannot read an array while a graph is captured: its launches have not run")
        scope.spoil()
        host = np.empty(self.shape, self._view.dtype)
        download(self.memory, self._view, host)
        alarm.poll()
        return host.view(self.dtype.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("NumPy gets a copy of a cj.Array; np.from_dlpack shares one that is on the host")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        alarm.poll()
        if copy or tuple(dl_device or self.device.dlpack_device) != self.device.dlpack_device:
            raise BufferError(f"this array is lent only in place, on {self.device.name}; .numpy() copies it")
        scope.spoil()
        self.memory.share(stream)
        view = self._view.view()
        view.flags.writeable = self.writable
        return dlpack.export(view, self.dtype, self.device.dlpack_device, max_version)

    def __reduce__(self) -> Any:
        raise TypeError("a cj.Array cannot be pickled or copied this way; use .numpy() and device.array()")

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype}, device={self.device.name!r})"

    def _viewed(self, view: np.ndarray[Any, Any], dtype: DType | None = None) -> Array:
        layout = address_of(view), view.shape, view.strides
        return Array(self.device, self.memory, *layout, dtype or self.dtype, self.writable)


def _basic_index(part: Any) -> int | slice | EllipsisType | None:
    if part is None or isinstance(part, slice | EllipsisType):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return operator.index(part)
    raise IndexError(f"a cj.Array takes integers, slices, None and ..., not {type(part).__name__}")
