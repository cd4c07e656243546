"""Buffers, and the operations that touch them."""

from collections.abc import Iterable, Iterator, Sequence

from cubejit import passes
from cubejit.backends.cpp.dialect import Names
from cubejit.backends.cpp.pairs import Pairs
from cubejit.backends.cpp.types import from_bits, stored_name, to_bits
from cubejit.backends.cpp.writer import Writer
from cubejit.ir import Buffer, DType, Op, Program, Value, instructions, ops

_WIDEST_ACCESS = 16  # in bytes
_WORD = 4


class Memory:
    def __init__(self, out: Writer, program: Program) -> None:
        self._out = out
        self._names: dict[Buffer, str] = {}
        self._written = passes.written_buffers(program)
        self.shared = passes.pack_shared(program)
        every = list(program.body.walk())
        self.maps = {each: f"map_{number}" for number, each in enumerate(instructions.maps(program))}
        self._ordered = any(map(_may_acquire, every))
        self._cooperates = any(op.code is ops.ATOMIC or op.code.effect == "collective" for op in every)
        self._declare([op.attr for op in every if op.code is ops.DECLARE])

    def parameter(self, buffer: Buffer) -> str:
        """A global buffer's declaration. It is `restrict` only if no unit can see another's write to it."""
        written = buffer in self._written
        private = not (buffer.overlaps or self._ordered or (written and self._cooperates))
        pointer = f"{'const ' * (private and not written)}{stored_name(buffer.dtype)}*"
        return f"{pointer}{' __restrict__' * private} {self._name(buffer)}"

    def load(self, op: Op) -> None:
        out, result = self._out, op.result
        out.declare(result)
        with out.under(op.args[1]):
            for place, lanes in self._pieces(op, result):
                if len(lanes) == 1:
                    out.assign(lanes, [place])
                    continue
                packet = _packet(result.dtype, len(lanes))
                template = "*(const {0}*)&{1}"
                if self._streams(op.attr.buffer) and len(lanes) * result.dtype.size >= _WIDEST_ACCESS // 2:
                    template = out.dialect.template("ordered_" * self._ordered + "streamed_load") or template
                loaded = out.variable(packet, template.format(packet, place))
                out.assign(lanes, _unpack(loaded, result.dtype, len(lanes)))

    def store(self, op: Op) -> None:
        out, (_, predicate, value) = self._out, op.args
        with out.under(predicate):
            for place, lanes in self._pieces(op, value):
                if len(lanes) == 1:
                    out.assign([place], lanes)
                    continue
                packet = _packet(value.dtype, len(lanes))
                items = ", ".join(_pack(lanes, value.dtype, out.pairs))
                out.line(f"*({packet}*)&{place} = {packet}{{{{{items}}}}};")

    def atomic(self, op: Op) -> None:
        out, (offset, predicate, *operands) = self._out, op.args
        buffer = op.attr.buffer
        name, out.helpers[name] = out.dialect.atomic(op.attr, buffer.dtype)
        address = f"({stored_name(buffer.dtype)}*){self._name(buffer)} + {out[offset]}"
        call = f"{name}({', '.join([address, *(out[operand] for operand in operands)])})"
        for result in op.results:
            out.declare(result)
            call = f"{out[result]} = {call}"
        with out.under(predicate):
            out.line(f"{call};")

    def instructions(self, run: Iterable[Op]) -> None:
        for statement in self._out.dialect.instructions([self._declared(op) for op in run]):
            self._out.line(statement)

    def _declared(self, op: Op) -> Names:
        out, issue = self._out, op.attr
        for result in op.results:
            out.declare(result)
        operands = [out[arg] for arg in op.args]
        return Names(
            op,
            arrays=[self._name(buffer) for buffer in issue.buffers],
            pointers=[f"({self._name(x)} + {at})" for x, at in zip(issue.buffers, operands, strict=False)],
            args=operands[len(issue.buffers) :],
            results=[out[result] for result in op.results],
            kept=[self._name(buffer) for buffer in issue.keeps if buffer.space == "local"],
            map=f"&{self.maps[issue.options['map']]}" if "map" in issue.options else None,
        )

    def _streams(self, buffer: Buffer) -> bool:
        return buffer.streamed and not (buffer in self._written or buffer.overlaps)

    def _name(self, buffer: Buffer) -> str:
        return self._names.setdefault(buffer, f"{buffer.space}_{len(self._names)}")

    def _declare(self, buffers: Sequence[Buffer]) -> None:
        if self.shared.offsets:
            align = max(_WIDEST_ACCESS, *(buffer.align for buffer in self.shared.offsets))
            self._out.line(f"extern __shared__ __attribute__((aligned({align}))) u8 shared[];")
        for buffer in dict.fromkeys(buffers):
            ctype, name = stored_name(buffer.dtype), self._name(buffer)
            if buffer.space == "shared":
                self._out.line(f"{ctype}* {name} = ({ctype}*)(shared + {self.shared.offsets[buffer]});")
            else:
                self._out.line(f"{ctype} {name}[{max(buffer.length, 1)}];")

    def _pieces(self, op: Op, value: Value) -> Iterator[tuple[str, Sequence[str]]]:
        """An access, cut into the widest aligned pieces: the first element of each, and its lanes."""
        buffer, lanes = op.attr.buffer, self._out.lanes[value]
        name, offset = self._name(buffer), self._out[op.args[0]]
        # A local array stays in registers only if its elements are touched one by one.
        widest = 1 if buffer.space == "local" else min(op.attr.align, _WIDEST_ACCESS) // value.dtype.size
        count, start = max(widest, 1), 0
        while start < len(lanes):
            while start + count > len(lanes):
                count //= 2
            yield f"({name} + {offset})[{start}]" if start else f"{name}[{offset}]", lanes[start:][:count]
            start += count


