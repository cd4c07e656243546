"""Turns every access into accesses to the words of a variable. WGSL has no narrower ones."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from cubejit.backends.wgpu.lowering.expressions import Emitter, Expr, Replacement, expand, from_words
from cubejit.backends.wgpu.lowering.launch import PARAMETERS, supplied
from cubejit.backends.wgpu.lowering.planes import VERDICT
from cubejit.backends.wgpu.lowering.variables import Home, Variable, run_bytes
from cubejit.ir import Buffer, DType, Op, Program, dtypes, ops
from cubejit.ir.attrs import AtomicKind
from cubejit.ir.dtypes import bf16, f16, f32, i32, u16, u32
from cubejit.passes.rewriting import ACCESSES, number_of, producer

_UPDATES = {
    "add": ops.ADD,
    "sub": ops.SUB,
    "min": ops.MIN,
    "max": ops.MAX,
    "and": ops.AND,
    "or": ops.OR,
    "xor": ops.XOR,
}
_DEEPEST_SUM = 4


def pack(program: Program, homes: Mapping[Buffer, Home]) -> dict[Buffer, Buffer]:
    """Gives the buffer of words that has taken each buffer's place."""
    in_words = {b: b if b is VERDICT else replace(b, dtype=home.variable.word) for b, home in homes.items()}
    places = {param: PARAMETERS + number for number, param in enumerate(program.params)}

    def rule(out: Emitter, op: Op, args: list[Expr]) -> Replacement:
        if op.code in (ops.DECLARE, ops.FREE):
            return []
        if op.code not in ACCESSES:
            return None
        buffer = op.attr.buffer
        home, (offset, when, *operands) = homes[buffer], args
        start = supplied(out, places[buffer], u32) if buffer in places else out.number(home.offset)
        rest, constant = _split(offset.cast(i32), _DEEPEST_SUM * (buffer.space == "shared"))
        index = rest + (start >> _log(buffer.dtype.size)).cast(i32)
        access = _Access(in_words[buffer], home.variable, buffer.dtype, index, constant, when)
        if op.code is ops.LOAD:
            return out.vector(access.load(op.result.lanes, run_bytes(op)))
        if op.code is ops.STORE:
            access.store(out.lanes(operands[0]), run_bytes(op))
            return []
        return access.atomic(op.attr.kind, operands)

    expand(program, rule)
    return in_words


def _log(power: int) -> int:
    return power.bit_length() - 1


def _split(offset: Expr, depth: int) -> tuple[Expr, int]:
    """An offset as a value plus a constant, so that neighbouring accesses share an address register."""
    if depth and (op := producer(offset.value, ops.ADD, ops.MUL)):
        (a, b), number = offset.out.wrap(op.args), number_of(op.args[1])
        rest, constant = _split(a, depth - 1)
        if number is None and op.code is ops.ADD:
            other, more = _split(b, depth - 1)
            return rest + other, constant + more
        if number is not None and abs(number) < 1 << 16 and abs(constant) < 1 << 10:
            return (rest, constant + number) if op.code is ops.ADD else (rest * b, constant * number)
    return offset, 0


