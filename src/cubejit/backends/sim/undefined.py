"""Holds the passes to their promise that no unit uses an undefined value.

UNDEFINED gives one, and so does a lowered division or shift outside its domain. Each value that may be
undefined gets a bool *shadow* that tells where it is, and each use of such a value gets a CHECK.
"""

from functools import reduce

from cubejit.errors import KernelError, Line
from cubejit.ir import Builder, Message, Op, Program, Region, Value, ops
from cubejit.ir.dtypes import bool_

_MESSAGE = Message(
    ("A pass is at fault: this uses a value that the lowered program leaves undefined.",), KernelError
)


def check_undefined(program: Program) -> None:
    _Shadows(program.body).rewrite(program.body)


class _Shadows:
    def __init__(self, body: Region) -> None:
        self._builder = Builder(body, Line("", 0))
        self._shadows: dict[Value, Value] = {}

    def rewrite(self, region: Region) -> None:
        arguments, originals, region.ops = len(region.args), region.ops, []
        region.args += [self._shadows.setdefault(arg, Value(bool_, arg.lanes)) for arg in region.args]
        with self._builder.inside(region):
            for op in originals:
                self._builder.line = op.line
                if op.code.effect == "control":
                    self._carry(op, arguments)
                elif op.code.effect != "none" and op.code is not ops.SHUFFLE:
                    self._check_operands(op)
                elif shadow := self._propagate(op):
                    self._shadows[op.result] = shadow
                region.ops.append(op)

    def _carry(self, op: Op, arguments: int) -> None:
        """Passes a shadow along with each value that enters or leaves a region."""
        tested = op.args[: op.code in (ops.IF, ops.REPEAT)]
        self._check(tested)
        split = len(tested) + (arguments if op.code is ops.REPEAT else 0)
        groups = op.args[len(tested) : split], op.args[split:]
        op.args = tested + [value for group in groups for value in (*group, *map(self._of, group))]
        for result in op.results[:]:
            self._shadows[result] = op.add_result(bool_, result.lanes)
        for region in op.regions:
            self.rewrite(region)

    def _check_operands(self, op: Op) -> None:
        if op.code in (ops.LOAD, ops.STORE, ops.ATOMIC):
            self._check(op.args[1:2])
            self._check([op.args[0], *op.args[2:]], where=op.args[1])
        elif op.code is ops.CHECK:
            self._check(op.args[:1])
            self._check(op.args[1:], where=self._builder.apply(ops.NOT, op.args[0]))
        else:
            self._check(op.args)

    def _check(self, values: list[Value], where: Value | None = None) -> None:
        build = self._builder
        for shadow in filter(None, map(self._shadows.get, values)):
            for lane in range(shadow.lanes):
                bad = build.value(ops.EXTRACT, shadow, dtype=bool_, attr=lane) if shadow.lanes > 1 else shadow
                bad = build.apply(ops.AND, bad, where) if where else bad
                build.op(ops.CHECK, build.apply(ops.NOT, bad), attr=_MESSAGE)

    def _of(self, value: Value) -> Value:
        return self._shadows.get(value) or self._builder.const(False, bool_, value.lanes)

    def _any(self, flags: list[Value]) -> Value | None:
        return reduce(lambda a, b: self._builder.apply(ops.OR, a, b), flags) if flags else None

    def _propagate(self, op: Op) -> Value | None:
        build, lanes = self._builder, op.result.lanes
        inherited = [self._shadows[arg] for arg in op.args if arg in self._shadows]
        if not inherited:
            return self._any(self._outside_domain(op))
        if op.code in (ops.PACK, ops.EXTRACT):
            return build.value(op.code, *map(self._of, op.args), dtype=bool_, lanes=lanes, attr=op.attr)
        if op.code is ops.SHUFFLE:
            self._check(op.args[1:])
            return build.value(ops.SHUFFLE, self._of(op.args[0]), op.args[1], dtype=bool_, attr=op.attr)
        if op.code is ops.SELECT:
            chosen = build.apply(ops.SELECT, op.args[0], *map(self._of, op.args[1:]))
            return self._any([self._of(op.args[0]), chosen])
        if op.code in (ops.AND, ops.OR) and op.result.dtype is bool_:  # one operand may decide alone
            leaves_open = [arg if op.code is ops.AND else build.apply(ops.NOT, arg) for arg in op.args]
            a, b = (
                build.apply(ops.OR, x, self._of(arg)) for x, arg in zip(leaves_open, op.args, strict=True)
            )
            return self._any(
                [build.apply(ops.AND, shadow, build.apply(ops.AND, a, b)) for shadow in inherited]
            )
        return self._any(inherited + self._outside_domain(op))

    def _outside_domain(self, op: Op) -> list[Value]:
        build, dtype = self._builder, op.result.dtype

        def number(n: int) -> Value:
            return build.const(n, dtype, op.result.lanes)

        if op.code is ops.UNDEFINED:
            return [build.const(True, bool_, op.result.lanes)]
        if op.code in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT):
            by = op.args[1]
            return [build.apply(ops.LT, by, number(0)), build.apply(ops.LE, number(dtype.bits), by)]
        if op.code not in (ops.QUOTIENT, ops.REMAINDER):
            return []
        flags = [build.apply(ops.EQ, op.args[1], number(0))]
        if dtype.kind == "int":
            extremes = zip(op.args, (dtype.limits[0], -1), strict=True)
            flags.append(build.apply(ops.AND, *(build.apply(ops.EQ, arg, number(n)) for arg, n in extremes)))
        return flags
