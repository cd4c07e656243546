"""Makes every collective operation one that all units reach together, as WGSL demands.

Where units may part ways around one, they all go on, and a mask says whose effects count.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cubejit.backends.wgpu.lowering.expressions import Emitter, Expr, Replacement, expand
from cubejit.backends.wgpu.lowering.planes import ANY, Planes
from cubejit.ir import Op, Program, Region, Value, ops
from cubejit.ir.dtypes import bool_
from cubejit.passes.rewriting import ACCESSES, merges, runs_anywhere
from cubejit.targets import Target

_WORTH_SKIPPING = 100  # operations, for which a cube votes on whether anyone needs them
_BARRIERS = (ops.SYNC_CUBE, ops.SYNC_PLANE, ops.FENCE)


def order_by_fences(program: Program) -> None:
    """WGSL's atomics are all relaxed, so an order becomes fences around one."""

    def rule(out: Emitter, op: Op, args: list[Expr]) -> Replacement:
        if op.code is not ops.ATOMIC or (order := op.attr.order) == "relaxed":
            return None
        scope = "cube" if op.attr.buffer.space == "shared" else op.attr.scope
        if order != "acquire":
            out.op(ops.FENCE, attr=scope)
        relaxed = out.op(ops.ATOMIC, *(arg.value for arg in args), attr=replace(op.attr, order="relaxed"))
        if order != "release":
            out.op(ops.FENCE, attr=scope)
        return out.wrap([relaxed.add_result(result.dtype) for result in op.results])

    expand(program, rule)


def converge(program: Program, target: Target) -> None:
    """For a lowered program of scalars, whose cubes are rows. Plane operations become their primitives."""
    if any(op.code.effect == "collective" or op.code is ops.FENCE for op in program.body.walk()):
        _Converter(program, target).run()


def _varying(program: Program) -> set[Value | Region]:
    """The values that WGSL's analysis does not hold to be the same in a whole cube."""
    followers: dict[Value | Region, list[Value | Region]] = defaultdict(list)
    pending: list[Value | Region] = []
    for region in [program.body, *(region for op in program.body.walk() for region in op.regions)]:
        for op in region.ops:
            if op.regions:
                followers[_condition(op)] += op.regions
                followers[region] += op.regions
                followers[op.regions[0]] += op.results
                for value, sources in merges(op):
                    for source in sources:
                        followers[source].append(value)
            elif op.code.effect != "none" or op.code is ops.UNIT_POS:
                pending += op.results
            else:
                for source in op.args:
                    followers[source] += op.results
                followers[region] += [] if runs_anywhere(op) else op.results
    found: set[Value | Region] = set()
    while pending:
        found.add(thing := pending.pop())
        pending += followers.pop(thing, ())
    return found


def _condition(op: Op) -> Value:
    return op.args[0] if op.code is ops.IF else op.regions[0].ops[-1].args[0]


