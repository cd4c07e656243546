"""The bytes of global, shared and local memory, and each buffer's view of them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Data, Mask, Units
from cubejit.backends.sim.layout import Layout, Offsets
from cubejit.backends.sim.ordering import Event, Ordering
from cubejit.backends.sim.races import History, Kind
from cubejit.backends.sim.witnesses import Cells
from cubejit.device.memory import strided


class Stretch:
    """The bytes of buffers that overlap: one copy in global memory, else one for each cube or unit.

    They are divided into *cells*, so that any element is a whole number of them.
    """

    def __init__(
        self, layouts: list[Layout], copies: int, is_written: bool, may_race: bool, order: Ordering
    ) -> None:
        space = layouts[0].buffer.space
        self.start = layouts[0].start
        self.pitch = max(layout.end for layout in layouts) - self.start
        self.bytes: NDArray[np.uint8]
        if space == "global":
            self.bytes = strided(self.start, [self.pitch], [1], 1)
        else:
            self.pitch += -self.pitch % 8
            self.bytes = np.zeros(copies * self.pitch, np.uint8)
        self.cell = math.gcd(
            *(n for each in layouts for n in (each.buffer.dtype.size, each.start - self.start))
        )
        self.cells = len(self.bytes) // self.cell
        self.is_written = is_written
        self.history = None
        if is_written and may_race and space != "local":
            within_cube = space == "shared" and order.batch.grid.cluster_cubes == 1
            self.history = History(self.cells, order, within_cube=within_cube)
        # For each cell, what tells whether it is initialised: in global memory a flag, elsewhere a stamp.
        self.last_write: NDArray[Any] | None = None if space == "global" else np.zeros(self.cells, np.int64)
        # Accesses that have begun and that no wait has ended, and how many of each kind each cell has.
        self.flights: dict[Flight, None] = {}
        self.in_flight: dict[Kind, NDArray[np.int32]] = {}


class Window:
    """One buffer's view of its stretch."""

    def __init__(self, layout: Layout, stretch: Stretch, units: int) -> None:
        self.layout, self.stretch = layout, stretch
        dtype, skipped = layout.buffer.dtype, layout.start - stretch.start
        count = (len(stretch.bytes) - skipped) // dtype.size
        self.elements = stretch.bytes[skipped : skipped + count * dtype.size].view(dtype.carrier)
        self.pitch = stretch.pitch // dtype.size
        self.first_cell, self.cells_per_element = skipped // stretch.cell, dtype.size // stretch.cell
        # In shared and local memory, for each unit: when it declared the buffer, and whether it has freed it.
        self.declared, self.last_declared = np.full(units, np.iinfo(np.int64).max), 1
        self.is_freed, self.any_freed = np.zeros(units, bool), False


class Touch(NamedTuple):
    """One operation's accesses to a buffer: an item for each element, unit by unit."""

    event: Event
    window: Window
    units: Units
    places: Offsets  # in the layout
    items: NDArray[np.intp]  # in the window's elements

    def where(self, chosen: Mask) -> "Touch":
        return Touch(self.event, self.window, self.units[chosen], self.places[chosen], self.items[chosen])

    def values(self) -> Data:
        return self.window.elements[self.items]

    def cells(self) -> Cells:
        window, cells = self.window, self.items
        if window.cells_per_element > 1:
            cells = (cells[:, None] * window.cells_per_element + np.arange(window.cells_per_element)).ravel()
        return cells + window.first_cell if window.first_cell else cells

    def by_cell(self, by_item: NDArray[Any]) -> NDArray[Any]:
        each = self.window.cells_per_element
        return by_item.repeat(each) if each > 1 else by_item


class Flight:
    """Accesses that go on until their unit waits for them."""

    def __init__(self, touch: Touch, kind: Kind) -> None:
        self.touch, self.kind = touch, kind
        stretch = touch.window.stretch
        stretch.flights[self] = None
        if kind not in stretch.in_flight:
            stretch.in_flight[kind] = np.zeros(stretch.cells, np.int32)
        np.add.at(stretch.in_flight[kind], touch.cells(), np.int32(1))

    def land(self, chosen: Mask) -> Touch:
        """Takes some of its accesses out of flight."""
        stretch = self.touch.window.stretch
        landed, self.touch = self.touch.where(chosen), self.touch.where(~chosen)
        np.subtract.at(stretch.in_flight[self.kind], landed.cells(), np.int32(1))
        if not len(self.touch.items):
            del stretch.flights[self]
        return landed


def overlapping(layouts: Iterable[Layout]) -> Iterator[list[Layout]]:
    """Groups layouts so that no two groups share a byte."""
    group: list[Layout] = []
    for layout in sorted(layouts, key=lambda layout: layout.start):
        if group and layout.start >= max(member.end for member in group):
            yield group
            group = []
        group.append(layout)
    if group:
        yield group
