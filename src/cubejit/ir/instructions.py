"""The special instructions, each declared once: barriers, copy engines, clusters and matrix units.

An INSTRUCTION operation has an `Issue` as its attribute. Its operands are an offset for each of the
instruction's buffers (in elements, before any swizzle), then the instruction's other operands. It is never
predicated. Counts, coordinates and ranks are i32. The meanings are those of the PTX instructions named.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cubejit.ir import ops
from cubejit.ir.nodes import Buffer, Parameter, Program


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    feature: str  # what a target must have
    buffers: str = ""  # a letter for each: "r" if it is only read, "w" if it may be written
    # Who must reach it together.
    group: Literal["unit", "plane", "warpgroup", "cluster"] = "unit"
    # What an asynchronous one's effects are visible after.
    completed_by: Literal["", "barrier", "copy_wait", "tma_wait", "wgmma_wait"] = ""

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Boxes:
    """What a tensor map's copies take. It counts elements, from the outermost axis."""

    box: tuple[int, ...]  # for im2col: (pixels, channels)
    steps: tuple[int, ...]  # a copy takes every n-th element along each axis
    swizzle: int  # 0, or 32, 64 or 128 bytes
    nan_fill: bool = False  # what lies outside the tensor loads as NaN, not 0
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # im2col: lower and upper, by spatial axis

    @property
    def in_shared(self) -> tuple[int, ...]:
        """The shape that one copy has in shared memory."""
        if self.corners:
            return self.box
        return tuple(-(-size // step) for size, step in zip(self.box, self.steps, strict=True))


@dataclass(frozen=True)
class Map:
    """A tensor map over a whole global buffer. The device encodes it at each launch."""

    buffer: Buffer
    axes: tuple[int, ...]  # the buffer's axes in the map's order; the last has stride 1
    boxes: Boxes

    @property
    def shape(self) -> tuple[Parameter | int, ...]:
        return tuple(self.buffer.shape[axis] for axis in self.axes)

    @property
    def strides(self) -> tuple[Parameter | int, ...]:
        return tuple(self.buffer.strides[axis] for axis in self.axes)


@dataclass(frozen=True, eq=False)
class Issue:
    instruction: Instruction
    buffers: tuple[Buffer, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    keeps: tuple[Buffer, ...] = ()  # reached through a descriptor, or pinned: they have no offset

    @property
    def touched(self) -> list[Buffer]:
        mapped = [self.options["map"].buffer] if "map" in self.options else []
        return [*self.buffers, *self.keeps, *mapped]

    @property
    def written(self) -> list[Buffer]:
        own = [b for b, use in zip(self.buffers, self.instruction.buffers, strict=True) if use == "w"]
        return [*own, self.options["map"].buffer] if self.instruction is TMA_STORE else own

    def __repr__(self) -> str:
        options = {name: value for name, value in self.options.items() if name != "map"}
        return f"{self.instruction}{options or ''}"


# mbarrier. A barrier is a u64 in shared memory.
BARRIER_INIT = Instruction("barrier_init", "barrier", "w")  # (arrivals); includes the fences that publish it
# (arrivals, [bytes to expect], [rank]) -> a u64 token, unless remote; options: expects, remote.
# It releases to the cube, or to the cluster if it is remote and the option `publishes` is set.
BARRIER_ARRIVE = Instruction("barrier_arrive", "barrier", "w")
BARRIER_EXPECT = Instruction("barrier_expect", "tma", "w")  # (bytes)
# (parity, or a u64 token) -> false if it gave up; options: token, patient (never gives up), scope (acquire)
BARRIER_WAIT = Instruction("barrier_wait", "barrier", "w")

# cp.async, from global to shared memory. (whether to read, or else to write zeros); option: nbytes
COPY_ASYNC = Instruction("copy_async", "barrier", "wr", completed_by="copy_wait")
COPY_COMMIT = Instruction("copy_commit", "barrier")
COPY_WAIT = Instruction("copy_wait", "barrier")  # option: pending
COPY_ARRIVE = Instruction("copy_arrive", "barrier", "w")  # holds the phase until the unit's copies are done

# cp.async.bulk. Buffers: the shared destination, the global source, the barrier. (bytes)
BULK_COPY = Instruction("bulk_copy", "tma", "wrw", completed_by="barrier")
BULK_PREFETCH = Instruction("bulk_prefetch", "tma", "r")  # (bytes); its ends are rounded down to 16 bytes
# Buffers: the destination, the barrier. (*coordinates, *im2col offsets, [mask]); options: map, multicast,
# streamed (a hint to evict the box from the cache first)
TMA_LOAD = Instruction("tma_load", "tma", "ww", completed_by="barrier")
TMA_STORE = Instruction("tma_store", "tma", "r", completed_by="tma_wait")  # (*coordinates); options: map, add
TMA_PREFETCH_MAP = Instruction("tma_prefetch_map", "tma")  # option: map
TMA_COMMIT = Instruction("tma_commit", "tma")
TMA_WAIT = Instruction("tma_wait", "tma")  # options: pending, read (only until the source may be reused)
PROXY_FENCE = Instruction("proxy_fence", "tma")  # the unit's shared accesses, before later asynchronous ones

SYNC_CLUSTER = Instruction("sync_cluster", "cluster", group="cluster")  # ended units count; option: publishes
REMOTE_LOAD = Instruction("remote_load", "cluster", "r")  # (rank) -> a scalar
REMOTE_STORE = Instruction("remote_store", "cluster", "w")  # (rank, value)
SYNC_NAMED = Instruction("sync_named", "named_barrier", group="plane")  # (id); options: units, wait
SET_MAX_REGISTERS = Instruction("set_max_registers", "wgmma", group="warpgroup")  # options: count, more
WAIT_FOR_PREVIOUS = Instruction("wait_for_previous", "dependent_launch")  # griddepcontrol.wait
ALLOW_NEXT = Instruction("allow_next", "dependent_launch")  # griddepcontrol.launch_dependents

# ldmatrix and stmatrix, on 1, 2 or 4 matrices, each a u32 to a lane; option: transpose. Offsets are final.
LOAD_MATRIX = Instruction("load_matrix", "ldmatrix", "r", group="plane")  # -> (*words)
STORE_MATRIX = Instruction("store_matrix", "stmatrix", "w", group="plane")  # (*words)
# mma.sync.m16n8: (4 of a, 2 of b, 4 of c) -> 4 of d; options: a, b (their types). Operands are u32 or f64.
MMA = Instruction("mma", "mma", group="plane")
# AMD's WMMA and MFMA: (the words of A, as many of B, C) -> D; options: architecture, name, a, b (their types)
MMA_16X16 = Instruction("mma_16x16", "mma_16x16", group="plane")

SHARED_ADDRESS = Instruction("shared_address", "wgmma", "r")  # -> u32, in bytes
# Buffer: the local accumulator, at a constant offset. (a's u64 descriptor or its 4 words, b's descriptor,
# whether to accumulate); options: n, a, b (their types), transpose_a, transpose_b; keeps: the shared operands
WGMMA = Instruction("wgmma", "wgmma", "w", group="warpgroup", completed_by="wgmma_wait")
WGMMA_FENCE = Instruction("wgmma_fence", "wgmma", group="warpgroup")  # keeps: the fragments used next
WGMMA_COMMIT = Instruction("wgmma_commit", "wgmma", group="warpgroup")
WGMMA_WAIT = Instruction("wgmma_wait", "wgmma", group="warpgroup")  # option: pending; keeps: accumulators

PTX = Instruction("ptx", "ptx")  # the user's own: (*inputs) -> (*outputs); options: text, pure


def issues(program: Program) -> list[Issue]:
    return [op.attr for op in program.body.walk() if op.code is ops.INSTRUCTION]


def maps(program: Program) -> list[Map]:
    """The tensor maps that a program uses, in the order in which a kernel takes them."""
    return list(dict.fromkeys(issue.options["map"] for issue in issues(program) if "map" in issue.options))
