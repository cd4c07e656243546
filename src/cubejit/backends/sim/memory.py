"""A launch's memory, with every access checked."""

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np

from cubejit.backends.sim import findings
from cubejit.backends.sim.batch import Batch, Data, Mask, Units
from cubejit.backends.sim.layout import Layout, Offsets
from cubejit.backends.sim.ordering import Event, Ordering, Stamps
from cubejit.backends.sim.races import READ, WRITE, Kind
from cubejit.backends.sim.signals import Signals
from cubejit.backends.sim.storage import Stretch, Touch, Window, overlapping
from cubejit.backends.sim.survey import Survey
from cubejit.backends.sim.traffic import Traffic
from cubejit.backends.sim.unwritten import Allocation, written_flags
from cubejit.errors import BoundsError, KernelError, Line
from cubejit.ir import Buffer


class Memory:
    def __init__(
        self,
        layouts: Collection[Layout],
        survey: Survey,
        allocations: list[Allocation],
        order: Ordering,
        traffic: Traffic | None,
    ) -> None:
        self._layouts, self._survey, self._traffic = layouts, survey, traffic
        self.order, self.signals = order, Signals(order, survey.reaches)
        self.windows: dict[Buffer, Window] = {}
        for group in overlapping(self._in_space("global")):
            stretch = self._open(group, copies=1, units=0)
            if (flags := written_flags(allocations, stretch.start, stretch.pitch)) is not None:
                stretch.last_write = flags[:: stretch.cell]

    def begin(self, batch: Batch) -> None:
        """Gives a batch its shared and local memory."""
        self.order.begin(batch)
        self.signals.begin()
        for group in overlapping(self._in_space("shared")):
            self._open(group, batch.cubes, batch.size)
        for layout in self._in_space("local"):
            self._open([layout], batch.size, batch.size)

    def _in_space(self, space: str) -> list[Layout]:
        return [layout for layout in self._layouts if layout.buffer.space == space]

    def _open(self, group: list[Layout], copies: int, units: int) -> Stretch:
        buffers, survey = {layout.buffer for layout in group}, self._survey
        is_written = group[0].buffer.space != "global" or bool(buffers & survey.written)
        stretch = Stretch(group, copies, is_written, bool(buffers & survey.may_race), self.order)
        self.windows |= {layout.buffer: Window(layout, stretch, units) for layout in group}
        return stretch

    def digest(self) -> bytes:
        """A hash of all that the kernel can change."""
        digest = hashlib.sha256()
        for window in self.windows.values():
            if window.stretch.is_written:
                digest.update(window.stretch.bytes.data)
        return digest.digest()

    def declare(self, buffer: Buffer, units: Units) -> None:
        window = self.windows[buffer]
        window.declared[units] = window.last_declared = self.order.clock
        window.is_freed[units] = False

    def free(self, buffer: Buffer, units: Units) -> None:
        window = self.windows[buffer]
        window.is_freed[units] = window.any_freed = True

    def event(self, line: Line, buffer: Buffer, verb: str, *, asynchronous: bool = False) -> Event:
        return Event(line, self.windows[buffer].layout, verb, asynchronous)

    def locate(self, event: Event, units: Units, offsets: Offsets, cubes: Any = None) -> Touch:
        """Checks that there is an element at each offset, which has a unit of its own in `units`.

        Shared memory is that of the unit's cube, or else of `cubes`.
        """
        layout, batch = event.layout, self.order.batch
        window = self.windows[layout.buffer]
        items = places = offsets - layout.least if layout.least else offsets
        if (item := layout.first_stray(places)) is not None:
            stray = f"offset {offsets[item]} of {layout.name}, whose shape is {layout.shape}"
            raise BoundsError(
                f"Stray access: {batch.describe(units[item])} {event.verb} {stray}.", event.line
            )
        if window.any_freed and (freed := window.is_freed[units]).any():
            user = batch.describe(units[freed.argmax()])
            raise KernelError(f"Use after free: {user} {event.verb} {layout.name}.", event.line)
        if layout.buffer.space == "shared":
            items = places + (batch.cube[units] if cubes is None else cubes) * window.pitch
        elif layout.buffer.space == "local":
            items = places + units * window.pitch
        return Touch(event, window, units, places, items)

    def locate_runs(self, event: Event, units: Units, starts: Offsets, length: int, align: int) -> Touch:
        """Each unit touches `length` elements in one piece, at an address that is a multiple of `align`."""
        if length > 1:
            touch = self.locate(event, units.repeat(length), (starts[:, None] + np.arange(length)).ravel())
        else:
            touch = self.locate(event, units, starts)
        layout, size = event.layout, event.layout.buffer.dtype.size
        if align > size or layout.address % align:
            past = (layout.address + starts * size) % align
            if past.any():
                item = int(past.argmax())
                raise KernelError(
                    f"Misaligned access: {findings.doing(self.order, touch, item * length)} as if its address"
                    f" were a multiple of {align}, but it is {past[item]} bytes past one.",
                    event.line,
                )
        if self._traffic is not None and not event.asynchronous:
            addresses = layout.address + starts * size
            self._traffic.count(event.line, layout.buffer, self.order.batch, units, addresses, length * size)
        return touch

    def read(self, touch: Touch) -> Data:
        self.check(touch, READ)
        self.record(touch, READ)
        self.require_initialised(touch)
        return touch.values()

    def write(self, touch: Touch, values: Data) -> None:
        self.record(touch, WRITE, self.put(touch, values))

    def put(self, touch: Touch, values: Data) -> Stamps:
        """Checks a write and makes it, but leaves it to the caller to record when it is over."""
        elements = touch.window.elements.view(f"u{values.itemsize}")
        bits = values.view(elements.dtype)
        self.check(touch, WRITE, unchanged=elements[touch.items] == bits)
        stamps = self.note_written(touch)
        elements[touch.items] = bits
        if (lost := elements[touch.items] != bits).any():
            item = int(lost.argmax())
            raise findings.race(self.order, touch, item, int(stamps[touch.items == touch.items[item]][-1]))
        return stamps

    def check(self, touch: Touch, kind: Kind, unchanged: Mask | None = None) -> None:
        """Raises if an earlier access may still be going on. See `History.find_race` for `unchanged`."""
        stretch, each = touch.window.stretch, touch.window.cells_per_element
        if not (stretch.flights or stretch.history):
            return
        cells, unchanged = touch.cells(), None if unchanged is None else touch.by_cell(unchanged)
        for other in dict.fromkeys(flight.kind for flight in stretch.flights):
            if kind.conflicts_with(other):
                clashes = stretch.in_flight[other][cells] > 0
                if other == WRITE and unchanged is not None and stretch.history:
                    clashes &= ~unchanged
                if clashes.any():
                    cell = int(clashes.argmax())
                    raise findings.in_flight(self.order, touch, cell // each, int(cells[cell]), other)
        if stretch.history and (
            race := stretch.history.find_race(kind, cells, touch.by_cell(touch.units), unchanged)
        ):
            raise findings.race(self.order, touch, race.item // each, race.stamp)

    def record(self, touch: Touch, kind: Kind, stamps: Stamps | None = None) -> None:
        """Notes accesses that are over: by their units now, or at `stamps`."""
        if history := touch.window.stretch.history:
            stamps = self.order.stamp(touch.event, touch.units) if stamps is None else stamps
            history.add(kind, touch.cells(), touch.by_cell(touch.units), touch.by_cell(stamps))

    def note_written(self, touch: Touch) -> Stamps:
        stamps: Stamps = self.order.stamp(touch.event, touch.units)
        if touch.window.stretch.last_write is not None:
            touch.window.stretch.last_write[touch.cells()] = touch.by_cell(stamps)
        return stamps

    def require_initialised(self, touch: Touch) -> None:
        window = touch.window
        if window.stretch.last_write is None:
            return
        writes = window.stretch.last_write[touch.cells()]
        if writes.min() >= window.last_declared:
            return
        stale = writes == 0
        if window.layout.buffer.space != "global":
            # Planes pass a declaration at different times. A write counts after its reader's or its writer's.
            readers, writers = touch.by_cell(touch.units), self.order.maker(writes)
            stale |= writes < np.minimum(window.declared[readers], window.declared[writers])
        if stale.any():
            read = findings.doing(self.order, touch, int(stale.argmax()) // window.cells_per_element)
            raise KernelError(f"Uninitialised read: {read}, which nothing has written yet.", touch.event.line)