def _may_acquire(op: Op) -> bool:
    """Whether, after an operation, a unit may see what the host or another kernel has written."""
    if op.code is ops.INSTRUCTION:
        kind = op.attr.instruction
        return kind is instructions.WAIT_FOR_PREVIOUS or (
            kind is instructions.PTX and not op.attr.options["pure"]
        )
    return op.code is ops.FENCE or (op.code is ops.ATOMIC and op.attr.order != "relaxed")


# Narrow elements move as whole words, since the compiler would otherwise cut the access up.


def _per_item(dtype: DType, lanes: int) -> int:
    """How many lanes share one item of a packet."""
    return min(lanes, max(_WORD // dtype.size, 1))


def _packet(dtype: DType, lanes: int) -> str:
    sharing = _per_item(dtype, lanes)
    item = stored_name(dtype) if sharing == 1 else f"u{dtype.bits * sharing}"
    return f"Packet<{item}, {lanes // sharing}>"


def _unpack(packet: str, dtype: DType, lanes: int) -> list[str]:
    sharing = _per_item(dtype, lanes)
    if sharing == 1:
        return [f"{packet}.at[{k}]" for k in range(lanes)]
    return [
        from_bits(f"{packet}.at[{k // sharing}] >> {k % sharing * dtype.bits}", dtype) for k in range(lanes)
    ]


def _pack(lanes: Sequence[str], dtype: DType, pairs: Pairs) -> Sequence[str]:
    sharing = _per_item(dtype, len(lanes))
    if sharing == 1:
        return lanes

    def item(part: Sequence[str]) -> str:
        shifted = [f"(u32){to_bits(lane, dtype)} << {k * dtype.bits}" for k, lane in enumerate(part)]
        return f"(u{dtype.bits * sharing})({' | '.join(shifted)})"

    parts = [lanes[k : k + sharing] for k in range(0, len(lanes), sharing)]
    return [(dtype.size == 2 and pairs.word(part)) or item(part) for part in parts]
