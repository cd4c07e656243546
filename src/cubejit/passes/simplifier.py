"""One walk over a program without exits that folds, reuses, hoists and flattens."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from cubejit.ir import Builder, DType, Op, Opcode, Program, Region, Value, constant_of, evaluate, ops
from cubejit.passes.checks import is_cold
from cubejit.passes.dead_code import remove_dead_code
from cubejit.passes.identities import COMMUTATIVE, EXACT_RULES, FAST_MATH_RULES
from cubejit.passes.memory import written_buffers
from cubejit.passes.rewriting import (
    ACCESSES,
    Replacements,
    build,
    is_undefined,
    merges,
    number_of,
    runs_anywhere,
)

# An IF whose operations are cheap and cost no more than this runs both arms and selects.
MAX_FLATTENED = 24
FLOAT_COST = 3
_CHEAP = ops.COMPARISONS | {
    *(ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.MIN, ops.MAX, ops.FMA, ops.COPYSIGN, ops.SELECT),
    *(ops.AND, ops.OR, ops.XOR, ops.NOT, ops.SHIFT_LEFT, ops.SHIFT_RIGHT, ops.CAST, ops.BITCAST),
    *(ops.MUL_HI, ops.QUOTIENT, ops.REMAINDER, ops.PACK, ops.EXTRACT),
    *(ops.UNIT_POS, ops.CUBE_POS, ops.CUBE_COUNT, ops.POSITION, ops.EXTENT),
}


def simplify(program: Program, *, hoist: bool = True) -> None:
    """`hoist` moves invariant operations out of loops, and so away from the conditions around them."""
    _Simplifier(program, hoist).run()
    remove_dead_code(program)


def _is_cheap(body: list[Op]) -> bool:
    return (
        all(op.code in _CHEAP and runs_anywhere(op) for op in body)
        and sum(FLOAT_COST if op.result.dtype.is_float else 1 for op in body) <= MAX_FLATTENED
    )


@dataclass(slots=True)
class _Scope:
    region: Region
    is_loop: bool = False
    is_cold: bool = False
    may_report: bool = False  # whether it holds anything that a check must not overtake
    keys: list[Hashable] = field(default_factory=list)  # what it added to the known operations


class _Simplifier(Builder):
    """A builder whose operations are simplified as they are made."""

    def __init__(self, program: Program, hoist: bool) -> None:
        super().__init__(program.body, program.body.ops[-1].line)
        self.rules = FAST_MATH_RULES if program.fast_math else EXACT_RULES
        self.hoist = hoist
        self.replaced = Replacements()
        self.known: dict[Hashable, Op] = {}
        self.constants: list[Op] = []
        self.scopes: list[_Scope] = []
        self.loops: list[int] = []  # which of the scopes are loops
        self.depths: dict[Value, int] = {}  # of the scope that defines a value, if it is not the outermost
        self.epoch = 0  # changes whenever memory may have
        self.written = written_buffers(program)
        self.has_stale_uses = False

    def run(self) -> None:
        body = self.region
        self.nested(_Scope(body))
        body.ops[:0] = self.constants
        if self.has_stale_uses:
            for op in body.walk():
                op.args = self.replaced.apply(op.args)

    def nested(self, scope: _Scope) -> None:
        region = scope.region
        (*pending, terminator), region.ops = region.ops, []
        self.scopes.append(scope)
        self.visit(pending)
        terminator.args = self.replaced.apply(terminator.args)
        region.ops.append(terminator)
        for key in self.scopes.pop().keys:
            del self.known[key]

    def visit(self, pending: list[Op]) -> None:
        for op in pending:
            op.args = self.replaced.apply(op.args)
            self.line = op.line
            if op.code.effect == "none":
                if (value := self.pure(op)) is not op.results[0]:
                    self.replaced[op.results[0]] = value
            elif op.code is ops.IF:
                self.branch(op)
            elif op.code is ops.LOOP:
                self.loop(op)
            else:
                self.effect(op)

    def value(self, code: Opcode, *args: Value, dtype: DType, lanes: int = 1, attr: Any = None) -> Value:
        op = Op(code, list(args), [], self.line, attr)
        op.add_result(dtype, lanes)
        return self.pure(op)

    def place(self, op: Op, key: Hashable = None, depth: int | None = None) -> None:
        """Appends an operation to the scope at `depth`; by default, the innermost."""
        depth = len(self.scopes) - 1 if depth is None else depth
        scope = self.scopes[depth]
        scope.region.ops.append(op)
        if op.code.effect != "none" and op.code not in (ops.LOAD, ops.STORE):
            scope.may_report = True
        for result in op.results:
            self.depths[result] = depth
        if key is not None:
            self.known[key] = op
            scope.keys.append(key)

    def pure(self, op: Op) -> Value:
        code, args, result = op.code, op.args, op.results[0]
        key: Hashable
        if code is ops.CONST or code is ops.UNDEFINED:
            key = (result.dtype, result.lanes, code is ops.CONST and op.attr.tobytes())
            if (first := self.known.setdefault(key, op)) is op:
                self.constants.append(op)
            return first.results[0]
        if args and constant_of(args[0]) is not None:
            if (folded := self.fold(op)) is not None:
                return folded
            if code in COMMUTATIVE:
                args.reverse()
        if (rule := self.rules.get(code)) and (term := rule(op)) is not None:
            return build(self, term, op)
        key = (code, frozenset(args)) if code in COMMUTATIVE else (code, op.attr, result.dtype, *args)
        if earlier := self.known.get(key):
            return earlier.results[0]
        self.place(op, key, self.outermost_depth(op) if self.loops and self.hoist else None)
        return result

    def fold(self, op: Op) -> Value | None:
        numbers, result = [constant_of(arg) for arg in op.args], op.result
        if any(number is None for number in numbers):
            return None
        if op.code.meaning:
            number = evaluate(op.code, numbers, op.args[0].dtype, result.dtype)
        elif op.code in (ops.PACK, ops.EXTRACT) and len(set(op.args)) == 1:
            number = numbers[0]
        else:
            return None
        return self.const(number, result.dtype, result.lanes)

    def outermost_depth(self, op: Op) -> int | None:
        """The scope around the outermost loop that a pure operation does not depend on."""
        needed = max([self.depths.get(arg, 0) for arg in op.args], default=0)
        if needed >= self.loops[-1] or self.scopes[-1].is_cold:
            return None
        if runs_anywhere(op):
            return next(depth for depth in self.loops if depth > needed) - 1
        return self.loops[-1] - 1 if self.scopes[-1].is_loop else None

    def effect(self, op: Op) -> None:
        key: Hashable = None
        is_timeless = op.code is ops.CHECK
        if op.code in ACCESSES and number_of(op.args[1]) is False:
            self.replaced.bind(op.results, [self.const(0, v.dtype, v.lanes) for v in op.results])
            return
        if op.code is ops.CHECK:
            if number_of(op.args[0]):
                return
            key = (op.code, op.args[0])
        elif op.code is ops.LOAD:
            buffer = op.attr.buffer
            is_timeless = buffer.space == "global" and not buffer.overlaps and buffer not in self.written
            key = (op.attr, None if is_timeless else self.epoch, op.result.lanes, *op.args)
        elif op.code is ops.INSTRUCTION and op.attr.options.get("pure"):
            key = (op.attr.options["text"], tuple(result.dtype for result in op.results), *op.args)
        else:
            self.epoch += 1
        if earlier := self.known.get(key):
            self.replaced.bind(op.results, earlier.results)
        else:
            self.place(op, key, self.earliest_depth(op) if is_timeless and self.hoist else None)

    def earliest_depth(self, op: Op) -> int:
        """How far an effect may move out of loops. A loop's body runs at least once; an arm may not."""
        depth, needed = len(self.scopes) - 1, max(self.depths.get(arg, 0) for arg in op.args)
        while depth > needed and self.scopes[depth].is_loop:
            if op.code is ops.CHECK and self.scopes[depth].may_report:
                break
            depth -= 1
        return depth

    def inline(self, region: Region) -> list[Value]:
        """Visits a region's operations in the current scope, and gives its terminator's operands."""
        self.visit(region.ops[:-1])
        return self.replaced.apply(region.ops[-1].args)

    def is_visible(self, value: Value) -> bool:
        return self.depths.get(value, 0) < len(self.scopes)

    def branch(self, op: Op) -> None:
        (condition,) = op.args
        if (known := number_of(condition)) is not None:
            self.replaced.bind(op.results, self.inline(op.regions[not known]))
            return
        for arm in op.regions:
            self.nested(_Scope(arm, is_cold=is_cold(arm)))
        if _is_cheap([inner for arm in op.regions for inner in arm.ops[:-1]]):
            for arm in op.regions:
                arm.ops[-1].args, arm.ops = self.inline(arm), arm.ops[-1:]
        if any(len(arm.ops) > 1 for arm in op.regions):
            self.place(op)
        self.line = op.line
        for result, (a, b) in merges(op):
            if self.is_visible(a) and self.is_visible(b):
                lanes = result.lanes
                mask = condition
                if lanes > 1:
                    mask = self.value(ops.PACK, *[condition] * lanes, dtype=condition.dtype, lanes=lanes)
                self.replaced[result] = self.apply(ops.SELECT, mask, a, b)

    def loop(self, op: Op) -> None:
        body = op.regions[0]
        if number_of(self.replaced.find(body.ops[-1].args[0])) is False:
            self.replaced.bind(body.args, op.args)
            self.replaced.bind(op.results, self.inline(body)[1 + len(op.args) :])
            return
        self.epoch += 1
        self.depths.update(dict.fromkeys(body.args, len(self.scopes)))
        self.loops.append(len(self.scopes))
        self.nested(_Scope(body, is_loop=True))
        self.loops.pop()
        self.place(op)
        for value, sources in merges(op):
            first, last = self.replaced.find(sources[0]), self.replaced.find(sources[-1])
            if value.op is None and (last is value or last is first or is_undefined(last)):
                self.replaced[value] = first
                self.has_stale_uses = True
            elif value.op is op and self.is_visible(first):
                self.replaced[value] = first
