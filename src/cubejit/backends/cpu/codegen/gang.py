"""A gang: the units that run together as the lanes of vectors, and what they can compute."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cubejit.backends.cpu.codegen.arithmetic import Arithmetic
from cubejit.backends.cpu.codegen.hints import Hints
from cubejit.backends.cpu.codegen.values import Affine, Lanes, Undefined, Uniform, Varying, Verdict, type_of
from cubejit.backends.cpu.llvm import (
    FALSE,
    I64,
    TRUE,
    VOID,
    Builder,
    Fork,
    Loop,
    Node,
    Type,
    constant,
    when,
    zero,
)
from cubejit.backends.cpu.llvm.flow import Arm
from cubejit.backends.cpu.llvm.nodes import sequence
from cubejit.backends.cpu.machine import Machine
from cubejit.ir import DType, Opcode, dtypes, ops


class Gang:
    """`active` tells which lanes run the code being written. At least one does; the others hold garbage."""

    def __init__(self, f: Builder, machine: Machine, width: int, fast_math: bool) -> None:
        self.f = f
        self.machine = machine
        self.width = width
        self.arithmetic = Arithmetic(f, fast_math)
        self.hints = Hints(f, self.arithmetic, width)
        self.active: Lanes = Uniform(TRUE)

    # Making values.

    def constant(self, dtype: DType, number: float) -> Uniform:
        return Uniform(constant(type_of(dtype), number))

    def varying(self, vector: Node, hint: Affine | Verdict | None = None) -> Lanes:
        if self.width == 1:
            return Uniform(vector)
        if isinstance(hint, Affine) and hint.is_exact:
            return self.affine(hint.base, hint.offsets)
        if isinstance(hint, Verdict) and (hint.all.number or hint.none.number):
            return Uniform(hint.all if hint.all.number else FALSE)
        return Varying(vector if hint else self.f.keep(vector), hint)

    def affine(self, base: Node, offsets: Sequence[int]) -> Lanes:
        if not any(offsets):
            return Uniform(base)
        vector = self.f.add(self.vector(Uniform(base)), sequence(base.type, offsets))
        return Varying(vector, Affine(base, tuple(offsets)))

    def vector(self, value: Lanes) -> Node:
        if isinstance(value, Varying):
            return value.vector
        return self.f.shuffle(value.node, [*range(value.node.type.length)] * self.width)

    def items(self, value: Lanes) -> int:
        """How many each unit holds."""
        return (
            value.node.type.length if isinstance(value, Uniform) else value.vector.type.length // self.width
        )

    # Operations.

    def apply(self, code: Opcode, dtype: DType, *args: Lanes, result: DType | None = None) -> Lanes:
        """A lane-wise operation. `dtype` is that of the last operand; only conversions need `result`."""
        result = result or (dtypes.bool_ if code in ops.COMPARISONS else dtype)
        scalars = [arg.node for arg in args if isinstance(arg, Uniform)]
        if len(scalars) == len(args):
            node = self.arithmetic.apply(code, dtype, *scalars, result=result)
            return Uniform(self.f.keep(node) if result.is_float or node.type.length > 1 else node)
        vectors = [self.vector(arg) for arg in args]
        if code is ops.SELECT and isinstance(args[0], Uniform) and self.items(args[0]) == 1:
            vectors[0] = args[0].node
        vector = self.arithmetic.apply(code, dtype, *vectors, result=result)
        return self.varying(vector, self.hints.derive(code, dtype, args, result))

    def choose(self, mask: Lanes, dtype: DType, a: Lanes, b: Lanes) -> Lanes:
        """`a` in the units of `mask`, else `b`."""
        if isinstance(a, Undefined) or isinstance(b, Undefined) or a == b:
            return b if isinstance(a, Undefined) else a
        if isinstance(mask, Varying) and self.items(a) > 1:
            mask = Varying(self.spread(mask, self.items(a)))
        return self.apply(ops.SELECT, dtype, mask, a, b)

    def pack(self, parts: Sequence[Lanes]) -> Lanes:
        scalars = [part.node for part in parts if isinstance(part, Uniform)]
        if len(scalars) == len(parts):
            return Uniform(self.f.concatenate(scalars))
        joined = self.f.concatenate([self.vector(part) for part in parts])
        picks = [item * self.width + lane for lane in range(self.width) for item in range(len(parts))]
        return self.varying(self.f.shuffle(joined, picks))

    def unpack(self, value: Lanes, item: int) -> Lanes:
        if isinstance(value, Uniform):
            return Uniform(self.f.shuffle(value.node, [item]))
        return self.varying(
            self.f.shuffle(value.vector, range(item, value.vector.type.length, self.items(value)))
        )

    def in_lane(self, value: Lanes, lane: Node) -> Node:
        """What one unit holds."""
        if isinstance(value, Uniform):
            return value.node
        hint = value.hint
        if isinstance(hint, Affine) and hint.is_exact and hint.offsets == tuple(range(self.width)):
            return self.f.add(hint.base, self.f.resize(lane, hint.base.type.bits))
        return self.f.extract(value.vector, lane)

    # Masks.

    def among_active(self, condition: Lanes) -> Lanes:
        return self.apply(ops.AND, dtypes.bool_, self.active, condition)

    def negate(self, mask: Lanes) -> Lanes:
        return self.apply(ops.NOT, dtypes.bool_, mask)

    def activate(self, mask: Lanes) -> None:
        """From here on, the lanes of `mask` run. It is not empty."""
        if isinstance(mask, Uniform):
            self.active = Uniform(TRUE)
        else:
            self.active = Varying(
                mask.vector, Verdict(mask.hint.all, FALSE) if isinstance(mask.hint, Verdict) else None
            )

    def spread(self, mask: Lanes, items: int) -> Node:
        """A vector with each lane's bit `items` times."""
        return self.f.shuffle(self.vector(mask), [lane for lane in range(self.width) for _ in range(items)])

    def bits(self, mask: Lanes) -> Node:
        """An i64 with a bit for each lane."""
        if isinstance(mask, Uniform):
            return self.f.select(mask.node, constant(I64, (1 << self.width) - 1), zero(I64))
        return self.f.resize(self.f.bits_of(mask.vector), 64)

    def any(self, mask: Lanes) -> Node:
        return (
            mask.node if isinstance(mask, Uniform) else self.f.compare("ne", self.f.bits_of(mask.vector), 0)
        )

    def surely_all(self, mask: Lanes) -> Node:
        """A scalar that is true only if `mask` is in every lane, and nearly always then."""
        verdict = self.hints.verdict(mask)
        return verdict.all if verdict else self.f.compare("eq", self.f.bits_of(self.vector(mask)), -1)

    def if_any(self, mask: Lanes) -> Fork:
        if isinstance(mask, Varying) and isinstance(mask.hint, Verdict):
            return Fork(self.f, self.any(mask), surely=mask.hint.all, surely_not=mask.hint.none)
        return Fork(self.f, self.any(mask))

    def if_maybe(self, mask: Lanes) -> Arm:
        """A rare path, taken unless a quick test shows that `mask` is empty."""
        verdict = self.hints.verdict(mask)
        return when(self.f, self.f.invert(verdict.none) if verdict else self.any(mask), "rare")

    def each_lane(
        self,
        key: object,
        mask: Lanes,
        scalars: Sequence[Node],
        operands: Sequence[Node],
        action: Callable[..., Node | None],
        returns: Type = VOID,
    ) -> Node:
        """Runs `action(builder, scalars, *what the lane holds of operands)` for each lane of `mask`.

        The loop is a function of its own, which all calls with the same `key` and types share. What `action`
        gives, of type `returns`, is collected in a vector that has zeros for the other lanes.
        """
        f = self.f
        types = [operand.type.times(operand.type.length // self.width) for operand in operands]
        slots = [f.slot(operand.type, n) for n, operand in enumerate(operands)]
        for operand, slot in zip(operands, slots, strict=True):
            f.store(operand, slot)
        collected = returns.times(returns.length * self.width)
        if returns != VOID:
            slots.append(f.slot(collected, len(slots)))
            f.store(zero(collected), slots[-1])

        def write(h: Builder) -> None:
            lanes, *rest = h.parameters
            arrays = rest[len(scalars) :]
            with when(h, h.compare("ne", lanes, 0)), Loop(h, lanes) as loop:
                (left,) = loop.args
                lane = h.intrinsic("cttz", left, TRUE)
                places = [
                    h.offset(array, h.mul(lane, type_.length), type_)
                    for array, type_ in zip(arrays, [*types, returns], strict=False)
                ]
                if result := action(h, rest[: len(scalars)], *map(h.load, types, places)):
                    h.store(result, places[-1])
                left = h.binary("and", left, h.sub(left, 1))
                loop.again(h.compare("ne", left, 0), left)

        args = [self.bits(mask), *scalars, *slots]
        helper = f.module.helper((key, returns, *types), [arg.type for arg in args], write)
        called = f.call(helper, VOID, *args)
        return called if returns == VOID else f.load(collected, slots[-1])
