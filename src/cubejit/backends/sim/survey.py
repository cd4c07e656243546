"""What the simulator needs to know of a whole program, so that it tracks no more than it must."""

from cubejit import passes
from cubejit.backends.sim.signals import DEVICE, reach
from cubejit.ir import Buffer, Op, Program, ops


class Survey:
    def __init__(self, program: Program) -> None:
        every = list(program.body.walk())
        atomics = [op.attr for op in every if op.code is ops.ATOMIC]
        fences = [op.attr for op in every if op.code is ops.FENCE]
        self.written = passes.written_buffers(program)
        self.may_race = {buffer for op in every for buffer in _may_race(op)}
        # An audience that no scope names would hear nothing new.
        self.reaches = sorted({*map(reach, fences), *(reach(atomic.scope) for atomic in atomics)})
        # Whether anything but `sync_cube` may order the units.
        self.needs_graph = any(
            op.code in (ops.FENCE, ops.SYNC_PLANE, ops.INSTRUCTION) for op in every
        ) or any(atomic.order != "relaxed" for atomic in atomics)


def _may_race(op: Op) -> list[Buffer]:
    """What it touches, unless that is atomic for every unit."""
    if op.code is ops.INSTRUCTION:
        return list(op.attr.touched)
    is_plain = op.code in (ops.LOAD, ops.STORE) or (op.code is ops.ATOMIC and reach(op.attr.scope) != DEVICE)
    return [op.attr.buffer] if is_plain else []
