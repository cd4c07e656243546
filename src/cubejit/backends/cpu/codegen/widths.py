"""How many units a gang has. Several registers' worth hide latencies and spread the scalar work."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from cubejit.backends.cpu.machine import Machine
from cubejit.ir import Op, Over, Program, Region, Value, dtypes, ops

MAX_WIDTH = 128
LONG_CHAIN = 12  # operations, beyond which a kernel waits for latencies rather than for memory
MANY_LOADS = 5  # whose addresses are much scalar work
SHORT_VECTOR = 4  # lanes
RARE = 32  # one value in this many
MAX_INSTRUCTIONS = 1000  # for several registers' worth; more take too long to compile


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def best_width(
    program: Program, machine: Machine, loose: frozenset[Value], walks: Mapping[Op | None, Sequence[Op]]
) -> int:
    """`loose` are the values that need vectors. The deepest loops decide, if there are any."""
    body, loops = list(program.body.walk()), _deepest_loops(program.body)
    unit_bytes = _unit_bytes(loose)
    has_rows = isinstance(program.grid, Over) and program.grid.rank > 1
    registers, room = 2, machine.vector_registers
    if any(walks.get(loop) for loop in loops):  # each lane reads a stream of its own
        registers = 1
    elif loops:
        registers = 4
    elif _longest_chain(body, loose) >= LONG_CHAIN:
        # The ends of rows cost more in a wider gang. Outside loops, a few spills cost less than waiting.
        registers, room = 4 if has_rows else 8, 2 * room
    elif sum(op.code is ops.LOAD and op.attr.buffer.space == "global" for op in body) >= MANY_LOADS:
        registers = 4
    live = max(_peak(region, loose) for region in [loop.regions[0] for loop in loops] or [program.body])
    while registers > 1 and (registers * live > room or registers * len(loose) > MAX_INSTRUCTIONS):
        registers //= 2
    return max(2, min(MAX_WIDTH, power_of_two(-(-registers * machine.vector_bytes // unit_bytes))))


def _unit_bytes(loose: frozenset[Value]) -> int:
    """Of the widest value. A few short vectors among much scalar work count as scalars."""
    lanes = [value.lanes for value in loose if value.lanes > 1]
    is_scalar = max(lanes, default=1) <= SHORT_VECTOR and len(lanes) * RARE <= len(loose)
    wide = [value for value in loose if value.dtype.is_float or value.lanes > 1]
    return max(((1 if is_scalar else v.lanes) * max(4, v.dtype.size) for v in wide), default=4)


def _longest_chain(body: list[Op], loose: frozenset[Value]) -> int:
    """The most vector operations of which each needs the one before."""
    depths: dict[Value, int] = {}
    for op in body:
        if op.code.meaning and op.result in loose:
            depths[op.result] = 1 + max(depths.get(arg, 0) for arg in op.args)
    return max(depths.values(), default=0)


def _deepest_loops(body: Region) -> list[Op]:
    pending, loops = [(op, 0) for op in body.ops], []
    while pending:
        op, depth = pending.pop()
        if op.code is ops.LOOP:
            depth += 1
            loops.append((op, depth))
        pending += ((inner, depth) for region in op.regions for inner in region.ops)
    deepest = max((depth for _, depth in loops), default=0)
    return [op for op, depth in loops if depth == deepest]


def _peak(region: Region, loose: frozenset[Value]) -> int:
    """The most vectors in use at once."""
    body = list(region.walk())
    born = dict.fromkeys(region.args, 0) | {result: n for n, op in enumerate(body) for result in op.results}
    last_use = {arg: n for n, op in enumerate(body) for arg in op.args}
    changes = [0] * (len(body) + 1)
    for value, end in last_use.items():
        if value in loose and value.dtype is not dtypes.bool_:
            changes[born.get(value, 0)] += 1
            changes[end if value in born else len(body)] -= 1
    return max(accumulate(changes))
