"""Where shared buffers lie, whether memory fits a target, and what is written. For either form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from typing import cast

from cubejit.errors import LaunchError, Line
from cubejit.ir import Buffer, Op, Program, Region, ops
from cubejit.passes.rewriting import ACCESSES
from cubejit.targets import Target


@dataclass(frozen=True)
class SharedLayout:
    offsets: dict[Buffer, int]  # in bytes
    nbytes: int


@dataclass
class _Lifetime:
    """When a buffer's bytes are its own, in steps of a walk through the program."""

    start: int
    end: float = math.inf


def written_buffers(program: Program) -> set[Buffer]:
    written: set[Buffer] = set()
    for op in program.body.walk():
        if op.code is ops.STORE or (op.code is ops.ATOMIC and op.attr.kind != "load"):
            written.add(op.attr.buffer)
        elif op.code is ops.INSTRUCTION:
            written.update(op.attr.written)
    return written


def _touched(op: Op) -> Sequence[Buffer]:
    if op.code is ops.INSTRUCTION:
        return cast(Sequence[Buffer], op.attr.touched)
    return [op.attr] if op.code is ops.FREE else [op.attr.buffer] if op.code in ACCESSES else []


def _nbytes(buffer: Buffer) -> int:
    return buffer.length * buffer.dtype.size


def _lifetimes(program: Program) -> dict[Buffer, _Lifetime]:
    lifetimes: dict[Buffer, _Lifetime] = {}
    declared: list[Buffer] = []
    released: list[Buffer] = []
    clock = count()

    def visit(region: Region) -> None:
        for op in region.ops:
            if op.code is ops.DECLARE and op.attr.space == "shared" and op.attr not in lifetimes:
                lifetimes[op.attr] = _Lifetime(next(clock))
                declared.append(op.attr)
            for buffer in _touched(op):
                # An access may follow a FREE that only another branch ran.
                if buffer in lifetimes and (op.code is ops.FREE or lifetimes[buffer].end < math.inf):
                    lifetimes[buffer].end = next(clock)
                    released.append(buffer)
            if op.regions:
                start, first_declared, first_released = next(clock), len(declared), len(released)
                visit(op.regions[0])
                if op.code is ops.LOOP:  # what an iteration inherits or leaves behind lasts the whole loop
                    for buffer in released[first_released:]:
                        if lifetimes[buffer].start < start:
                            lifetimes[buffer].end = next(clock)
                    extended = [b for b in declared[first_declared:] if lifetimes[b].end == math.inf]
                elif op.code is ops.IF:  # different units may run the two arms at once
                    first_declared, frees = len(declared), len(released) > first_released
                    visit(op.regions[1])
                    extended = declared[first_declared:] if frees else []
                else:
                    extended = []
                for buffer in extended:
                    lifetimes[buffer].start = start

    visit(program.body)
    return lifetimes


def pack_shared(program: Program) -> SharedLayout:
    """Gives each shared buffer the lowest aligned bytes that no other holds during its lifetime.

    Bytes pass only from one of the user's arrays to another, or from one internal buffer to another.
    """
    lifetimes = _lifetimes(program)
    offsets: dict[Buffer, int] = {}
    held: dict[tuple[int, int, bool], float] = {}  # by first byte, end and whether internal: until when
    for buffer in sorted(lifetimes, key=lambda buffer: lifetimes[buffer].start):
        offset = 0
        for (first, end, internal), until in sorted(held.items()):
            is_taken = until > lifetimes[buffer].start or internal != buffer.internal
            if is_taken and offset + _nbytes(buffer) > first:
                offset = max(offset, -(-end // buffer.align) * buffer.align)
        offsets[buffer] = offset
        held[offset, offset + _nbytes(buffer), buffer.internal] = lifetimes[buffer].end
    return SharedLayout(offsets, max((offset + _nbytes(b) for b, offset in offsets.items()), default=0))


def check_limits(program: Program, target: Target) -> None:
    """Raises LaunchError if the program needs more shared or local memory than the target has."""
    lines: dict[Buffer, Line] = {op.attr: op.line for op in program.body.walk() if op.code is ops.DECLARE}
    if not lines:
        return
    shared_ends = {b: offset + _nbytes(b) for b, offset in pack_shared(program).offsets.items()}
    local = [buffer for buffer in lines if buffer.space == "local"]
    local_ends = dict(zip(local, accumulate(map(_nbytes, local)), strict=True))
    for space, owner, ends, limit, advice in (
        ("shared", "cube", shared_ends, target.shared_bytes, "or free() those that are no longer needed"),
        ("local", "unit", local_ends, target.local_bytes, "or pass a global array instead"),
    ):
        if culprit := next((buffer for buffer, end in ends.items() if end > limit), None):
            raise LaunchError(
                f"{program.name} needs {max(ends.values()):,} bytes of {space} memory per {owner}, but "
                f"{target.name} has {limit:,}. This array of {_nbytes(culprit):,} bytes is the first that "
                f"does not fit. Make the arrays smaller, {advice}.",
                lines[culprit],
            )
