"""Operations across the lanes of a gang. In a kernel that uses planes, a gang is a plane."""

import math

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.memory import gather
from cubejit.backends.cpu.codegen.values import Affine, Lanes, Uniform, Varying
from cubejit.backends.cpu.llvm import I32, Node, zero
from cubejit.ir import DType, Opcode, dtypes, ops
from cubejit.ir.attrs import ShuffleMode

COMBINERS = {"sum": ops.ADD, "prod": ops.MUL, "min": ops.MIN, "max": ops.MAX}

_SOURCES = {"xor": ops.XOR, "up": ops.SUB, "down": ops.ADD}


def reduce(gang: Gang, code: Opcode, dtype: DType, value: Lanes, mask: Lanes) -> Node:
    f = gang.f
    vector = gang.vector(gang.choose(mask, dtype, value, identity(gang, code, dtype)))
    while half := vector.type.length // 2:
        low, high = f.shuffle(vector, range(half)), f.shuffle(vector, range(half, 2 * half))
        vector = gang.arithmetic.apply(code, dtype, low, high)
    return f.keep(vector)


def scan(gang: Gang, code: Opcode, dtype: DType, value: Lanes) -> Lanes:
    neutral = identity(gang, code, dtype)
    vector = gang.vector(gang.choose(gang.active, dtype, value, neutral))
    for step in range(gang.width.bit_length() - 1):
        picks = [gang.width + lane - (1 << step) for lane in range(gang.width)]
        vector = gang.arithmetic.apply(
            code, dtype, gang.f.shuffle(gang.vector(neutral), picks, vector), vector
        )
    return gang.varying(vector)


def shuffle(gang: Gang, mode: ShuffleMode, dtype: DType, value: Lanes, operand: Lanes) -> Lanes:
    if isinstance(value, Uniform):
        return value
    f, width = gang.f, gang.width
    own = gang.affine(zero(I32), range(width))
    source = operand if mode == "index" else gang.apply(_SOURCES[mode], dtypes.i32, own, operand)
    hint = gang.hints.affine(source)
    if isinstance(hint, Affine) and hint.is_exact and hint.base.number is not None:
        wanted = [hint.base.number + offset for offset in hint.offsets]
        picks = [pick if 0 <= pick < width else lane for lane, pick in enumerate(wanted)]
        moved = (
            Uniform(f.shuffle(value.vector, picks[:1]))
            if len(set(picks)) == 1
            else Varying(f.shuffle(value.vector, picks))
        )
        active = gang.active
        present = active if isinstance(active, Uniform) else Varying(f.shuffle(active.vector, picks))
        return gang.choose(present, dtype, moved, value)
    inside = gang.apply(ops.LT, dtypes.u32, source, gang.constant(dtypes.u32, width))
    source = gang.apply(ops.AND, dtypes.i32, source, gang.constant(dtypes.i32, width - 1))
    lanes = Uniform(f.resize(gang.bits(gang.active), 32))
    bit = gang.apply(
        ops.AND,
        dtypes.u32,
        gang.apply(ops.SHIFT_RIGHT, dtypes.u32, lanes, source),
        gang.constant(dtypes.u32, 1),
    )
    present = gang.apply(
        ops.AND, dtypes.bool_, inside, gang.apply(ops.CAST, dtypes.u32, bit, result=dtypes.bool_)
    )
    if isinstance(source, Uniform):
        return gang.choose(present, dtype, Uniform(gang.in_lane(value, source.node)), value)
    return gang.choose(present, dtype, Varying(_permuted(gang, value.vector, source)), value)


def _permuted(gang: Gang, vector: Node, source: Varying) -> Node:
    f = gang.f
    if not gang.machine.has_mask_registers or vector.type.bits != 32:
        table = f.slot(vector.type, "shuffle")
        f.store(vector, table)
        return gather(gang, table, source, vector.type.times(1), gang.active)
    halves = (range(16), range(16, 32))  # one instruction picks from both
    low, high = (f.shuffle(f.convert("bitcast", vector, source.vector.type), half) for half in halves)
    picks = (f.shuffle(source.vector, half) for half in halves)
    parts = [f.call("llvm.x86.avx512.vpermi2var.d.512", low.type, low, pick, high) for pick in picks]
    return f.convert("bitcast", f.concatenate(parts), vector.type)


def identity(gang: Gang, code: Opcode, dtype: DType) -> Uniform:
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    identities = {
        ops.ADD: -0.0,
        ops.MUL: 1,
        ops.MIN: greatest,
        ops.MAX: least,
        ops.AND: -1,
        ops.OR: 0,
        ops.XOR: 0,
    }
    return gang.constant(dtype, identities[code])
