"""Prefetches for accesses that go forward through a large array: the hardware's stop at each page."""

from collections.abc import Iterator

from cubejit.backends.cpu.llvm import I32, VOID, Builder, Node, constant, integer, when
from cubejit.ir import Op, Region, Value, constant_of, ops

CACHE_LINE = 64
LOOKAHEAD = 4096  # bytes
LARGE = 12 << 20  # bytes, which no near cache holds
SHORT_LOOP = 16  # trips


class Streams:
    """Collects a run's prefetches, so that they can share a branch."""

    def __init__(self, f: Builder) -> None:
        self._f = f
        self._wanted: dict[Node, dict[tuple[Node, int], None]] = {}

    def follow(self, condition: Node, address: Node, nbytes: int) -> None:
        if condition.number != 0:
            self._wanted.setdefault(condition, {})[address, nbytes] = None

    def ask_ahead(self) -> None:
        f = self._f
        for condition, stretches in self._wanted.items():
            with when(f, condition):
                for address, nbytes in stretches:
                    for start in range(LOOKAHEAD, LOOKAHEAD + nbytes, CACHE_LINE):
                        prefetch(f, f.offset(address, start, integer(8)))
        self._wanted = {}


def prefetch(f: Builder, address: Node) -> None:
    for_reading, near, of_data = (constant(I32, number) for number in (0, 3, 1))
    f.call("llvm.prefetch.p0", VOID, address, for_reading, near, of_data)


def own_operations(region: Region) -> Iterator[Op]:
    """Those of a region that are in no further loop, unless a short one."""
    pending = region.ops[::-1]
    while pending:
        op = pending.pop()
        yield op
        if op.code is not ops.LOOP or _is_short(op):
            pending += (inner for part in reversed(op.regions) for inner in reversed(part.ops))


def advancing(loop: Op) -> Iterator[Op]:
    """A long loop's accesses whose offsets grow by a constant on each trip."""
    (body,) = loop.regions
    moving = set(body.args)
    steady = {
        arg for arg, value in zip(body.args, body.ops[-1].args[1:], strict=False) if step_of(arg, value) > 0
    }
    for op in () if _is_short(loop) else own_operations(body):
        if op.code in (ops.LOAD, ops.STORE) and op.args[0] in steady:
            yield op
        if not moving.isdisjoint(op.args):
            if op.code in (ops.ADD, ops.CAST) and steady.issuperset(moving.intersection(op.args)):
                steady.add(op.result)
            moving.update(op.results)


def step_of(arg: Value, following: Value) -> int:
    """The constant that a loop adds to an integer argument, or 0."""
    op = following.op
    is_counter = op is not None and op.code is ops.ADD and op.args[0] is arg and arg.dtype.is_integer
    return int(constant_of(op.args[1]) or 0) if op and is_counter else 0


def _is_short(loop: Op) -> bool:
    test = loop.regions[0].ops[-1].args[0].op
    bound = constant_of(test.args[1]) if test and test.code is ops.LT else None
    return bound is not None and bound <= SHORT_LOOP
