"""Global, shared and local memory, with every access checked."""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim import atomics, signals
from cubejit.backends.sim.batch import Batch, Data, Units, spread
from cubejit.backends.sim.layout import Layout, Offsets
from cubejit.backends.sim.ordering import Ordering, Stamps
from cubejit.backends.sim.races import READ, WRITE, Cells, History, Kind
from cubejit.backends.sim.traffic import Traffic
from cubejit.backends.sim.unwritten import Allocation, written_flags
from cubejit.device.memory import strided
from cubejit.errors import BoundsError, KernelError, RaceError
from cubejit.ir import Buffer, Op, ops

_NEVER = np.iinfo(np.int64).max


class _Stretch:
    """The bytes of buffers that overlap: one copy in global memory, else one for each cube or unit.

    They are divided into *cells*, so that any element is a whole number of them.
    """

    def __init__(self, layouts: list[Layout], copies: int, is_written: bool, order: Ordering) -> None:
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
            *(n for part in layouts for n in (part.buffer.dtype.size, part.start - self.start))
        )
        cells = len(self.bytes) // self.cell
        self.is_written = is_written
        can_race = is_written and space != "local"
        self.history = History(cells, order, within_cube=space == "shared") if can_race else None
        # For each cell, what tells whether it is initialised: in global memory a flag, elsewhere a stamp.
        self.last_write: NDArray[Any] | None = None if space == "global" else np.zeros(cells, np.int64)


