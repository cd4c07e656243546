"""Turns BLOCK and EXIT into flags, so that only IF and LOOP remain."""

from collections.abc import Iterator
from typing import NamedTuple

from cubejit.errors import Line
from cubejit.ir import Builder, Op, Program, Region, Value, dtypes, ops
from cubejit.passes.rewriting import Replacements

# What follows an exit moves inside a branch, where its condition is known. Once that has added this many
# levels, each stretch tests a flag instead.
MAX_ADDED_DEPTH = 24


class Way(NamedTuple):
    """One way out of some code."""

    flag: Value | None  # which units took it; may be None when there is no other way
    values: list[Value]


# Ways by where they lead: past an operation, to the start of a loop's region, or on to the next operation.
Destination = Op | Region | None
Ways = dict[Destination, Way]
NEXT = None


def remove_exits(program: Program) -> None:
    body = Region()
    line = program.body.ops[-1].line
    _Converter().sequence(iter(program.body.ops), Builder(body, line), program.body, 0)
    Builder(body, line).op(ops.YIELD)
    program.body = body


class _Converter:
    def __init__(self) -> None:
        self.replaced = Replacements()

    def sequence(self, pending: Iterator[Op], out: Builder, end: Destination, depth: int) -> Ways:
        """Converts the rest of a region, whose YIELD leads to `end`."""
        return self.resume(*self.stretch(pending, out, end, depth), pending, out, end, depth)

    def resume(
        self,
        ways: Ways,
        names: list[Value],
        pending: Iterator[Op],
        out: Builder,
        end: Destination,
        depth: int,
    ) -> Ways:
        """Converts the rest of a region for the units that go on to it, which bring values for `names`."""
        while NEXT in ways:
            flag, values = ways.pop(NEXT)
            self.replaced.bind(names, values)
            if not ways:
                ways, names = self.stretch(pending, out, end, depth)
                continue
            inner = Builder(Region(), out.line)
            if depth < MAX_ADDED_DEPTH:
                taken = self.sequence(pending, inner, end, depth + 1)
            else:
                taken, names = self.stretch(pending, inner, end, depth)
                if NEXT in taken:  # later stretches are outside this branch
                    defined = [result for op in inner.region.ops for result in op.results]
                    taken[NEXT] = Way(taken[NEXT].flag, taken[NEXT].values + defined)
                    names = names + defined
            assert flag is not None
            ways = _branch(out, flag, [(inner, taken), (Builder(Region(), out.line), ways)])
        return ways

    def stretch(
        self, pending: Iterator[Op], out: Builder, end: Destination, depth: int
    ) -> tuple[Ways, list[Value]]:
        """Converts operations up to the first that some unit leaves early. Also gives that one's results."""
        for op in pending:
            op.args = self.replaced.apply(op.args)
            if op.code.effect != "control":
                out.region.ops.append(op)
                continue
            out.line = op.line
            if op.code in ops.TERMINATORS:
                return {op.attr if op.code is ops.EXIT else end: Way(None, op.args)}, []
            if op.code is ops.BLOCK:
                ways = self.sequence(iter(op.regions[0].ops), out, op, depth)
            elif op.code is ops.LOOP:
                ways = self.loop(op, out, depth)
            else:
                arms = [self.nested(arm, op.line, op, depth) for arm in op.regions]
                going_on = [index for index, (_, ways) in enumerate(arms) if op in ways]
                if len(going_on) == 1 and depth < MAX_ADDED_DEPTH:
                    inner, ways = arms[going_on[0]]
                    ways[NEXT] = ways.pop(op)
                    arms[going_on[0]] = inner, self.resume(ways, op.results, pending, inner, end, depth + 1)
                ways = _branch(out, op.args[0], arms)
            if op not in ways:
                return ways, []
            if len(ways) > 1:
                ways[NEXT] = ways.pop(op)
                return ways, op.results
            self.replaced.bind(op.results, ways[op].values)
        return {}, []

    def nested(self, region: Region, line: Line, end: Destination, depth: int) -> tuple[Builder, Ways]:
        inner = Builder(Region(args=region.args), line)
        return inner, self.sequence(iter(region.ops), inner, end, depth)

    def loop(self, op: Op, out: Builder, depth: int) -> Ways:
        body = op.regions[0]
        inner, ways = self.nested(body, op.line, body, depth)
        again = _carried(inner, ways, body, body.args, flagged=True)
        ways.pop(body, None)
        shapes = {destination: way.values for destination, way in ways.items()}
        inner.op(ops.REPEAT, *again, *_all_carried(inner, ways, shapes))
        return _received(out.op(ops.LOOP, *op.args, regions=[inner.region]), shapes)


def _branch(out: Builder, condition: Value, arms: list[tuple[Builder, Ways]]) -> Ways:
    """An IF whose results tell which way each unit left its arm, and with what."""
    shapes = {destination: way.values for _, ways in arms for destination, way in ways.items()}
    for inner, ways in arms:
        inner.op(ops.YIELD, *_all_carried(inner, ways, shapes))
    return _received(out.op(ops.IF, condition, regions=[inner.region for inner, _ in arms]), shapes)


def _carried(out: Builder, ways: Ways, to: Destination, shape: list[Value], flagged: bool) -> list[Value]:
    """The flag and the values of the way to one destination, whether or not there is such a way."""
    way = ways.get(to)
    values = way.values if way else [out.value(ops.UNDEFINED, dtype=v.dtype, lanes=v.lanes) for v in shape]
    if not flagged:
        return values
    return [way.flag if way and way.flag and len(ways) > 1 else out.const(bool(way), dtypes.bool_), *values]


def _all_carried(out: Builder, ways: Ways, shapes: dict[Destination, list[Value]]) -> list[Value]:
    return [v for to, shape in shapes.items() for v in _carried(out, ways, to, shape, len(shapes) > 1)]


def _received(op: Op, shapes: dict[Destination, list[Value]]) -> Ways:
    """Gives `op` the results that `_all_carried` supplies."""
    return {
        destination: Way(
            op.add_result(dtypes.bool_) if len(shapes) > 1 else None,
            [op.add_result(value.dtype, value.lanes) for value in shape],
        )
        for destination, shape in shapes.items()
    }
