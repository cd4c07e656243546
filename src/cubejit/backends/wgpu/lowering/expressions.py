"""Writing IR with Python's operators, and replacing a program's operations by what is written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cubejit.ir import Access, Atomic, Buffer, Builder, DType, Op, Opcode, Program, Region, Value, dtypes, ops
from cubejit.ir.attrs import AtomicKind
from cubejit.ir.dtypes import bool_, i32, u32, u64
from cubejit.passes.rewriting import wrap

# A 32-bit word of what the launch supplies; attr: its place.
WORD = Opcode("word", "none")
# Its operand, in a form that the driver's compiler cannot see through.
OPAQUE = Opcode("opaque", "none", lambda x: x)
# Between an f32 and the bits of an f16, in a word.
PACK_HALF, UNPACK_HALF = Opcode("pack_half", "none"), Opcode("unpack_half", "none")


def _operator(code: Opcode, swap: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        return self.like(other).apply(code, self) if swap else self.apply(code, other)

    return apply


class Expr:
    """A scalar. A Python number beside it takes its type. Shifts and divisions are the lowered ones."""

    __slots__ = ("out", "value")

    def __init__(self, out: Emitter, value: Value) -> None:
        self.out = out
        self.value = value

    __add__, __sub__, __mul__ = _operator(ops.ADD), _operator(ops.SUB), _operator(ops.MUL)
    __truediv__, __floordiv__ = _operator(ops.DIV), _operator(ops.QUOTIENT)
    __and__, __or__, __xor__ = _operator(ops.AND), _operator(ops.OR), _operator(ops.XOR)
    __lshift__, __rshift__ = _operator(ops.SHIFT_LEFT), _operator(ops.SHIFT_RIGHT)
    __rsub__, __rlshift__ = _operator(ops.SUB, swap=True), _operator(ops.SHIFT_LEFT, swap=True)
    __lt__, __gt__ = _operator(ops.LT), _operator(ops.LT, swap=True)
    __le__, __ge__ = _operator(ops.LE), _operator(ops.LE, swap=True)
    eq, ne = _operator(ops.EQ), _operator(ops.NE)

    def __invert__(self) -> Expr:
        return self.apply(ops.NOT)

    def __neg__(self) -> Expr:
        return self.apply(ops.NEG)

    def __abs__(self) -> Expr:
        return self.apply(ops.ABS)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def bits(self) -> Expr:
        """As an unsigned integer of the same size."""
        return self.view(dtypes.unsigned(self.dtype))

    def like(self, other: Any) -> Expr:
        return other if isinstance(other, Expr) else self.out.number(other, self.dtype)

    def apply(self, code: Opcode, *others: Any) -> Expr:
        return Expr(self.out, self.out.apply(code, self.value, *(self.like(x).value for x in others)))

    def cast(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else self.out.make(ops.CAST, self, dtype=dtype)

    def view(self, dtype: DType) -> Expr:
        """The same bits. A bool has those of 0 or 1."""
        if dtype is self.dtype or bool_ in (dtype, self.dtype):
            return self.cast(dtype)
        return self.out.make(ops.BITCAST, self, dtype=dtype)

    def select(self, if_true: Any, if_false: Any) -> Expr:
        like = (if_true if isinstance(if_true, Expr) else if_false).like
        return self.apply(ops.SELECT, like(if_true), like(if_false))

    def words(self) -> list[Expr]:
        """The bits as one u32 or two, the low one first."""
        bits = self.bits
        return [bits.cast(u32), (bits >> 32).cast(u32)] if bits.dtype is u64 else [bits.cast(u32)]


def from_words(words: Sequence[Expr], dtype: DType) -> Expr:
    bits = words[0].cast(dtypes.unsigned(dtype))
    return (bits | words[1].cast(u64) << 32 if dtype.size == 8 else bits).view(dtype)


def new_buffer(name: str, space: Any, length: int, dtype: DType = u32) -> Buffer:
    return Buffer(name, dtype, space, 16, (length,), (1,))


Body = Callable[..., Sequence[Expr]]


class Emitter(Builder):
    def wrap(self, values: Sequence[Value]) -> list[Expr]:
        return [Expr(self, value) for value in values]

    def number(self, number: Any, dtype: DType = u32) -> Expr:
        return Expr(self, self.const(wrap(number, dtype), dtype))

    def make(self, code: Opcode, *args: Expr, dtype: DType, attr: Any = None, lanes: int = 1) -> Expr:
        return Expr(self, self.value(code, *_values(args), dtype=dtype, attr=attr, lanes=lanes))

    def position(self, code: Opcode, axis: int = 0) -> Expr:
        return self.make(code, dtype=dtypes.i64, attr=axis).cast(u32)

    def load(self, buffer: Buffer, at: Expr, when: Expr | None = None, lanes: int = 1) -> list[Expr]:
        access = Access(buffer, lanes * buffer.dtype.size)
        loaded = self.make(ops.LOAD, *self._place(at, when), dtype=buffer.dtype, attr=access, lanes=lanes)
        return self.lanes(loaded)

    def store(self, buffer: Buffer, at: Expr, items: Sequence[Expr], when: Expr | None = None) -> None:
        access = Access(buffer, len(items) * buffer.dtype.size)
        self.op(ops.STORE, *_values([*self._place(at, when), self.vector(items)]), attr=access)

    def atomic(
        self, kind: AtomicKind, buffer: Buffer, at: Expr, *operands: Expr, when: Expr | None = None
    ) -> Expr:
        """Gives the old value; for a store, the new one."""
        attr = Atomic(buffer, kind, "relaxed", "device")
        op = self.op(ops.ATOMIC, *_values([*self._place(at, when), *operands]), attr=attr)
        return operands[0] if kind == "store" else Expr(self, op.add_result(buffer.dtype))

    def lanes(self, vector: Expr) -> list[Expr]:
        count = vector.value.lanes
        if count == 1:
            return [vector]
        return [self.make(ops.EXTRACT, vector, dtype=vector.dtype, attr=lane) for lane in range(count)]

    def vector(self, items: Sequence[Expr]) -> Expr:
        return self.make(ops.PACK, *items, dtype=items[0].dtype, lanes=len(items)) if items[1:] else items[0]

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        arms = [Region(), Region([Op(ops.YIELD, [], [], self.line)])]
        self.op(ops.IF, condition.value, regions=arms)
        with self.inside(arms[0]):
            yield
            self.op(ops.YIELD)

    def branch(self, condition: Expr, then: Body, otherwise: Body | None = None) -> list[Expr]:
        """Without `otherwise`, the results are zero there."""
        with self.inside(Region()) as first:
            results = then()
            self.op(ops.YIELD, *_values(results))
        with self.inside(Region()) as second:
            self.op(ops.YIELD, *_values(otherwise() if otherwise else self.zeros(_values(results))))
        return self._results(self.op(ops.IF, condition.value, regions=[first, second]), results)

    def loop(self, initial: Sequence[Expr], body: Body) -> list[Expr]:
        """`body` gives whether to go again, the next arguments, and the results."""
        with self.inside(Region(args=[Value(x.dtype) for x in initial])) as region:
            handed = body(*self.wrap(region.args))
            self.op(ops.REPEAT, *_values(handed))
        return self._results(
            self.op(ops.LOOP, *_values(initial), regions=[region]), handed[1 + len(initial) :]
        )

    def zeros(self, like: Sequence[Value]) -> list[Expr]:
        return [self.number(0, value.dtype) for value in like]

    def _results(self, op: Op, like: Sequence[Expr]) -> list[Expr]:
        return self.wrap([op.add_result(x.dtype) for x in like])

    def _place(self, at: Expr, when: Expr | None) -> list[Expr]:
        return [at.cast(i32), when or self.number(True, bool_)]


def _values(exprs: Sequence[Expr]) -> list[Value]:
    return [expr.value for expr in exprs]


Replacement = Expr | Sequence[Expr] | None
Rule = Callable[[Emitter, Op, list[Expr]], Replacement]
Parts = Callable[[DType], Sequence[DType]]


def expand(program: Program, rule: Rule, parts: Parts = lambda dtype: (dtype,)) -> None:
    """Offers `rule` each operation but control flow, with its new operands. It may build its stand-in.

    A value becomes values of the types that `parts` names, and the rule must replace all that makes those.
    """
    made: dict[Value, list[Value]] = {}
    out = Emitter(program.body, program.body.ops[-1].line)

    def define(values: list[Value]) -> list[Value]:
        for value in values:
            if (types := parts(value.dtype)) != (value.dtype,):
                made[value] = [Value(dtype, 1, value.op) for dtype in types]
        return uses(values)

    def uses(values: list[Value]) -> list[Value]:
        return [part for value in values for part in made.get(value) or (value,)]

    def visit(region: Region) -> None:
        pending, region.ops, region.args = region.ops, [], define(region.args)
        for op in pending:
            args, out.region, out.line = uses(op.args), region, op.line
            if op.code.effect == "control":
                for inner in op.regions:
                    visit(inner)
                op.results = define(op.results)
            elif (new := rule(out, op, out.wrap(args))) is not None:
                if op.results:
                    made[op.result] = _values([new] if isinstance(new, Expr) else new)
                continue
            op.args = args
            region.ops.append(op)

    visit(program.body)


@contextmanager
def at_start(program: Program) -> Iterator[Emitter]:
    """Builds operations that come before all others."""
    out = Emitter(Region(), program.body.ops[-1].line)
    yield out
    program.body.ops[:0] = out.region.ops