class _Converter:
    def __init__(self, program: Program, target: Target) -> None:
        self.program = program
        self.out = Emitter(Region(), program.body.ops[-1].line)
        self.planes = Planes(self.out, program, target)
        self.varying = _varying(program)
        self.made: dict[Value, Value] = {}
        # The regions in which units meet: for each, whether the whole cube does.
        self.meets: dict[Region, bool] = {}
        self.long: set[Region] = set()
        self._survey(program.body)

    def run(self) -> None:
        self.region(self.program.body, None)
        self.out.op(ops.YIELD)
        self.program.body = self.out.region
        self.planes.finish()

    def _survey(self, region: Region) -> int:
        """Gives a region's size, in which a loop counts as large."""
        size, kinds = len(region.ops), []
        for op in region.ops:
            for inner in op.regions:
                size += self._survey(inner) + _WORTH_SKIPPING * (op.code is ops.LOOP)
                kinds += [self.meets[inner]] if inner in self.meets else []
            if op.code in _BARRIERS or op.code.effect == "collective":
                kinds.append(op.code in _BARRIERS or self.planes.are_emulated)
        if kinds:
            self.meets[region] = any(kinds)
        if size > _WORTH_SKIPPING:
            self.long.add(region)
        return size

    def uses(self, values: Sequence[Value]) -> list[Expr]:
        return self.out.wrap([self.made.get(value, value) for value in values])

    def bind(self, values: Sequence[Value], exprs: Sequence[Expr]) -> None:
        self.made.update(zip(values, (expr.value for expr in exprs), strict=True))

    def region(self, region: Region, mask: Expr | None) -> list[Expr]:
        """Appends all but the terminator, and gives that one's operands."""
        out = self.out
        for op in region.ops[:-1]:
            out.line = op.line
            if op.code in _BARRIERS:
                out.op(ops.FENCE if op.code is ops.FENCE else ops.SYNC_CUBE, attr=op.attr)
            elif op.code.effect == "collective":
                self.bind(op.results, [self.planes.build(op, self.uses(op.args), mask)])
            elif any(inner in self.meets for inner in op.regions):
                self.bind(op.results, (self.branch if op.code is ops.IF else self.loop)(op, mask))
            else:
                self.private(op, mask)
        return self.uses(region.ops[-1].args)

    def private(self, op: Op, mask: Expr | None) -> None:
        """An operation in which no units meet."""
        out = self.out
        for each in op, *(inner for region in op.regions for inner in region.walk()):
            each.args = [self.made.get(arg, arg) for arg in each.args]

        def itself() -> list[Expr]:
            out.region.ops.append(op)
            return out.wrap(op.results)

        if mask and op.code in ACCESSES:
            op.args[1] = (mask & Expr(out, op.args[1])).value
        elif mask and (op.regions or op.code in (ops.CHECK, ops.PRINT) or not runs_anywhere(op)):
            self.bind(op.results, out.branch(mask, itself))
            return
        itself()

    def branch(self, op: Op, mask: Expr | None) -> list[Expr]:
        (condition,), (then, otherwise) = self.uses(op.args), op.regions
        if op.args[0] not in self.varying:
            return self.out.branch(
                condition, lambda: self.region(then, mask), lambda: self.region(otherwise, mask)
            )
        first = self.arm(then, mask & condition if mask else condition)
        second = self.arm(otherwise, mask & ~condition if mask else ~condition)
        return [condition.select(a, b) for a, b in zip(first, second, strict=True)]

    def arm(self, region: Region, mask: Expr) -> list[Expr]:
        if region not in self.meets:
            return self.out.branch(mask, lambda: self.region(region, None))
        if self.meets[region] and region not in self.long:
            return self.region(region, mask)
        return self.out.branch(self.anyone(mask, region), lambda: self.region(region, mask))

    def loop(self, op: Op, mask: Expr | None) -> list[Expr]:
        out, (body,), count = self.out, op.regions, len(op.args)

        def together(*args: Expr) -> list[Expr]:
            self.bind(body.args, args)
            return self.region(body, mask)

        def apart(live: Expr, *carried: Expr) -> list[Expr]:
            """Each unit keeps the results of its own last turn."""
            self.bind(body.args, carried[:count])
            again, *handed = self.region(body, live)
            results = [
                live.select(new, old) for new, old in zip(handed[count:], carried[count:], strict=True)
            ]
            live &= again
            return [self.anyone(live, body), live, *handed[:count], *results, *results]

        if _condition(op) not in self.varying:
            return out.loop(self.uses(op.args), together)
        return out.loop([mask or out.number(True, bool_), *self.uses(op.args), *out.zeros(op.results)], apart)

    def anyone(self, mask: Expr, region: Region) -> Expr:
        """Whether the mask holds for any of the units that meet in a region."""
        return self.planes.any_in_cube(mask) if self.meets[region] else self.out.make(ANY, mask, dtype=bool_)
