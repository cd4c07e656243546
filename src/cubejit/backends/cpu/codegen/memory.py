"""Loads and stores, and the scratch memory that holds a cube's shared and local arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial, reduce

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.neighbours import Neighbours
from cubejit.backends.cpu.codegen.serial import each_lane
from cubejit.backends.cpu.codegen.streams import CACHE_LINE, LARGE, Streams
from cubejit.backends.cpu.codegen.values import Affine, Lanes, Uniform, Varying, memory_type
from cubejit.backends.cpu.llvm import (
    FALSE,
    I32,
    TRUE,
    VOID,
    Builder,
    Node,
    Type,
    constant,
    either,
    integer,
    word,
    zero,
)
from cubejit.backends.cpu.llvm.flow import Result
from cubejit.ir import Buffer, Parameter, Value, dtypes, ops

BYTE = integer(8)
ALIGNMENT = constant(I32, 1)  # of a masked access
MAX_SPARSENESS = 4  # a wide load may cover this many times the items that it needs
STACK_BYTES = 8 << 10  # for local arrays, which have a chance of becoming registers there


class Scratch:
    """Memory that each thread has for itself."""

    def __init__(self, f: Builder, base: Node) -> None:
        self._f, self.base = f, base
        self.nbytes = 0

    def reserve(self, nbytes: int) -> Node:
        address = self._f.offset(self.base, self.nbytes, BYTE)
        self.nbytes += nbytes + -nbytes % CACHE_LINE
        return address


@dataclass(frozen=True)
class Window:
    """Where `holds`, a gang's access lies in the few elements from `address`, and takes those at `picks`."""

    first: Node  # the offset at `address`
    address: Node
    picks: list[int]
    holds: Node
    is_likely: bool

    @property
    def length(self) -> int:
        return max(self.picks) + 1

    @property
    def is_dense(self) -> bool:
        return self.picks == list(range(self.length))


