"""Accesses in which each unit walks along a row of its own, so that a gang's addresses are far apart.

A stretch of every lane's row is moved at once and transposed. Each step checks that it is where the last one
left off, so a walk that goes elsewhere only starts a new tile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from cubejit.backends.cpu.codegen.memory import ALIGNMENT, Memory, element, gather
from cubejit.backends.cpu.codegen.serial import lanes_of
from cubejit.backends.cpu.codegen.streams import prefetch
from cubejit.backends.cpu.codegen.values import Lanes, Varying, memory_type, type_of
from cubejit.backends.cpu.llvm import (
    I32,
    I64,
    VOID,
    Builder,
    Node,
    Type,
    counting,
    either,
    when,
    word,
    zero,
)
from cubejit.backends.cpu.llvm.nodes import sequence
from cubejit.ir import Op, ops

MAX_STEPS = 16
PREFETCH_BYTES = 128


@dataclass(frozen=True)
class Tile:
    item: Type
    index: Type  # of the offsets
    steps: int
    columns: Node  # the address of a vector for each step
    # The addresses of three variables: the offsets of the first step, the steps taken, and a store's mask.
    starts: Node
    taken: Node
    lanes: Node


class Tiles:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.gang, self.f = memory, memory.gang, memory.f
        self.open: dict[Op, Tile] = {}

    @contextmanager
    def walking(self, accesses: Sequence[Op]) -> Iterator[None]:
        """Around the code in which `accesses` take their steps."""
        gang, f = self.gang, self.f
        for op in accesses:
            item, index = memory_type(op.attr.buffer.dtype), type_of(op.args[0].dtype)
            steps = min(MAX_STEPS, gang.width, gang.machine.vector_bytes // item.nbytes)
            columns = self.memory.scratch.reserve(item.nbytes * steps * gang.width)
            variables = {
                "starts": index.times(gang.width),
                "taken": I64,
                "lanes": gang.bits(gang.active).type,
            }
            slots = {name: f.slot(type_, (op, name)) for name, type_ in variables.items()}
            for name, type_ in variables.items():
                f.store(word(steps) if name == "taken" and op.code is ops.LOAD else zero(type_), slots[name])
            self.open[op] = Tile(item, index, steps, columns, **slots)
        yield
        for op in accesses:
            if op.code is ops.STORE:
                self._flush(op)
            del self.open[op]

    def load(self, op: Op, offset: Varying, predicate: Lanes) -> Lanes:
        gang, f, tile, buffer = self.gang, self.f, self.open[op], op.attr.buffer
        mask, base = gang.among_active(predicate), self.memory.addresses[buffer]

        def fill() -> Node:
            starts = f.select(gang.vector(mask), offset.vector, zero(offset.vector.type))
            last = f.resize(f.sub(self.memory.span(buffer), tile.steps), tile.index.bits)
            fits = gang.surely_all(Varying(f.compare("sle", starts, f.shuffle(last, [0] * gang.width))))

            def whole() -> Node:
                f.store(starts, tile.starts)
                self._call(self._write_fill, tile, base, self._spilled(starts), tile.columns)
                return word(0)

            def one_step() -> Node:
                f.store(gather(gang, base, offset, tile.item, mask), self._column(tile, word(tile.steps - 1)))
                return word(tile.steps - 1)

            return either(
                f, f.all_of(fits, gang.any(mask)), whole, one_step
            )  # an empty array has no offset 0

        taken = f.load(I64, tile.taken)
        step = either(f, self._goes_on(tile, taken, offset, mask), lambda: taken, fill)
        f.store(f.add(step, 1), tile.taken)
        column = f.load(tile.item.times(gang.width), self._column(tile, step))
        return gang.varying(f.select(gang.vector(predicate), column, zero(column.type)))

    def store(self, op: Op, offset: Varying, predicate: Lanes, value: Lanes) -> None:
        gang, f, tile = self.gang, self.f, self.open[op]
        mask, taken = gang.among_active(predicate), f.load(I64, tile.taken)
        lanes = gang.bits(mask)

        def begin() -> Node:
            self._flush(op)
            f.store(offset.vector, tile.starts)
            f.store(lanes, tile.lanes)
            return word(0)

        same_lanes = f.compare("eq", lanes, f.load(lanes.type, tile.lanes))
        step = either(f, f.all_of(same_lanes, self._goes_on(tile, taken, offset, mask)), lambda: taken, begin)
        f.store(f.add(step, 1), tile.taken)
        f.store(gang.vector(value), self._column(tile, step))

    def _goes_on(self, tile: Tile, taken: Node, offset: Varying, mask: Lanes) -> Node:
        gang, f = self.gang, self.f
        ahead = f.shuffle(f.resize(taken, tile.index.bits), [0] * gang.width)
        expected = f.add(f.load(offset.vector.type, tile.starts), ahead)
        astray = f.all_of(gang.vector(mask), f.compare("ne", offset.vector, expected))
        return f.all_of(f.compare("ult", taken, tile.steps), f.invert(gang.any(Varying(astray))))

    def _column(self, tile: Tile, step: Node) -> Node:
        return self.f.offset(tile.columns, self.f.mul(step, self.gang.width), tile.item)

    def _flush(self, op: Op) -> None:
        gang, f, tile = self.gang, self.f, self.open[op]
        taken, lanes = f.load(I64, tile.taken), f.load(gang.bits(gang.active).type, tile.lanes)
        starts = self._spilled(f.load(tile.index.times(gang.width), tile.starts))
        with when(f, f.compare("ne", taken, 0)):
            self._call(
                self._write_flush,
                tile,
                self.memory.addresses[op.attr.buffer],
                starts,
                tile.columns,
                taken,
                lanes,
            )

    def _spilled(self, vector: Node) -> Node:
        slot = self.f.slot(vector.type, "spilled")
        self.f.store(vector, slot)
        return slot

    def _call(self, write: Callable[[Tile, Builder], None], tile: Tile, *args: Node) -> None:
        key = (write.__name__, tile.item, tile.index)
        self.f.call(self.f.module.helper(key, [arg.type for arg in args], partial(write, tile)), VOID, *args)

    def _squares(self, tile: Tile, h: Builder, first: Node) -> Iterable[Node]:
        """The addresses of the columns' parts for `tile.steps` lanes, from `first`."""
        return (
            h.offset(h.offset(h.parameters[2], first, tile.item), n * self.gang.width, tile.item)
            for n in range(tile.steps)
        )

    def _write_fill(self, tile: Tile, h: Builder) -> None:
        base, starts, _ = h.parameters
        with counting(h, word(0), word(self.gang.width // tile.steps)) as square:
            first, rows = h.mul(square, tile.steps), []
            for n in range(tile.steps):
                start = h.load(tile.index, h.offset(h.offset(starts, first, tile.index), n, tile.index))
                address = element(h, base, start, tile.item)
                rows.append(h.load(tile.item.times(tile.steps), address))
                prefetch(h, h.offset(address, PREFETCH_BYTES // tile.item.nbytes, tile.item))
            for column, address in zip(_transposed(h, rows), self._squares(tile, h, first), strict=True):
                h.store(column, address)

    def _write_flush(self, tile: Tile, h: Builder) -> None:
        base, starts, _, taken, lanes = h.parameters
        row_type = tile.item.times(tile.steps)
        rows = h.slot(tile.item.times(tile.steps * self.gang.width), "rows")
        with counting(h, word(0), word(self.gang.width // tile.steps)) as square:
            first = h.mul(square, tile.steps)
            columns = [h.load(row_type, address) for address in self._squares(tile, h, first)]
            for n, row in enumerate(_transposed(h, columns)):
                h.store(row, h.offset(rows, h.mul(h.add(first, n), tile.steps), tile.item))
        with lanes_of(h, lanes) as lane:
            source = h.offset(rows, h.mul(lane, tile.steps), tile.item)
            target = element(h, base, h.load(tile.index, h.offset(starts, lane, tile.index)), tile.item)

            def partly() -> None:
                if self.gang.machine.masks_accesses(tile.item.nbytes):
                    used = h.compare(
                        "ult",
                        sequence(I32, range(tile.steps)),
                        h.shuffle(h.resize(taken, 32), [0] * tile.steps),
                    )
                    h.call(
                        f"llvm.masked.store.{row_type.suffix}.p0",
                        VOID,
                        h.load(row_type, source),
                        target,
                        ALIGNMENT,
                        used,
                    )
                    return
                with counting(h, word(0), taken) as step:
                    h.store(
                        h.load(tile.item, h.offset(source, step, tile.item)),
                        h.offset(target, step, tile.item),
                    )

            either(
                h,
                h.compare("eq", taken, tile.steps),
                lambda: h.store(h.load(row_type, source), target),
                partly,
                "even",
            )


def _transposed(f: Builder, rows: list[Node]) -> list[Node]:
    """Swaps the corners of ever larger squares."""
    size = len(rows)
    for bit in (1 << n for n in range(size.bit_length() - 1)):
        low = [size + k - bit if k & bit else k for k in range(size)]
        rows = [f.shuffle(rows[n & ~bit], [k + (n & bit) for k in low], rows[n | bit]) for n in range(size)]
    return rows
