"""Finds the accesses that `tiles` may serve: those that step to the next element on each trip of a loop."""

from collections.abc import Collection

from cubejit.backends.cpu.codegen.streams import step_of
from cubejit.ir import Buffer, Op, Region, Value, ops

MAX_WALKS = 12


def loop_walks(loop: Op, scattered: Collection[Value]) -> list[Op]:
    """Of a loop with no other inside."""
    (body,) = loop.regions
    made = {*body.args, *(result for op in body.walk() for result in op.results)}
    counters = zip(body.args, body.ops[-1].args[1:], strict=False)
    slopes = {arg: 1 for arg, following in counters if step_of(arg, following) == 1}
    for op in body.walk():
        is_known = (arg.dtype.is_integer and (arg in slopes or arg not in made) for arg in op.args)
        if op.code in (ops.ADD, ops.CAST) and all(is_known):
            slopes[op.result] = sum(slopes.get(arg, 0) for arg in op.args)
    return walks(body, {value for value, slope in slopes.items() if slope == 1 and value in scattered})


def walks(region: Region, offsets: Collection[Value]) -> list[Op]:
    """The accesses at `offsets` that can be made early, or late, without any unit seeing it."""
    accesses: dict[Buffer, list[Op]] = {}
    for op in region.walk():
        if op.code.effect == "collective" or op.code in (ops.ATOMIC, ops.FENCE):
            return []
        if op.code in (ops.LOAD, ops.STORE) and op.attr.buffer.space == "global":
            accesses.setdefault(op.attr.buffer, []).append(op)
    return [
        op
        for buffer, group in accesses.items()
        if not buffer.overlaps and buffer.dtype.kind != "bool" and _are_independent(group)
        for op in group
        if (op.results or op.args)[-1].lanes == 1 and op.args[0] in offsets
    ][:MAX_WALKS]


def _are_independent(accesses: list[Op]) -> bool:
    """Whether they only read, or read one element and then write it."""
    *earlier, last = accesses
    is_same = (op.args[0] is last.args[0] and op.results and op.result.lanes == 1 for op in earlier)
    return all(op.code is ops.LOAD for op in accesses) or (all(is_same) and last.args[-1].lanes == 1)