class _Access:
    """To the elements from `index + constant` on."""

    def __init__(
        self, words: Buffer, variable: Variable, dtype: DType, index: Expr, constant: int, when: Expr
    ) -> None:
        self.out, self.words, self.variable, self.dtype = index.out, words, variable, dtype
        self.index, self.constant, self.when = index, constant, when
        self.word = dtypes.unsigned(variable.word)

    def load(self, lanes: int, run: int) -> list[Expr]:
        size, found = self.dtype.size, []
        for lane in range(0, lanes, run // size):
            at, shift = self._place(lane, run)
            words = [word >> shift for word in self._read(at, max(run // self.word.size, 1))]
            if size > self.word.size:
                found += [from_words(words[k : k + 2], self.dtype) for k in range(0, len(words), 2)]
            else:
                steps = range(0, 8 * min(run, self.word.size), 8 * size)
                found += [self._element(word >> step) for word in words for step in steps]
        return found

    def store(self, items: Sequence[Expr], run: int) -> None:
        size = self.dtype.size
        for lane in range(0, len(items), run // size):
            (at, shift), part = self._place(lane, run), items[lane : lane + run // size]
            if size > self.word.size:
                self._write(at, [word for item in part for word in item.words()])
                continue
            count = min(run, self.word.size) // size
            words = [self._joined(part[k : k + count]) for k in range(0, len(part), count)]
            if run >= self.word.size:
                self._write(at, words)
                continue
            others, own = ~(shift.like((1 << 8 * run) - 1) << shift), words[0] << shift
            if self.variable.is_atomic:  # other units may be storing into the same word
                self.out.atomic("and", self.words, at, others, when=self.when)
                self.out.atomic("or", self.words, at, own, when=self.when)
            else:
                self._write(at, [self._read(at, 1)[0] & others | own])

    def atomic(self, kind: AtomicKind, operands: Sequence[Expr]) -> Expr:
        dtype, word = self.dtype, self.variable.word
        at, shift = self._place(0, dtype.size)
        if kind == "load":
            return self.load(1, dtype.size)[0]
        only_moves = kind in ("store", "swap", "compare_exchange")
        is_ordered_alike = dtype is word or kind not in ("min", "max")
        if dtype.size == word.size and (only_moves or (dtype.is_float == word.is_float and is_ordered_alike)):
            words = [operand.view(word) for operand in operands]
            return self.out.atomic(kind, self.words, at, *words, when=self.when).view(dtype)

        def update(old: Expr) -> Expr:
            if kind == "compare_exchange":
                return old.eq(operands[0]).select(operands[1], old)
            if dtype.is_storage:
                return _rounded(_widened(old) + _widened(operands[0]), dtype)
            return operands[0] if only_moves else old.apply(_UPDATES[kind], operands[0])

        return self.out.branch(self.when, lambda: self._retry(at, shift, update))[0]

    def _retry(self, at: Expr, shift: Expr, update: Callable[[Expr], Expr]) -> list[Expr]:
        out, others = self.out, ~(shift.like((1 << self.dtype.bits) - 1) << shift)

        def attempt(seen: Expr) -> list[Expr]:
            old = self._element(seen >> shift)
            new = seen & others | self._joined([update(old)]) << shift
            found = out.atomic("compare_exchange", self.words, at, seen, new, when=new.ne(seen))
            return [new.ne(seen) & found.ne(seen), found, old]

        return out.loop([out.atomic("load", self.words, at)], attempt)

    def _place(self, lane: int, run: int) -> tuple[Expr, Expr]:
        """The first word of a run, and the bit at which the run starts there."""
        size, index, constant = self.dtype.size, self.index, self.constant + lane
        if size >= self.word.size:
            scale = size // self.word.size
            return index * scale + constant * scale, self.out.number(0, self.word)
        per_word, element = self.word.size // size, (index + constant).cast(u32)
        shift = (element & per_word - 1) * (8 * size) if run < self.word.size else element.like(0)
        return (element >> _log(per_word)).cast(i32), shift.cast(self.word)

    def _element(self, word: Expr) -> Expr:
        return word.cast(dtypes.unsigned(self.dtype)).view(self.dtype)

    def _joined(self, items: Sequence[Expr]) -> Expr:
        return reduce(operator.or_, (x.bits.cast(self.word) << k * x.dtype.bits for k, x in enumerate(items)))

    def _read(self, at: Expr, count: int) -> list[Expr]:
        lanes = self._lanes(count)
        pieces = [self.out.load(self.words, at + k, self.when, lanes) for k in range(0, count, lanes)]
        return [word.bits for piece in pieces for word in piece]

    def _write(self, at: Expr, words: Sequence[Expr]) -> None:
        lanes = self._lanes(len(words))
        for k in range(0, len(words), lanes):
            piece = [word.view(self.variable.word) for word in words[k : k + lanes]]
            self.out.store(self.words, at + k, piece, self.when)

    def _lanes(self, count: int) -> int:
        return self.variable.width if count >= self.variable.width else 1


# The language's casts cannot be called from here, so an atomic sum of halves has these.


def _widened(half: Expr) -> Expr:
    bits = half.bits.cast(u32)
    if half.dtype is bf16:
        return (bits << 16).view(f32)
    code = bits & 0x7FFF
    normal = (code << 13) + (code < 0x7C00).select(code.like(112 << 23), 224 << 23)
    return ((code < 0x400).select((code.cast(f32) * 2.0**-24).bits, normal) | bits >> 15 << 31).view(f32)


def _rounded(x: Expr, dtype: DType) -> Expr:
    magnitude, dropped = x.bits & 0x7FFFFFFF, 13 if dtype is f16 else 16
    code = magnitude + (magnitude >> dropped & 1) + ((1 << dropped - 1) - 1) >> dropped
    if dtype is f16:  # a sum of halves that is subnormal is exact
        normal = (code - (112 << 10)).apply(ops.MIN, 0x7C00)
        code = (magnitude < 113 << 23).select((abs(x) * 2.0**24).cast(u32), normal)
    return ((magnitude > 0x7F800000).select(0x7FFF, code) | x.bits >> 31 << 15).cast(u16).view(dtype)
