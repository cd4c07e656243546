"""Runs a batch of units through a program's blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubejit.backends.sim import accesses, messages, planes
from cubejit.backends.sim.batch import Batch, Data, Mask, Units, choose, spread
from cubejit.backends.sim.blocks import Block, Edge, Flow, may_wait, uniform
from cubejit.backends.sim.instructions import Instructions
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.scheduler import Laps, Scheduler, Watchdog
from cubejit.errors import DeadlockError, KernelError
from cubejit.ir import Op, Opcode, Program, Value, ops

# A loop lets other planes have a turn after this many trips, or after each one if it may be polling.
_TRIPS_PER_TURN = 256
_POLLS_IN_VAIN = (
    "nothing that can still run changes what it waits for. A unit may wait for another plane of its cube or"
    " for an earlier cube, but not for a lane of its own plane."
)


class _Frame(dict[Value, Data]):
    """The values of the units that are running a block. Those of other blocks are fetched on first use."""

    __slots__ = ("registers", "units")
    registers: dict[Value, Data]
    units: Units | None  # None for the whole batch

    def __missing__(self, value: Value) -> Data:
        data = self.registers[value]
        self[value] = data = data if self.units is None else choose(data, self.units)
        return data


class Interpreter:
    def __init__(
        self,
        program: Program,
        flow: Flow,
        given: dict[Value, Data],
        memory: Memory,
        failures: list[KernelError],
    ) -> None:
        """`given` has the constants and parameters. The first failed check goes into `failures`."""
        self._flow = flow
        self._special = special = Instructions(program, memory)
        self._batch: Batch = memory.order.batch
        self._registers = dict(given)
        self._scheduler = Scheduler(self._batch)
        self._watchdog = Watchdog(self._registers, lambda: memory.digest() + special.digest())
        self._laps, self._trips = Laps(self._batch, flow.loops_around), 0
        self._yielded: list[tuple[Op, Units]] = []  # the loops that gave up their turn in this round
        self._waiting: list[tuple[Op, Units]] = []  # likewise, the operations that were not ready
        positions = (ops.UNIT_POS, ops.CUBE_POS, ops.CUBE_COUNT, ops.POSITION, ops.EXTENT)
        self._handlers: dict[Opcode, Callable[..., Any]] = {
            **dict.fromkeys(positions, self._batch.position),
            ops.UNDEFINED: lambda op, units: uniform(0, op.result),
            ops.PACK: lambda op, units, *lanes: np.stack(np.broadcast_arrays(*lanes)),
            ops.EXTRACT: lambda op, units, vector: vector[op.attr] if op.args[0].lanes > 1 else vector,
            ops.DECLARE: lambda op, units: memory.declare(op.attr, units),
            ops.FREE: lambda op, units: memory.free(op.attr, units),
            ops.LOAD: partial(_where_allowed, partial(accesses.load, memory)),
            ops.STORE: partial(_where_allowed, partial(accesses.store, memory)),
            ops.ATOMIC: partial(_where_allowed, partial(accesses.atomic, memory)),
            ops.FENCE: lambda op, units: memory.signals.fence(op.attr, units),
            ops.SYNC_CUBE: partial(_sync_cube, self._laps, memory),
            ops.SYNC_PLANE: partial(_sync_plane, memory),
            ops.BALLOT: partial(planes.ballot, self._batch),
            ops.SHUFFLE: partial(planes.shuffle, self._batch),
            ops.PLANE_REDUCE: partial(planes.reduce, self._batch),
            ops.PLANE_SCAN: partial(planes.scan, self._batch),
            ops.CHECK: messages.Checks(self._batch, failures).check,
            ops.PRINT: messages.show,
            ops.INSTRUCTION: special.execute,
        }

    def run(self) -> None:
        scheduler = self._scheduler
        scheduler.send(self._batch.units, self._flow.blocks[0])
        while True:
            while scheduler.running:
                self._run_block(*scheduler.take())
            self._special.end_round()
            if not scheduler.parked:
                self._special.finish()
                return
            if self._watchdog.is_stuck(scheduler.parked):
                raise self._deadlock()
            scheduler.start_round()
            self._trips, self._yielded, self._waiting = 0, [], []

    def _run_block(self, block: Block, units: Units) -> None:
        self._watchdog.ran.add(block)
        if block.ops and may_wait(block.ops[0]) and not len(units := self._admit(block, units)):
            return
        frame = self._frame(units)
        for op, expiring in zip(block.ops, block.expiring, strict=True):
            operands = [frame[value] for value in op.args]
            if not (meaning := op.code.meaning):
                result = self._handlers[op.code](op, units, *operands)
            elif op.code in ops.CONVERSIONS:
                result = meaning(*operands, op.args[0].dtype, op.result.dtype)
            else:
                result = meaning(*operands)
            if op.code is ops.INSTRUCTION:
                frame.update(zip(op.results, result or (), strict=True))
            elif op.results:
                frame[op.results[0]] = result
            for value in expiring:
                del frame[value]
        for value in block.exports:
            self._assign(value, units, frame[value])
        self._leave(block, units, frame)

    def _frame(self, units: Units) -> _Frame:
        frame = _Frame()
        frame.registers, frame.units = self._registers, None if len(units) == self._batch.size else units
        return frame

    def _admit(self, block: Block, units: Units) -> Units:
        """Parks the planes in which some unit has to wait, and gives the other units."""
        op, frame, plane = block.ops[0], self._frame(units), self._batch.plane
        ready = self._special.are_ready(op, units, *(frame[value] for value in op.args))
        if ready.all():
            return units
        self._waiting.append((op, units[~ready]))
        waits = np.isin(plane[units], plane[units[~ready]])
        self._scheduler.send(units[waits], block)
        self._scheduler.park(units[waits])
        return units[~waits]

    def _leave(self, block: Block, units: Units, frame: _Frame) -> None:
        if not (edges := block.edges):
            self._special.end_units(units)
        if block.condition:
            taken = frame[block.condition]
            count = np.count_nonzero(taken)
            if 0 < count < len(taken):
                carried = [[frame[value] for value in edge.values] for edge in edges]
                # A loop's edge is the first and may park planes, so those that leave are placed before.
                for edge, chosen, values in zip(edges[::-1], (~taken, taken), carried[::-1], strict=True):
                    self._follow(edge, units[chosen], [choose(data, chosen) for data in values])
                return
            edges = edges[:1] if count else edges[1:]
        for edge in edges:
            self._follow(edge, units, [frame[value] for value in edge.values])

    def _follow(self, edge: Edge, units: Units, values: list[Data]) -> None:
        if edge.target.is_end:
            self._special.end_units(units)
            return
        for receiver, data in zip(edge.receivers, values, strict=True):
            self._assign(receiver, units, data)
        self._scheduler.send(units, edge.target)
        self._laps.follow(edge, units)
        if edge.loop:
            self._trips += 1
            if self._trips >= _TRIPS_PER_TURN or edge.loop in self._flow.polling:
                self._trips = 0
                self._yielded.append((edge.loop, units))
                self._scheduler.park(units)

    def _assign(self, value: Value, units: Units, data: Data) -> None:
        """Each register owns its array, so that some units can be assigned in place."""
        held = self._registers.get(value)
        if len(units) == self._batch.size or (held is None and data.shape[-1] == 1):
            self._registers[value] = data.copy()
            return
        if held is None:
            held = np.zeros((*data.shape[:-1], 1), data.dtype)
        if held.shape[-1] == 1 == data.shape[-1] and held.tobytes() == data.tobytes():
            return
        self._registers[value] = held = spread(held, self._batch.units)
        held[..., units] = data

    def _held_back(self, among: Mask) -> str:
        """Tells of a unit that could go on, but for lanes of its plane that wait at a `cj.Barrier`."""
        plane, parked = self._batch.plane, self._scheduler.parked
        waiting = np.concatenate([units for _, units in self._waiting])
        held = np.setdiff1d(np.concatenate([*parked.values()]), waiting)
        for op, units in self._waiting:
            if op.code is ops.INSTRUCTION and len(
                found := held[among[held] & np.isin(plane[held], plane[units])]
            ):
                return (
                    f"\nIf {self._batch.describe(found[0])} is to arrive, it cannot: lanes of its plane"
                    " wait in another branch, and lanes of one plane may not wait for each other."
                )
        return ""

    def _deadlock(self) -> DeadlockError:
        """Blames first the waits of a cluster in which nothing runs, since others may wait for that one."""
        batch = self._batch
        cluster = batch.cube // batch.grid.cluster_cubes
        looping = {number for _, units in self._yielded for number in cluster[units].tolist()}
        if halted := {number for _, units in self._waiting for number in cluster[units].tolist()} - looping:
            reasons = {}
            for op, waiting in self._waiting:
                if len(units := waiting[cluster[waiting] == min(halted)]):
                    operands = map(self._frame(units).__getitem__, op.args)
                    reasons[op] = self._special.explain(op, units, *operands)
            text = "Deadlock: " + "\nAlso, ".join(reasons.values()) + self._held_back(cluster == min(halted))
            return DeadlockError(text, *(op.line for op in reasons))
        loop, units = min(self._yielded, key=lambda entry: entry[1][0])
        reason = _POLLS_IN_VAIN if loop in self._flow.polling else "its trips repeat exactly."
        text = f"Deadlock: {batch.describe(units[0])} can never leave this loop, as {reason}"
        return DeadlockError(text, loop.line)


def _where_allowed(
    access: Callable[..., Any], op: Op, units: Units, offsets: Data, predicate: Data, *operands: Data
) -> Any:
    """Makes an access in the units whose predicate is true. The others get zero."""
    count = np.count_nonzero(predicate)
    if count == len(predicate):
        return access(op, units, offsets, *operands)
    result = spread(uniform(0, op.result), units) if op.results else None
    if count:
        found = access(op, units[predicate], *(choose(data, predicate) for data in (offsets, *operands)))
        if result is not None:
            result[..., predicate] = found
    return result


def _sync_cube(laps: Laps, memory: Memory, op: Op, units: Units) -> None:
    laps.require_same(op, units)
    memory.order.sync_cube(units)
    memory.signals.meet(units, memory.order.batch.cube)


def _sync_plane(memory: Memory, op: Op, units: Units) -> None:
    memory.order.sync_plane(units)
    memory.signals.meet(units, memory.order.batch.plane)
