"""What the passes share: replacing values and operations, and following values through control flow."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cubejit.ir import Builder, DType, Op, Program, Region, Value, constant_of, ops

# A computation to build: a value, a number, or `(opcode, *terms)`.
Term = Value | int | float | tuple[Any, ...]

ACCESSES = frozenset({ops.LOAD, ops.STORE, ops.ATOMIC})
# Defined only for some second operands, which a condition around them may be what ensures.
_PARTIAL = frozenset({ops.QUOTIENT, ops.REMAINDER, ops.SHIFT_LEFT, ops.SHIFT_RIGHT})


class Replacements(dict[Value, Value]):
    """For each value that is gone, the one that took its place."""

    def find(self, value: Value) -> Value:
        while value in self:
            value = self[value]
        return value

    def apply(self, values: Iterable[Value]) -> list[Value]:
        return [self.find(value) if value in self else value for value in values]

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        self.update(zip(old, new, strict=True))


def rewrite(program: Program, rule: Callable[[Builder, Op], Term | None]) -> None:
    """Offers every operation to `rule`, which may build others before it and give a term to replace it."""
    replaced = Replacements()

    def visit(region: Region) -> None:
        pending, region.ops = region.ops, []
        builder = Builder(region, pending[0].line)
        for op in pending:
            op.args = replaced.apply(op.args)
            for inner in op.regions:
                visit(inner)
            builder.line = op.line
            term = rule(builder, op)
            if term is None:
                region.ops.append(op)
            else:
                replaced[op.result] = build(builder, term, op)

    visit(program.body)


def build(builder: Builder, term: Term, op: Op) -> Value:
    """Builds a term that stands for `op`. Numbers among its operands have the type of `op`'s last one."""

    def make(term: Term, like: Value) -> Value:
        if isinstance(term, Value):
            return term
        if not isinstance(term, tuple):
            return builder.const(wrap(term, like.dtype), like.dtype, like.lanes)
        operands = [make(operand, op.args[-1]) for operand in term[1:]]
        return builder.apply(term[0], *operands, dtype=op.result.dtype if term[0] is ops.CAST else None)

    return make(term, op.result)


def wrap(number: Any, dtype: DType) -> Any:
    """What a type makes of a Python number."""
    if not dtype.is_integer:
        return number
    least = dtype.limits[0]
    return (number - least) % (1 << dtype.bits) + least


def number_of(value: Value) -> Any:
    """The Python number that a constant holds, or None."""
    constant = constant_of(value)
    return None if constant is None else constant.item()


def producer(value: Value, *codes: object) -> Op | None:
    """The operation that makes a value, if it has one of these opcodes."""
    op = value.op
    return op if op is not None and op.code in codes else None


def is_undefined(value: Value) -> bool:
    return value.op is not None and value.op.code is ops.UNDEFINED


def runs_anywhere(op: Op) -> bool:
    """Whether units that would not have reached a pure operation may run it."""
    if op.code not in _PARTIAL:
        return True
    number = number_of(op.args[1])
    limit = op.result.dtype.bits if op.code in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT) else 1 << 64
    return number is not None and 0 < number < limit


def arm_values(branch: Op, result: Value) -> list[Value]:
    """What each arm of an IF yields for one of its results."""
    index = branch.results.index(result)
    return [arm.ops[-1].args[index] for arm in branch.regions]


def merges(op: Op) -> Iterator[tuple[Value, list[Value]]]:
    """Each value that a lowered IF or LOOP defines, with the values that it takes on."""
    if op.code is ops.IF:
        then, otherwise = op.regions
        for result, *sources in zip(op.results, then.ops[-1].args, otherwise.ops[-1].args, strict=True):
            yield result, sources
    else:
        body = op.regions[0]
        carried = body.ops[-1].args[1:]
        for arg, *sources in zip(body.args, op.args, carried, strict=False):
            yield arg, sources
        for result, source in zip(op.results, carried[len(op.args) :], strict=True):
            yield result, [source]
