"""The special instructions of `ir.instructions`, and the operations at which units wait for each other.

Asynchronous work moves its data when it is issued, but counts as going on for as long as the hardware may
take: until a wait that covers it. Whatever touches its memory before then is reported.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubejit.backends.sim.batch import Data, Mask, Units, spread
from cubejit.backends.sim.instructions import fragments, wave_products
from cubejit.backends.sim.instructions.barriers import Barriers
from cubejit.backends.sim.instructions.clusters import Clusters
from cubejit.backends.sim.instructions.copies import Copies
from cubejit.backends.sim.instructions.meetings import (
    WARPGROUP,
    Gate,
    NamedBarriers,
    Registers,
    whole_cube,
    whole_warpgroup,
)
from cubejit.backends.sim.instructions.proxy import Proxy
from cubejit.backends.sim.instructions.tma import CopyEngine
from cubejit.backends.sim.instructions.wgmma import WarpgroupProducts
from cubejit.backends.sim.memory import Memory
from cubejit.errors import KernelError
from cubejit.ir import Op, Program, ops
from cubejit.ir import instructions as ins
from cubejit.ir.instructions import Instruction


class Instructions:
    """A batch's special hardware. A handler takes the operation, the units and an array per operand."""

    def __init__(self, program: Program, memory: Memory) -> None:
        self._batch = batch = memory.order.batch
        self._clusters = clusters = Clusters(memory)
        self._barriers = barriers = Barriers(memory, clusters)
        self._copies = copies = Copies(memory, barriers)
        proxy = Proxy(memory)
        self._engine = engine = CopyEngine(memory, barriers, clusters, proxy)
        self._named, products = NamedBarriers(memory.order), WarpgroupProducts(memory, proxy)
        self._cube, self._warpgroup = whole_cube(batch), whole_warpgroup(batch)
        self._gates: dict[Instruction, Gate] = {
            ins.BARRIER_WAIT: Gate(barriers.have_passed, barriers.explain),
            ins.SYNC_NAMED: Gate(self._named.have_met, self._named.explain),
            ins.SYNC_CLUSTER: Gate(clusters.have_met, clusters.explain),
            ins.SET_MAX_REGISTERS: Registers(batch, program.max_registers).gate(),
        }
        without_effect = ins.TMA_PREFETCH_MAP, ins.WAIT_FOR_PREVIOUS, ins.ALLOW_NEXT, ins.WGMMA_FENCE
        self._handlers: dict[Instruction, Callable[..., Any]] = {
            **dict.fromkeys((*without_effect, ins.BULK_PREFETCH, ins.SET_MAX_REGISTERS), lambda *_: None),
            ins.BARRIER_INIT: barriers.init,
            ins.BARRIER_ARRIVE: barriers.arrive,
            ins.BARRIER_EXPECT: barriers.expect,
            ins.BARRIER_WAIT: barriers.acquire,
            ins.COPY_ASYNC: copies.start,
            ins.COPY_COMMIT: lambda op, units: copies.groups.commit(units),
            ins.COPY_WAIT: copies.wait,
            ins.COPY_ARRIVE: copies.hand_to_barrier,
            ins.BULK_COPY: engine.copy,
            ins.TMA_LOAD: engine.load,
            ins.TMA_STORE: engine.store,
            ins.TMA_COMMIT: engine.commit,
            ins.TMA_WAIT: engine.wait,
            ins.PROXY_FENCE: proxy.fence,
            ins.SYNC_CLUSTER: clusters.leave,
            ins.REMOTE_LOAD: clusters.load,
            ins.REMOTE_STORE: clusters.store,
            ins.SYNC_NAMED: self._named.leave,
            ins.LOAD_MATRIX: partial(fragments.load_matrix, memory),
            ins.STORE_MATRIX: partial(fragments.store_matrix, memory),
            ins.MMA: fragments.multiply,
            ins.MMA_16X16: wave_products.multiply,
            ins.SHARED_ADDRESS: products.address,
            ins.WGMMA: products.start,
            ins.WGMMA_COMMIT: lambda op, units: products.groups.commit(units),
            ins.WGMMA_WAIT: products.wait,
        }

    def execute(self, op: Op, units: Units, *operands: Data) -> list[Data] | None:
        self._require_whole_groups(op, units)
        results: list[Data] | None = self._handlers[op.attr.instruction](
            op, units, *_each(op, units, operands)
        )
        return results

    def are_ready(self, op: Op, units: Units, *operands: Data) -> Mask:
        """Which units may go on at an operation that `may_wait`. The others come again in each round."""
        self._require_whole_groups(op, units)
        return self._gate(op).is_open(op, units, *_each(op, units, operands))

    def explain(self, op: Op, units: Units, *operands: Data) -> str:
        """Why the first of some units that wait at an operation can never go on."""
        return self._gate(op).explain(op, units, *_each(op, units, operands))

    def end_units(self, units: Units) -> None:
        self._clusters.has_ended[units] = True

    def end_round(self) -> None:
        self._barriers.deliver()

    def finish(self) -> None:
        """Called when every unit has ended."""
        self._copies.finish()
        self._engine.finish()
        self._clusters.finish()

    def digest(self) -> bytes:
        """What the waits depend on, beside memory."""
        return repr((self._barriers.state(), self._named.state(), self._clusters.state())).encode()

    def _gate(self, op: Op) -> Gate:
        return (
            self._cube if op.code is ops.SYNC_CUBE else self._gates.get(op.attr.instruction, self._warpgroup)
        )

    def _require_whole_groups(self, op: Op, units: Units) -> None:
        """Planes of a warpgroup may come one by one, but there must be four."""
        batch, group = self._batch, op.code is ops.INSTRUCTION and op.attr.instruction.group
        if group not in ("plane", "warpgroup"):
            return
        whole, left_over = batch.are_whole(batch.plane, units), batch.grid.cube_units % WARPGROUP
        beyond = units[batch.place[units] >= batch.grid.cube_units - left_over]
        if not whole.all():
            missing = np.setdiff1d(batch.units[batch.plane == batch.plane[units[whole.argmin()]]], units)[0]
            fault = f"{batch.describe(missing)} is not with its plane"
        elif group == "warpgroup" and len(beyond):
            fault = f"that of {batch.describe(beyond[0])} has only {left_over} units"
        else:
            return
        raise KernelError(f"A whole {group} must reach {op.attr.instruction} together, but {fault}.", op.line)


def _each(op: Op, units: Units, operands: tuple[Data, ...]) -> list[Data]:
    offsets = len(op.attr.buffers) if operands else 0
    return [spread(data.astype(np.int64) if k < offsets else data, units) for k, data in enumerate(operands)]