class _Window:
    """One buffer's view of its stretch."""

    def __init__(self, layout: Layout, stretch: _Stretch, copy_of_unit: NDArray[np.intp] | None) -> None:
        self.layout, self.stretch = layout, stretch
        dtype, skipped = layout.buffer.dtype, layout.start - stretch.start
        count = (len(stretch.bytes) - skipped) // dtype.size
        self.elements = stretch.bytes[skipped : skipped + count * dtype.size].view(dtype.carrier)
        self._first_cell, self.cells_per_element = skipped // stretch.cell, dtype.size // stretch.cell
        # In shared and local memory, for each unit: where its copy starts, and when it declared the buffer.
        self.origin = None if copy_of_unit is None else copy_of_unit * (stretch.pitch // dtype.size)
        self.declared = np.full(0 if copy_of_unit is None else len(copy_of_unit), _NEVER)
        self.is_freed = np.zeros(len(self.declared), bool)
        self.last_declared, self.any_freed = 1, False

    def cells(self, items: NDArray[np.intp]) -> Cells:
        if self.cells_per_element > 1:
            items = (items[:, None] * self.cells_per_element + np.arange(self.cells_per_element)).ravel()
        return items + self._first_cell if self._first_cell else items


class _Touch(NamedTuple):
    """One operation's accesses, an item for each element, unit by unit."""

    op: Op
    window: _Window
    units: Units
    stamps: Stamps
    places: Offsets  # in the layout
    items: NDArray[np.intp]  # in the window's elements

    def where(self, chosen: NDArray[np.bool_]) -> "_Touch":
        return _Touch(self.op, self.window, *(column[chosen] for column in self[2:]))


class Memory:
    """The memory of one launch."""

    def __init__(
        self,
        layouts: Collection[Layout],
        written: Collection[Buffer],
        allocations: list[Allocation],
        order: Ordering,
        traffic: Traffic | None,
    ) -> None:
        self._layouts, self._written, self._order, self._traffic = layouts, written, order, traffic
        self.signals = signals.Signals(order)
        self._windows: dict[Buffer, _Window] = {}
        for group in _overlapping(self._in_space("global")):
            stretch = self._open(group, 1, None)
            if (flags := written_flags(allocations, stretch.start, stretch.pitch)) is not None:
                stretch.last_write = flags[:: stretch.cell]

    def begin(self, batch: Batch) -> None:
        """Gives a batch its shared and local memory."""
        self._order.begin(batch)
        self.signals.begin()
        for group in _overlapping(self._in_space("shared")):
            self._open(group, batch.cubes, batch.cube)
        for layout in self._in_space("local"):
            self._open([layout], batch.size, batch.units)

    def _in_space(self, space: str) -> list[Layout]:
        return [layout for layout in self._layouts if layout.buffer.space == space]

    def _open(self, group: list[Layout], copies: int, copy_of_unit: NDArray[np.intp] | None) -> _Stretch:
        is_written = copy_of_unit is not None or any(layout.buffer in self._written for layout in group)
        stretch = _Stretch(group, copies, is_written, self._order)
        self._windows |= {layout.buffer: _Window(layout, stretch, copy_of_unit) for layout in group}
        return stretch

    def digest(self) -> bytes:
        """A hash of all that the kernel can change."""
        digest = hashlib.sha256()
        for window in self._windows.values():
            if window.stretch.is_written:
                digest.update(window.stretch.bytes.data)
        return digest.digest()

    def declare(self, buffer: Buffer, units: Units) -> None:
        window = self._windows[buffer]
        window.declared[units] = window.last_declared = self._order.clock
        window.is_freed[units] = False

    def free(self, buffer: Buffer, units: Units) -> None:
        window = self._windows[buffer]
        window.is_freed[units] = window.any_freed = True

    def load(self, op: Op, units: Units, offsets: Data) -> Data:
        lanes = op.result.lanes
        touch = self._locate(op, units, offsets, lanes, op.attr.align)
        self._record(touch, READ)
        self._require_initialised(touch)
        found: Data = touch.window.elements[touch.items]
        return found.reshape(-1, lanes).T if lanes > 1 else found

    def store(self, op: Op, units: Units, offsets: Data, value: Data) -> None:
        touch = self._locate(op, units, offsets, op.args[2].lanes, op.attr.align)
        elements = touch.window.elements.view(f"u{value.itemsize}")
        bits = spread(value, units).T.ravel().view(elements.dtype)
        self._record(touch, WRITE, unchanged=elements[touch.items] == bits)
        elements[touch.items] = bits
        if (lost := elements[touch.items] != bits).any():
            item = int(lost.argmax())
            raise self._race(touch, item, int(touch.stamps[touch.items == touch.items[item]][-1]))
        self._note_written(touch)

    def atomic(self, op: Op, units: Units, offsets: Data, *operands: Data) -> Data:
        atomic, dtype = op.attr, op.attr.buffer.dtype
        touch = self._locate(op, units, offsets, 1, dtype.size)
        numbers = [spread(operand, units).view(dtype.dtype) for operand in operands]
        old = atomics.apply(atomic.kind, touch.window.elements.view(dtype.dtype), touch.items, *numbers)
        wrote = (
            old == numbers[0] if atomic.kind == "compare_exchange" else np.full(len(units), bool(operands))
        )
        cube_only = atomic.buffer.space == "global" and signals.reach(atomic.scope) == signals.CUBE
        for writes in (True, False):
            if (chosen := wrote == writes).any():
                self._record(touch.where(chosen), Kind(writes, atomic=True, cube_only=cube_only))
        if atomic.kind != "store":
            self._require_initialised(touch)
        self._note_written(touch.where(wrote))
        if self.signals.matter_to(atomic):
            first = touch.window.elements.ctypes.data
            scope = None if atomic.buffer.space == "global" else self._order.batch.first_cube
            locations = [(scope, first + item * dtype.size) for item in touch.items.tolist()]
            accesses = zip(units.tolist(), locations, touch.stamps.tolist(), wrote.tolist(), strict=True)
            self.signals.pass_through(atomic, accesses)
        carried: Data = old.view(dtype.carrier)
        return carried

    def _locate(self, op: Op, units: Units, offsets: Data, lanes: int, align: int) -> _Touch:
        """Checks that each unit may touch `lanes` elements from its offset on."""
        window = self._windows[op.attr.buffer]
        layout, name, size = window.layout, window.layout.name, op.attr.buffer.dtype.size
        offsets = spread(offsets.astype(np.int64, copy=False), units)
        places = offsets - layout.least if layout.least else offsets
        owners = units
        if lanes > 1:
            places, owners = (places[:, None] + np.arange(lanes)).ravel(), units.repeat(lanes)
        if (item := layout.first_stray(places)) is not None:
            stray = f"offset {int(places[item]) + layout.least} of {name}, whose shape is {layout.shape}"
            raise BoundsError(f"Stray access: {self._doing(op, owners[item])} {stray}.", op.line)
        if window.any_freed and (freed := window.is_freed[units]).any():
            raise KernelError(f"Use after free: {self._doing(op, units[freed.argmax()])} {name}.", op.line)
        if (align > size or layout.address % align) and (
            off := (layout.address + offsets * size) % align
        ).any():
            item = int(off.argmax())
            element = layout.describe(int(places[item * lanes]))
            raise KernelError(
                f"Misaligned access: {self._doing(op, units[item])} {element}"
                f" as if its address were a multiple of {align}, but it is {off[item]} bytes past one.",
                op.line,
            )
        if self._traffic is not None:
            self._traffic.count(op, self._order.batch, units, layout.address + offsets * size, lanes * size)
        items = places if window.origin is None else places + window.origin[owners]
        return _Touch(op, window, owners, self._order.stamp(op, owners), places, items)

    def _record(self, touch: _Touch, kind: Kind, unchanged: NDArray[np.bool_] | None = None) -> None:
        if not (history := touch.window.stretch.history):
            return
        each = touch.window.cells_per_element
        units, stamps = _repeat(touch.units, each), _repeat(touch.stamps, each)
        unchanged = None if unchanged is None else _repeat(unchanged, each)
        if race := history.record(kind, touch.window.cells(touch.items), units, stamps, unchanged):
            raise self._race(touch, race.item // each, race.stamp)

    def _note_written(self, touch: _Touch) -> None:
        window = touch.window
        if window.stretch.last_write is not None:
            window.stretch.last_write[window.cells(touch.items)] = _repeat(
                touch.stamps, window.cells_per_element
            )

    def _require_initialised(self, touch: _Touch) -> None:
        window = touch.window
        if window.stretch.last_write is None:
            return
        writes = window.stretch.last_write[window.cells(touch.items)]
        if writes.min() >= window.last_declared:
            return
        stale = writes == 0
        if window.origin is not None:
            # Planes pass a declaration at different times. A write counts after its reader's or its writer's.
            readers, writers = _repeat(touch.units, window.cells_per_element), self._order.maker(writes)
            stale |= writes < np.minimum(window.declared[readers], window.declared[writers])
        if stale.any():
            item = int(stale.argmax()) // window.cells_per_element
            raise KernelError(
                f"Uninitialised read: {self._doing(touch.op, touch.units[item])}"
                f" {window.layout.describe(int(touch.places[item]))}, which nothing has written yet.",
                touch.op.line,
            )

    def _doing(self, op: Op, unit: Any) -> str:
        return f"{self._order.batch.describe(unit)} {_verb(op)}"

    def _race(self, touch: _Touch, item: int, earlier_stamp: int) -> RaceError:
        op, order, layout = touch.op, self._order, touch.window.layout
        earlier, rival = order.op_of(earlier_stamp), order.unit_of(earlier_stamp)
        place, other = int(touch.places[item]), self._windows[earlier.attr.buffer].layout
        other_place = (
            max(0, layout.start + place * layout.buffer.dtype.size - other.start) // other.buffer.dtype.size
        )
        first = f"{order.batch.grid.describe(rival)} {_verb(earlier)} {other.describe(other_place)}"
        second = f"{self._doing(op, touch.units[item])} {layout.describe(place)}"
        if other is not layout:
            second += (
                " (the same memory)" if other.buffer.space == "global" else " (bytes reused after free())"
            )
        if order.same_cube(np.array([earlier_stamp]), touch.units[item : item + 1])[0]:
            advice = "Put cj.sync_cube() between them, or make both atomic."
        else:
            advice = "Make both atomic with device scope, or order them by a release and an acquire."
        message = (
            f"Race in {layout.buffer.space} memory: {first} and {second}, and nothing orders them. {advice}"
        )
        return RaceError(message, earlier.line, op.line)


def _overlapping(layouts: Iterable[Layout]) -> Iterator[list[Layout]]:
    """Groups layouts so that no two groups share a byte."""
    group: list[Layout] = []
    for layout in sorted(layouts, key=lambda layout: layout.start):
        if group and layout.start >= max(member.end for member in group):
            yield group
            group = []
        group.append(layout)
    if group:
        yield group


def _repeat(array: NDArray[Any], times: int) -> NDArray[Any]:
    return array.repeat(times) if times > 1 else array


def _verb(op: Op) -> str:
    if op.code is ops.ATOMIC:
        return {"load": "atomically reads", "store": "atomically writes"}.get(
            op.attr.kind, "atomically updates"
        )
    return "reads" if op.code is ops.LOAD else "writes"
