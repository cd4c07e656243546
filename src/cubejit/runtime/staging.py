"""Copies of arrays, for work that cannot or must not use them where they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubejit.device.array import Array
from cubejit.device.device import Device, HostDevice
from cubejit.device.memory import ALIGNMENT, Memory, address_of, download, span, strided
from cubejit.device.tape import peek
from cubejit.runtime.aliasing import view_overlaps_itself
from cubejit.runtime.operands import NumPyArray, Operand
from cubejit.runtime.parameters import WIDE_ACCESS


class AlignedCopy(NumPyArray):
    """Stands in for a host array whose elements are not at multiples of their size."""

    def __init__(self, original: Operand, copy: np.ndarray[Any, Any]) -> None:
        original.tape.replayable = False
        self._original = original
        self.copy = copy
        super().__init__(original.name, original.tape.constant(copy))
        self.dtype, self.device, self.read_only = original.dtype, original.device, original.read_only
        self._written = False

    @property
    def original(self) -> Operand:
        return self._original

    def before_launch(self, stream: Any, written: bool) -> None:
        self._written = written
        self.original.before_launch(stream, written)

    def write_back(self) -> None:
        if self._written:
            self.original.view()[...] = self.copy


class Aligner:
    """For the arrays of one call. The same elements get the same copy, so a kernel can work in place."""

    def __init__(self) -> None:
        self._copies: dict[object, np.ndarray[Any, Any]] = {}

    def aligned(self, operand: Operand) -> Operand:
        if not ((operand.odd_strides or operand.address & operand.dtype.size - 1) and operand.size):
            return operand
        if operand.is_on_gpu:
            raise operand.refusal(f"has elements that are not aligned to their {operand.dtype.size} bytes")
        view = operand.view()
        elements = address_of(view), view.shape, view.strides, view.itemsize
        if elements not in self._copies:
            self._copies[elements] = np.array(view)
        return AlignedCopy(operand, self._copies[elements])


def check_aligned_copies(operands: Sequence[Operand], written: Sequence[int]) -> None:
    """Refuses what would mean something else on a copy."""
    if not any(isinstance(operand, AlignedCopy) for operand in operands):
        return
    views = [each.original.view() for each in operands]
    for place, operand in enumerate(operands):
        if isinstance(operand, AlignedCopy):
            clashes = any(
                np.shares_memory(views[place], views[rival])
                for rival in (range(len(operands)) if place in written else written)
                if operands[rival].ref.value is not operand.copy
            )
            if clashes or (place in written and view_overlaps_itself(views[place])):
                raise operand.refusal(
                    "is not aligned, and overlaps memory that the kernel writes; pass a copy"
                )


class Mirror:
    """Copies of arrays in a device's memory, with their strides, alignment and overlaps."""

    def __init__(self, device: Device, operands: Sequence[Operand]) -> None:
        self._views = [operand.view() for operand in operands]
        self._device, self._operands = device, operands
        self._copies: list[tuple[Memory, int, int, int]] = []
        self._memories: dict[int, Memory] = {}
        self.addresses = [0] * len(operands)
        for low, high, places in self._clusters():
            # A host array's place in its cache line means nothing on a GPU, but that of a timed copy does.
            is_timed = operands[places[0]].is_on_gpu or isinstance(device, HostDevice)
            offset = low % (ALIGNMENT if is_timed else WIDE_ACCESS)
            memory, start = device.allocate(offset + high - low)
            start += offset
            self._copies.append((memory, start, low, high - low))
            for place in places:
                self._memories[place] = memory
                self.addresses[place] = start + peek(operands[place].address) - low
        self.refresh()

    def refresh(self) -> None:
        for memory, start, source, nbytes in self._copies:
            memory.write(start, source, nbytes)

    def restore(self) -> None:
        """Copies back all that `refresh` copied."""
        for memory, start, source, nbytes in self._copies:
            memory.read(start, source, nbytes)

    def holds(self, address: int) -> bool:
        return any(start <= address < start + nbytes for _, start, _, nbytes in self._copies)

    def array(self, place: int) -> Array:
        operand = self._operands[place]
        if place not in self._memories:
            return self._device.empty(self._views[place].shape, operand.dtype)
        return operand.as_array(self._device, self._memories[place], self.addresses[place])

    def write_back(self, written: Sequence[int]) -> None:
        for place in filter(self._memories.__contains__, written):
            host = self._views[place]
            download(
                self._memories[place],
                strided(self.addresses[place], host.shape, host.strides, host.itemsize),
                host,
            )

    def _clusters(self) -> list[tuple[int, int, list[int]]]:
        """Disjoint ranges of host memory, each with the arrays inside it."""
        clusters: list[tuple[int, int, list[int]]] = []
        spans = sorted((*span(view), place) for place, view in enumerate(self._views) if view.size)
        for low, high, place in spans:
            places: list[int] = []
            if clusters and low < clusters[-1][1]:
                low, earlier_high, places = clusters.pop()
                high = max(high, earlier_high)
            places.append(place)
            clusters.append((low, high, places))
        return clusters
