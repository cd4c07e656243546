"""Which units run next.

The lowest block that holds running units runs, for all of them at once. A plane that has to wait is parked
whole, wherever its units are. When nothing is left to run, a round ends and every parked plane tries again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.backends.sim.batch import Batch, Data, Units
from cubejit.backends.sim.blocks import Block, Edge, steering_values
from cubejit.errors import DeadlockError
from cubejit.ir import Op, Value, ops

Queue = dict[Block, Units]


class Scheduler:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.running: Queue = {}
        self.parked: Queue = {}

    def take(self) -> tuple[Block, Units]:
        block = min(self.running, key=lambda block: block.number)
        return block, self.running.pop(block)

    def send(self, units: Units, block: Block) -> None:
        _join(self.running, block, units)

    def park(self, units: Units) -> None:
        """Suspends the planes of these units until the next round."""
        plane = self._batch.plane
        is_parked = np.zeros(plane[-1] + 1, bool)
        is_parked[plane[units]] = True
        queue, self.running = self.running, {}
        for block, present in queue.items():
            stops = is_parked[plane[present]]
            _join(self.parked, block, present[stops])
            _join(self.running, block, present[~stops])

    def start_round(self) -> None:
        self.running, self.parked = self.parked, {}


def _join(queue: Queue, block: Block, units: Units) -> None:
    if len(units):
        present = queue.get(block)
        queue[block] = units if present is None else np.sort(np.concatenate((present, units)), kind="stable")


class Laps:
    """Which trip each unit is in, of the loops that hold a `sync_cube`."""

    def __init__(self, batch: Batch, loops_around: dict[Op, list[Op]]) -> None:
        self._batch, self._loops_around = batch, loops_around
        synced = {loop for op, loops in loops_around.items() if op.code is ops.SYNC_CUBE for loop in loops}
        self._laps = {loop: np.zeros(batch.size, np.int64) for loop in synced}

    def follow(self, edge: Edge, units: Units) -> None:
        if edge.enters in self._laps:
            self._laps[edge.enters][units] = 0
        elif edge.loop in self._laps:
            self._laps[edge.loop][units] += 1

    def require_same(self, sync: Op, units: Units) -> None:
        """`units` are whole cubes."""
        for loop in self._loops_around[sync]:
            laps = self._laps[loop][units].reshape(-1, self._batch.grid.cube_units)
            if (differs := laps != laps[:, :1]).any():
                cube, place = np.argwhere(differs)[0]
                first, odd = map(self._batch.describe, units.reshape(laps.shape)[cube, [0, place]])
                raise DeadlockError(
                    f"Deadlock: {first} waits at a cj.sync_cube() in trip {laps[cube, 0]} of a loop, and"
                    f" {odd} in trip {laps[cube, place]}. All must reach it in the same one.",
                    sync.line,
                    loop.line,
                )


class Watchdog:
    """Proves that a batch will never end, by seeing a round end just as an earlier one did.

    The earlier round is the last whose number is a power of two, so a cycle of any length is found.
    """

    def __init__(self, registers: dict[Value, Data], digest_memory: Callable[[], bytes]) -> None:
        self.ran: set[Block] = set()  # since the earlier round; the interpreter adds to it
        self._registers, self._digest_memory = registers, digest_memory
        self._rounds = 0
        self._blocks: set[Block] = set()
        self._parked: Queue = {}
        self._values: dict[Value, Data] = {}
        self._memory = b""

    def is_stuck(self, parked: Queue) -> bool:
        self._rounds += 1
        if self._rounds.bit_count() == 1:
            self._blocks, self.ran = self.ran, set()
            steering = steering_values(self._blocks) & self._registers.keys()
            self._values = {value: self._registers[value].copy() for value in steering}
            self._parked, self._memory = dict(parked), b""
        elif (
            self.ran <= self._blocks
            and _holds(parked, self._parked)
            and _holds(self._registers, self._values)
        ):
            earlier, self._memory = self._memory, self._digest_memory()
            return earlier == self._memory
        return False


def _holds(now: dict[Any, Data], then: dict[Any, Data]) -> bool:
    return all(key in now and now[key].tobytes() == data.tobytes() for key, data in then.items())
