"""A gang: the units that run together as the lanes of vectors, and what they can compute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cubejit.backends.cpu.codegen.arithmetic import Arithmetic
from cubejit.backends.cpu.codegen.hints import Hints
from cubejit.backends.cpu.codegen.values import (
    Affine,
    Hint,
    Lanes,
    Limit,
    Undefined,
    Uniform,
    Varying,
    Verdict,
    type_of,
)
from cubejit.backends.cpu.codegen.versions import Versions
from cubejit.backends.cpu.llvm import (
    FALSE,
    I1,
    TRUE,
    Builder,
    Fork,
    Node,
    constant,
    integer,
    when,
    zero,
)
from cubejit.backends.cpu.llvm.flow import MaskFork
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
        self.versions = Versions(f)
        self.active: Lanes = Uniform(TRUE)

    # Making values.

    def constant(self, dtype: DType, number: float) -> Uniform:
        return Uniform(constant(type_of(dtype), number))

    def varying(self, vector: Node, hint: Hint | None = None) -> Lanes:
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
        if code is ops.AND and (limit := self._tighter(*args) or self._tighter(*reversed(args))):
            return self.apply(ops.LT, limit.dtype, limit.index, Uniform(limit.bound))
        vectors = [self.vector(arg) for arg in args]
        if code is ops.SELECT and isinstance(args[0], Uniform) and self.items(args[0]) == 1:
            vectors[0] = args[0].node
        vector = self.arithmetic.apply(code, dtype, *vectors, result=result)
        return self.varying(vector, self.hints.derive(code, dtype, args, result))

    def _tighter(self, a: Lanes, b: Lanes) -> Limit | None:
        """Both conditions as one limit, if they are that."""
        first, second = _limit(a), _limit(b)
        if first and isinstance(b, Uniform):
            never = constant(first.bound.type, first.dtype.limits[0])
            return replace(first, bound=self.f.select(b.node, first.bound, never))
        if first and second and first == replace(second, bound=first.bound):
            same = first.bound is second.bound
            return (
                first
                if same
                else replace(
                    first, bound=self.arithmetic.apply(ops.MIN, first.dtype, first.bound, second.bound)
                )
            )
        return None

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
                mask.vector, replace(mask.hint, none=FALSE) if isinstance(mask.hint, Verdict) else None
            )

    def spread(self, mask: Lanes, items: int) -> Node:
        """A vector with each lane's bit `items` times."""
        return self.f.shuffle(self.vector(mask), [lane for lane in range(self.width) for _ in range(items)])

    def bits(self, mask: Lanes) -> Node:
        """An integer of at least 64 bits, with one for each lane."""
        type_ = integer(max(64, self.width))
        if isinstance(mask, Uniform):
            return self.f.select(mask.node, constant(type_, (1 << self.width) - 1), zero(type_))
        return self.f.resize(self.f.bits_of(mask.vector), type_.bits)

    def any(self, mask: Lanes) -> Node:
        return (
            mask.node if isinstance(mask, Uniform) else self.f.compare("ne", self.f.bits_of(mask.vector), 0)
        )

    def surely_all(self, mask: Lanes) -> Node:
        """A scalar that is true only if `mask` is in every lane, and nearly always then."""
        verdict = self.hints.verdict(mask)
        return verdict.all if verdict else self.f.compare("eq", self.f.bits_of(self.vector(mask)), -1)

    def if_any(self, mask: Lanes) -> Fork:
        if (limit := _limit(mask)) and (least := self.hints.least(limit.index, limit.dtype)):
            return Fork(self.f, self.arithmetic.apply(ops.LT, limit.dtype, least, limit.bound))
        if isinstance(mask, Varying) and isinstance(mask.hint, Verdict):
            return MaskFork(self.f, self.f.bits_of(mask.vector), mask.hint.all, mask.hint.none)
        return Fork(self.f, self.any(mask))

    @contextmanager
    def only(self, mask: Lanes) -> Iterator[Fork]:
        """Around code for the lanes of `mask`, which is skipped if there are none."""
        outer, fork = self.active, self.if_any(mask)
        if isinstance(fork, MaskFork) and not _limit(mask):
            mask = Varying(
                self.f.convert("bitcast", fork.bits, I1.times(self.width)),
                Verdict(self.surely_all(mask), FALSE),
            )
        with fork.then:
            self.activate(mask)
            yield fork
        self.active = outer

    def maybe_any(self, mask: Lanes) -> Node:
        """A quick test that is false only if `mask`, which usually is, is empty."""
        verdict = self.hints.verdict(mask)
        return self.f.invert(self.versions.assume(verdict.none)) if verdict else self.any(mask)

    @contextmanager
    def rarely(self, mask: Lanes) -> Iterator[None]:
        """Around code that runs if `mask`, which usually is empty, has lanes."""
        with when(self.f, self.maybe_any(mask), "rare"), when(self.f, self.any(mask)):
            yield


def _limit(mask: Lanes) -> Limit | None:
    limit = mask.hint.limit if isinstance(mask, Varying) and isinstance(mask.hint, Verdict) else None
    return None if limit is None or limit.is_opposite else limit
