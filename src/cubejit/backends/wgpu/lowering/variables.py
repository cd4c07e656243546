"""Which WGSL variable holds each buffer, and of what it is an array."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cubejit import passes
from cubejit.ir import Buffer, DType, Op, Program, ops
from cubejit.ir.dtypes import f32, u32, u64
from cubejit.passes.rewriting import ACCESSES
from cubejit.targets import Target

_WORD, _WIDEST = 4, 16  # bytes


@dataclass(frozen=True, eq=False)
class Variable:
    """An array of atomic words, or of vectors of `width` words."""

    word: DType
    is_atomic: bool
    width: int = 1
    nbytes: int = 0  # in shared and local memory

    @property
    def item(self) -> str:
        """The type of an element, in WGSL."""
        plain = f"vec{self.width}<{self.word}>" if self.width > 1 else self.word.name
        return f"atomic<{plain}>" if self.is_atomic else plain


@dataclass(frozen=True)
class Home:
    variable: Variable
    offset: int = 0  # in bytes; that of a global buffer comes with the launch


def assign_variables(program: Program, target: Target) -> dict[Buffer, Home]:
    """Buffers that may have bytes in common get the same variable."""
    accesses: dict[Buffer, list[Op]] = defaultdict(list)
    for op in program.body.walk():
        if op.code in ACCESSES:
            accesses[op.attr.buffer].append(op)
    # Only what is accessed atomically is sure to bypass a cache that other cubes do not share.
    is_fenced = any(op.code is ops.FENCE and op.attr != "cube" for op in program.body.walk())
    written = passes.written_buffers(program)
    homes = {}
    for offsets in _groups(program, list(accesses)):
        space = next(iter(offsets)).space
        nbytes = 0 if space == "global" else max(at + b.length * b.dtype.size for b, at in offsets.items())
        is_coherent = is_fenced and space == "global" and not written.isdisjoint(offsets)
        variable = _variable(
            [op for buffer in offsets for op in accesses[buffer]], target, is_coherent, nbytes
        )
        homes.update({buffer: Home(variable, offset) for buffer, offset in offsets.items()})
    return homes


def run_bytes(op: Op) -> int:
    """The size of the aligned pieces of a load or a store."""
    value = (op.results or op.args)[-1]
    nbytes = value.lanes * value.dtype.size
    return max(min(op.attr.align, nbytes & -nbytes, _WIDEST), value.dtype.size)


def _groups(program: Program, buffers: Sequence[Buffer]) -> Iterator[dict[Buffer, int]]:
    if overlapping := [buffer for buffer in buffers if buffer.overlaps]:
        yield dict.fromkeys(overlapping, 0)
    yield from ({buffer: 0} for buffer in buffers if buffer.space != "shared" and not buffer.overlaps)
    offsets = passes.pack_shared(program).offsets
    groups: list[dict[Buffer, int]] = []
    start = end = 0
    for buffer in sorted((buffer for buffer in buffers if buffer.space == "shared"), key=offsets.__getitem__):
        if offsets[buffer] >= end:
            groups.append({})
            start = offsets[buffer] & -_WIDEST
        groups[-1][buffer] = offsets[buffer] - start
        end = max(end, offsets[buffer] + buffer.length * buffer.dtype.size)
    yield from groups


def _variable(accesses: Sequence[Op], target: Target, is_coherent: bool, nbytes: int) -> Variable:
    space = accesses[0].attr.buffer.space
    atomics = [op.attr for op in accesses if op.code is ops.ATOMIC]
    stores = [run_bytes(op) for op in accesses if op.code is ops.STORE]
    if space == "local":
        return Variable(u32, False, 1, nbytes)
    if any(atomic.buffer.dtype.size == 8 for atomic in atomics):
        return Variable(u64, True, 1, nbytes)
    if atomics or is_coherent or min(stores, default=_WORD) < _WORD:
        only_adds = atomics and all(atomic.kind in ("add", "sub") for atomic in atomics)
        is_native = only_adds and space == "global" and target.has("atomic_add.f32")
        is_float = is_native and all(op.attr.buffer.dtype is f32 for op in accesses)
        return Variable(f32 if is_float else u32, True, 1, nbytes)
    run = max(map(run_bytes, accesses))
    if not target.has("component_stores"):
        run = min([run, *stores])
    return Variable(u32, False, max(run // _WORD, 1), nbytes)