class Memory:
    """A local array holds its first element for each lane, then its second, and so on."""

    def __init__(
        self,
        gang: Gang,
        scratch: Scratch,
        addresses: dict[Buffer, Node],
        params: Mapping[Value, Uniform],
        is_compact: bool,
    ) -> None:
        self.gang, self.f = gang, gang.f
        self.scratch = scratch
        self.addresses = addresses
        self._params, self._is_compact = params, is_compact
        self.streams, self.neighbours = Streams(gang.f), Neighbours(gang.f)
        self.goes_forward = FALSE  # whether the access being written is one of a stream
        self._stack_left = STACK_BYTES

    def span(self, buffer: Buffer) -> Node:
        """One more than the greatest offset in an array."""
        f = self.f

        def size(number: Parameter | int) -> Node:
            return (
                word(number)
                if isinstance(number, int)
                else f.resize(self._params[number.value].node, 64, signed=True)
            )

        axes = zip(buffer.shape, buffer.strides, strict=True)
        reaches = (f.mul(f.sub(size(length), 1), size(stride)) for length, stride in axes)
        return reduce(f.add, (f.intrinsic("smax", reach, word(0)) for reach in reaches), word(1))

    def scattered(self, offset: Lanes) -> Varying | None:
        """`offset`, unless the lanes' addresses are likely to be near each other."""
        hint = self.gang.hints.affine(offset)
        return (
            offset
            if isinstance(offset, Varying) and (not hint or hint.reach >= MAX_SPARSENESS * self.gang.width)
            else None
        )

    def declare_local(self, buffer: Buffer, gang_number: Node, gangs_alive: int) -> None:
        type_ = memory_type(buffer.dtype, max(1, buffer.length) * self.gang.width)
        if gangs_alive > 1:
            first = self.scratch.reserve(gangs_alive * type_.nbytes)
            self.addresses[buffer] = self.f.offset(first, self.f.mul(gang_number, type_.nbytes), BYTE)
        elif type_.nbytes <= self._stack_left:
            self._stack_left -= type_.nbytes
            self.addresses[buffer] = self.f.slot(type_, buffer)
        else:
            self.addresses[buffer] = self.scratch.reserve(type_.nbytes)

    def load(self, buffer: Buffer, offset: Lanes, predicate: Lanes, items: int) -> Lanes:
        gang = self.gang
        if buffer.space == "local" and gang.width > 1:
            parts = [self._load(buffer, self.own(offset, n), predicate, 1) for n in range(items)]
            value = gang.pack(parts) if items > 1 else parts[0]
        else:
            value = self._load(buffer, offset, predicate, items)
        if buffer.dtype is dtypes.bool_:
            return gang.apply(ops.CAST, dtypes.u8, value, result=dtypes.bool_)
        return value

    def store(self, buffer: Buffer, offset: Lanes, predicate: Lanes, value: Lanes) -> None:
        gang, items = self.gang, self.gang.items(value)
        if buffer.dtype is dtypes.bool_:
            value = gang.apply(ops.CAST, dtypes.bool_, value, result=dtypes.u8)
        if buffer.space == "local" and gang.width > 1:
            for n in range(items):
                self._store(
                    buffer, self.own(offset, n), predicate, gang.unpack(value, n) if items > 1 else value
                )
        else:
            self._store(buffer, offset, predicate, value)

    def own(self, offset: Lanes, item: int = 0) -> Lanes:
        """Where each unit's element is in a local array."""
        gang = self.gang
        if (offset.node if isinstance(offset, Uniform) else offset.vector).type.bits == 64:
            offset = gang.apply(ops.CAST, dtypes.i64, offset, result=dtypes.i32)
        row = gang.apply(ops.MUL, dtypes.i32, offset, gang.constant(dtypes.i32, gang.width))
        return gang.apply(
            ops.ADD, dtypes.i32, row, gang.affine(constant(I32, item * gang.width), range(gang.width))
        )

    def _load(self, buffer: Buffer, offset: Lanes, predicate: Lanes, items: int) -> Lanes:
        gang, f = self.gang, self.f
        unit, base = memory_type(buffer.dtype, items), self.addresses[buffer]
        if isinstance(offset, Uniform):
            plain = partial(f.load, unit, element(f, base, offset.node, unit))
            if isinstance(predicate, Uniform):
                return Uniform(either(f, gang.versions.assume(predicate.node), plain, partial(zero, unit)))
            fork = gang.if_any(gang.among_active(predicate))
            with fork.then:
                loaded = plain()
            return gang.choose(
                predicate, _carrier(buffer), Uniform(fork.merge(loaded, zero(unit))), Uniform(zero(unit))
            )

        mask, whole = gang.among_active(predicate), unit.times(items * gang.width)
        window = self._window(base, offset, unit, MAX_SPARSENESS)

        one_by_one = partial(gather, gang, base, offset, unit, mask)

        def wide() -> Node:
            assert window
            loaded = self.neighbours.load(buffer, window.first, unit.times(window.length), window.address)
            return f.shuffle(loaded, window.picks)

        def masked() -> Node:
            assert window
            lanes = gang.spread(mask, items)
            if buffer.space != "global":  # scratch is padded, so one lane inside makes the whole window safe
                return either(
                    f, gang.any(mask), lambda: f.select(lanes, wide(), zero(whole)), partial(zero, whole)
                )
            span = unit.times(window.length)
            takers = dict(zip(window.picks, range(whole.length), strict=True))
            wanted = f.shuffle(
                lanes, [takers.get(n, whole.length) for n in range(span.length)], zero(lanes.type)
            )
            loaded = f.call(
                f"llvm.masked.load.{span.suffix}.p0", span, window.address, ALIGNMENT, wanted, zero(span)
            )
            return f.shuffle(loaded, window.picks)

        needed = predicate if window and window.is_dense and buffer.space != "global" else mask
        return gang.varying(self._best(buffer, window, needed, wide, masked, one_by_one))

    def _store(self, buffer: Buffer, offset: Lanes, predicate: Lanes, value: Lanes) -> None:
        gang, f = self.gang, self.f
        items, base = gang.items(value), self.addresses[buffer]
        unit, mask = memory_type(buffer.dtype, items), gang.among_active(predicate)
        if isinstance(offset, Uniform) and (items == 1 or isinstance(value, Uniform)):
            with gang.if_any(predicate if isinstance(predicate, Uniform) else mask).then:
                bits = gang.bits(mask)
                last = f.binary("xor", f.intrinsic("ctlz", bits, TRUE), bits.type.bits - 1)
                f.store(gang.in_lane(value, last), element(f, base, offset.node, unit))
            return

        vector = gang.vector(value)
        window = self._window(base, offset, unit, 1)
        if window and len(set(window.picks)) < len(window.picks):
            window = None
        is_usual = _is_scattered(offset) and not (
            window and self._can_mask(buffer, window) and window.holds.number
        )

        def scatter() -> None:
            def action(h: Builder, start: Node, index: Node, item: Node) -> None:
                h.store(item, element(h, start, index, unit))

            each_lane(gang, "scatter", mask, [Uniform(base), offset, value], action, is_usual=is_usual)

        def in_memory_order(lanes: Node) -> Node:
            assert window
            return f.shuffle(lanes, sorted(range(window.length), key=window.picks.__getitem__))

        def wide() -> None:
            assert window
            f.store(in_memory_order(vector), window.address)

        def masked() -> None:
            assert window
            lanes = gang.spread(mask, items)
            if buffer.space == "global":
                arguments = in_memory_order(vector), window.address, ALIGNMENT, in_memory_order(lanes)
                f.call(f"llvm.masked.store.{vector.type.suffix}.p0", VOID, *arguments)
                return
            # No other thread sees scratch, so its old values can be put back.
            with nullcontext() if predicate == Uniform(TRUE) else gang.if_any(mask).then:
                f.store(f.select(lanes, vector, f.load(vector.type, window.address)), window.address)

        self._best(buffer, window, mask, wide, masked, scatter)

    def _best(
        self,
        buffer: Buffer,
        window: Window | None,
        mask: Lanes,
        wide: Callable[[], Result],
        masked: Callable[[], Result],
        one_by_one: Callable[[], Result],
    ) -> Result:
        """Makes an access in the quickest way that is right: `wide` needs all of `mask`."""
        gang, f = self.gang, self.f
        if not window:
            return one_by_one()
        is_compact = self._is_compact and buffer.space == "global"
        if buffer.space == "global" and window.is_likely and not is_compact:
            is_large = f.compare("ule", word(LARGE // buffer.dtype.size), self.span(buffer))
            self.streams.follow(
                f.all_of(self.goes_forward, is_large), window.address, window.length * buffer.dtype.size
            )
        is_full, otherwise = gang.surely_all(mask), one_by_one
        if self._can_mask(buffer, window):
            otherwise = partial(either, f, window.holds, masked, one_by_one)
            if (
                not gang.hints.verdict(mask)
                or gang.versions.is_doubtful(is_full)
                or (is_compact and not is_full.number)
            ):
                return otherwise()
        holds = gang.versions.assume(window.holds) if window.is_likely else window.holds
        return either(f, f.jointly(gang.versions.assume(is_full), holds), wide, otherwise)

    def _can_mask(self, buffer: Buffer, window: Window) -> bool:
        if buffer.space != "global":
            return window.is_dense
        return len(set(window.picks)) == len(window.picks) and self.gang.machine.masks_accesses(
            buffer.dtype.size
        )

    def _window(self, base: Node, offset: Lanes, unit: Type, sparseness: int) -> Window | None:
        known = self.gang.hints.affine(offset)
        hint = known or self._consecutive(offset, unit.length)
        if hint.reach + unit.length > sparseness * unit.length * self.gang.width:
            return None
        picks = [start + item for start in hint.offsets for item in range(unit.length)]
        return Window(
            hint.base, element(self.f, base, hint.base, unit), picks, hint.holds, is_likely=bool(known)
        )

    def _consecutive(self, offset: Lanes, items: int) -> Affine:
        """A bet, for offsets of which nothing is known, that each lane goes on where the last one ends."""
        gang, f = self.gang, self.f
        offsets = tuple(range(0, items * gang.width, items))
        first = gang.in_lane(offset, word(0))
        same = f.compare("eq", gang.vector(offset), gang.vector(gang.affine(first, offsets)))
        return Affine(first, offsets, gang.surely_all(Varying(same)))


def gather(gang: Gang, base: Node, offset: Varying, unit: Type, mask: Lanes) -> Node:
    """Each lane of `mask` loads a `unit`; the others get zeros."""
    f, whole = gang.f, unit.times(gang.width)
    if gang.machine.has_mask_registers and unit.length == 1 and unit.bits >= 32:
        addresses = f.offset(base, offset.vector, unit)
        symbol = f"llvm.masked.gather.{whole.suffix}.{addresses.type.suffix}"
        return f.call(symbol, whole, addresses, ALIGNMENT, gang.vector(mask), zero(whole))

    def action(h: Builder, start: Node, index: Node) -> Node:
        return h.load(unit, element(h, start, index, unit))

    return each_lane(gang, "gather", mask, [Uniform(base), offset], action, unit, _is_scattered(offset))


def _is_scattered(offset: Lanes) -> bool:
    """Whether there is no bet that the lanes' addresses are near each other."""
    return isinstance(offset, Varying) and (not isinstance(offset.hint, Affine) or offset.hint.is_exact)


def element(f: Builder, base: Node, index: Node, type_: Type) -> Node:
    return f.offset(base, f.resize(index, 64, signed=True), type_)


def _carrier(buffer: Buffer) -> dtypes.DType:
    return dtypes.u8 if buffer.dtype is dtypes.bool_ else buffer.dtype
