"""Sorts a program's loops by how they might fail to end."""

from enum import Enum, auto
from typing import NamedTuple

from cubejit.ir import Op, Program, Value, constant_of, ops

STRIP = 4096  # trips of a counted loop, between which nothing is done for the watcher


class Kind(Enum):
    COUNTED = auto()  # with no loop inside
    OUTER = auto()  # counted, with a loop inside
    OPEN = auto()  # it ends when its data says so
    POLLING = auto()  # open or not, it reads an atomic, so it may depend on another unit
    WAITING = auto()  # polling, and it does nothing else


class Count(NamedTuple):
    """A loop goes on only while `test` finds a counter on one side of a bound."""

    place: int  # of the counter among the loop's arguments
    step: Value
    test: Op
    side: int  # of the bound among the test's operands


def loop_kinds(program: Program) -> dict[Op, Kind]:
    body = list(program.body.walk())
    used = {arg for op in body for arg in op.args}
    return {op: _kind(op, used) for op in body if op.code is ops.LOOP}


def _kind(loop: Op, used: set[Value]) -> Kind:
    (region,) = loop.regions
    body = list(region.walk())
    if any(op.code is ops.ATOMIC and used.intersection(op.results) for op in body):
        return Kind.POLLING if region.args or any(map(_gets_on, body)) else Kind.WAITING
    if not count_of(loop):
        return Kind.OPEN
    return Kind.OUTER if any(op.code is ops.LOOP for op in body) else Kind.COUNTED


def _gets_on(op: Op) -> bool:
    if op.code is ops.ATOMIC:
        return op.attr.kind not in ("load", "swap", "compare_exchange")
    return op.code in (ops.STORE, ops.LOOP, ops.PRINT, ops.SYNC_CUBE)


def count_of(loop: Op) -> Count | None:
    (region,) = loop.regions
    made_inside = {*region.args, *(result for op in region.walk() for result in op.results)}
    again, *following = region.ops[-1].args
    counters: dict[Value, tuple[int, Value]] = {}
    for place, (arg, value) in enumerate(zip(region.args, following, strict=False)):
        step = value.op
        if step and step.code is ops.ADD and step.args[0] is arg and step.args[1] not in made_inside:
            counters |= dict.fromkeys([arg, value] if arg.dtype.is_integer else [], (place, step.args[1]))
    needed = [again]
    while needed:
        test = needed.pop().op
        if test and test.code is ops.AND:
            needed += test.args
        elif test and test.code in (ops.LT, ops.LE):
            moving = [_uncast(arg) for arg in test.args if arg in made_inside]
            if len(moving) == 1 and moving[0] in counters:
                return Count(*counters[moving[0]], test, int(test.args[0] in made_inside))
    return None


def is_brief(loop: Op, count: Count) -> bool:
    """Whether it is known to end within a strip."""
    start, step, bound = map(constant_of, (loop.args[count.place], count.step, count.test.args[count.side]))
    if start is None or not step or bound is None:
        return False
    return 0 <= (int(bound) - int(start)) // int(step) <= STRIP


def _uncast(value: Value) -> Value:
    while value.op and value.op.code is ops.CAST:
        value = value.op.args[0]
    return value
