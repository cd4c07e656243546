"""wgmma, with its operands found from the bits of their descriptors."""

import numpy as np

from cubejit.backends.sim.batch import Data, Units
from cubejit.backends.sim.instructions import fragments
from cubejit.backends.sim.instructions.boxes import swizzled
from cubejit.backends.sim.instructions.groups import Groups
from cubejit.backends.sim.instructions.meetings import WARPGROUP
from cubejit.backends.sim.instructions.proxy import Proxy
from cubejit.backends.sim.knowledge import of_stamps
from cubejit.backends.sim.layout import Offsets
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.races import READ, WRITE
from cubejit.errors import KernelError
from cubejit.ir import Buffer, Op, Value, ops

_PLANES, _ROWS, _DEPTH_BYTES = 4, 64, 32
_SPANS = (16, 128, 64, 32)  # by a descriptor's swizzle mode


def addresses_of(descriptor: int, extent: int, size: int, across_k: bool) -> Offsets:
    """The byte address of each element of an operand that is `extent` by k."""
    start, leading, stride = ((descriptor >> bit & 0x3FFF) << 4 for bit in (0, 16, 32))
    span = _SPANS[descriptor >> 62]
    other, k = np.ogrid[:extent, : _DEPTH_BYTES // size]
    # It lies in rows of `span` bytes, eight of which make a core matrix.
    row, byte = (k, other * size) if across_k else (other, k * size)
    if across_k and span == 16:
        leading, stride = stride, leading
    return swizzled(start + row // 8 * stride + row % 8 * span + byte // span * leading + byte % span, span)


class WarpgroupProducts:
    def __init__(self, memory: Memory, proxy: Proxy) -> None:
        self._memory, self._order, self._proxy = memory, memory.order, proxy
        self.groups = Groups(memory.order.batch.size)

    def address(self, op: Op, units: Units, offsets: Data) -> list[Data]:
        layout = self._memory.windows[op.attr.buffers[0]].layout
        return [(layout.address + offsets * layout.buffer.dtype.size).astype(np.uint32)]

    def start(self, op: Op, units: Units, offsets: Data, *operands: Data) -> None:
        memory, options, (accumulator,) = self._memory, op.attr.options, op.attr.buffers
        *left, right, accumulates = operands
        b = self._operand(op, "b", units, right)
        if len(left) == 1:
            a = self._operand(op, "a", units, left[0])
        else:
            a = fragments.left_matrices(left, options["a"]).reshape(len(b), _ROWS, -1)
            for buffer in dict.fromkeys(filter(None, map(_fragment_of, op.args[1:5]))):
                event = memory.event(op.line, buffer, "asynchronously reads")
                self.groups.add(
                    memory.locate_runs(event, units, np.zeros_like(units), buffer.length, 1), READ
                )
        products = fragments.held_sums((a @ b.swapaxes(1, 2)).reshape(-1, _ROWS // _PLANES, options["n"]))
        event = memory.event(op.line, accumulator, "asynchronously writes")
        sums = memory.locate_runs(event, units, offsets, products.shape[1], 1)
        if accumulates.any():
            memory.require_initialised(sums)
        earlier = np.where(accumulates[:, None], sums.values().reshape(products.shape), 0)
        sums.window.elements[sums.items] = fragments.rounded(products + earlier, accumulator.dtype).ravel()
        memory.note_written(sums)
        self.groups.add(sums, WRITE)

    def _operand(self, op: Op, role: str, units: Units, descriptors: Data) -> Data:
        """Each warpgroup's m x k or n x k. A plane reads its own rows of `a`, and all of `b`."""
        memory, options, batch = self._memory, op.attr.options, self._order.batch
        dtype, extent = options[role], _ROWS if role == "a" else options["n"]
        matrices = []
        for group, own in zip(units.reshape(-1, WARPGROUP), descriptors.reshape(-1, WARPGROUP), strict=True):
            if (differs := own != own[0]).any():
                odd = batch.describe(group[differs.argmax()])
                raise KernelError(
                    f"A warpgroup must agree on `{role}`, but {odd} gives wgmma another.", op.line
                )
            addresses = addresses_of(int(own[0]), extent, dtype.size, options[f"transpose_{role}"]).ravel()
            layouts = [memory.windows[buffer].layout for buffer in op.attr.keeps if buffer.space == "shared"]
            layout = next((each for each in layouts if each.start <= addresses[0] < each.end), layouts[0])
            event = memory.event(op.line, layout.buffer, "asynchronously reads", asynchronous=True)
            offsets, leaders = (addresses - layout.address) // dtype.size, group[:: WARPGROUP // _PLANES]
            readers = (
                leaders.repeat(len(offsets) // _PLANES) if role == "a" else np.full(len(offsets), group[0])
            )
            touch = memory.locate(event, readers, offsets)
            matrices.append(fragments.numbers_in(self._proxy.read(touch), dtype).reshape(extent, -1))
            for leader in leaders[1:] if role == "b" else ():
                memory.check(touch._replace(units=np.full(len(offsets), leader)), READ)
            self.groups.add(touch._replace(units=np.full(len(offsets), group[0])), READ)
        return np.stack(matrices)

    def wait(self, op: Op, units: Units) -> None:
        """Reads count as the first unit's, but any of the warpgroup can tell others that they are over."""
        over: dict[int, list[int]] = {}
        for touch, kind in self.groups.land(units, op.attr.options["pending"]):
            if touch.window.stretch.history:
                stamps = self._order.stamp(touch.event, touch.units)
                self._memory.record(touch, kind, stamps)
                over.setdefault(int(touch.units[0]), []).append(int(stamps[0]))
        for first, reads in over.items():
            self._order.teach(np.arange(first, first + WARPGROUP), of_stamps(reads))


def _fragment_of(word: Value) -> Buffer | None:
    """The local array that a register operand was loaded from."""
    while word.op and word.op.code in (ops.BITCAST, ops.EXTRACT):
        word = word.op.args[0]
    buffer = word.op.attr.buffer if word.op and word.op.code is ops.LOAD else None
    return buffer if buffer and buffer.space == "local" else None
