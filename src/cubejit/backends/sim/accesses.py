"""Loads, stores and atomics."""

import numpy as np

from cubejit.backends.sim import atomics, signals
from cubejit.backends.sim.batch import Data, Units, spread
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.races import Kind
from cubejit.backends.sim.storage import Touch
from cubejit.ir import Op

_VERBS = {"load": "atomically reads", "store": "atomically writes"}


def load(memory: Memory, op: Op, units: Units, offsets: Data) -> Data:
    lanes = op.result.lanes
    found = memory.read(_locate(memory, op, "reads", units, offsets, lanes, op.attr.align))
    return found.reshape(-1, lanes).T if lanes > 1 else found


def store(memory: Memory, op: Op, units: Units, offsets: Data, value: Data) -> None:
    touch = _locate(memory, op, "writes", units, offsets, op.args[2].lanes, op.attr.align)
    memory.write(touch, spread(value, units).T.ravel())


def atomic(memory: Memory, op: Op, units: Units, offsets: Data, *operands: Data) -> Data:
    kind, dtype, batch = op.attr.kind, op.attr.buffer.dtype, memory.order.batch
    touch = _locate(memory, op, _VERBS.get(kind, "atomically updates"), units, offsets, 1, dtype.size)
    numbers = [spread(operand, units).view(dtype.dtype) for operand in operands]
    old = atomics.apply(kind, touch.window.elements.view(dtype.dtype), touch.items, *numbers)
    wrote = old == numbers[0] if kind == "compare_exchange" else np.full(len(units), bool(operands))
    is_global = op.attr.buffer.space == "global"
    cubes = (1, batch.grid.cluster_cubes, 0)[signals.reach(op.attr.scope)] if is_global else 0
    stamps = memory.order.stamp(touch.event, units)
    for writes in (True, False):
        if (chosen := wrote == writes).any():
            part, how = touch.where(chosen), Kind(writes, atomic=True, cubes=cubes)
            memory.check(part, how)
            memory.record(part, how, stamps[chosen])
            if cubes:  # they may race with each other
                memory.check(part, how)
    if kind != "store":
        memory.require_initialised(touch)
    memory.note_written(touch.where(wrote))
    if memory.signals.matter_to(op.attr):
        first, scope = touch.window.elements.ctypes.data, None if is_global else batch.first_cube
        locations = [(scope, first + item * dtype.size) for item in touch.items.tolist()]
        each = zip(units.tolist(), locations, stamps.tolist(), wrote.tolist(), strict=True)
        memory.signals.pass_through(op.attr, each)
    carried: Data = old.view(dtype.carrier)
    return carried


def _locate(memory: Memory, op: Op, verb: str, units: Units, offsets: Data, lanes: int, align: int) -> Touch:
    starts = spread(offsets.astype(np.int64, copy=False), units)
    return memory.locate_runs(memory.event(op.line, op.attr.buffer, verb), units, starts, lanes, align)
