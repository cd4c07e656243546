"""A cube count that only the GPU knows: as many cubes as fit at once take the real ones in turn."""

from collections.abc import Sequence
from typing import cast

from cubejit.errors import KernelError, Line
from cubejit.ir import Access, Buffer, Builder, Cubes, Field, Message, Parameter, Program, Region, Value, ops
from cubejit.ir.dtypes import i32, i64

_UNFIT = Message(
    ("cube_count holds (", Field(), ", ", Field(), ", ", Field(), "), which is negative or too large"),
    KernelError,
)


def loop_over_cubes(program: Program, counts: Buffer, line: Line) -> None:
    """Makes a traced program do the work of the grid in `counts`, on any number of cubes along x."""
    work, program.body = program.body, Region()
    emit = Builder(program.body, line)
    zero = emit.const(0, i64)
    x, y, z = _read_counts(emit, counts)
    total = _total(emit, x, y, z, cast(Cubes, program.grid).units)
    first, step = (emit.value(code, dtype=i64, attr=0) for code in (ops.CUBE_POS, ops.CUBE_COUNT))
    cube = Value(i64)
    loop = emit.op(ops.LOOP, first, regions=[Region(args=[cube])])
    with emit.inside(loop.regions[0]):
        done, more = emit.op(ops.IF, emit.apply(ops.LE, total, cube), regions=[Region(), Region()]).regions
        Builder(done, line).op(ops.EXIT, attr=loop)
        Builder(more, line).op(ops.YIELD)
        row = emit.apply(ops.FLOOR_DIV, cube, x)
        position = (
            emit.apply(ops.MOD, cube, x),
            emit.apply(ops.MOD, row, y),
            emit.apply(ops.FLOOR_DIV, row, y),
        )
        for op in work.walk():
            if op.code in (ops.CUBE_POS, ops.CUBE_COUNT):
                given = (position if op.code is ops.CUBE_POS else (x, y, z))[op.attr]
                op.code, op.args, op.attr = ops.ADD, [given, zero], None
        emit.op(ops.BLOCK, regions=[work])
        if any(op.code is ops.DECLARE and op.attr.space == "shared" for op in work.walk()):
            emit.op(ops.SYNC_CUBE)  # the next cube gets the same shared memory
        emit.op(ops.YIELD, emit.apply(ops.ADD, cube, step))
    emit.op(ops.YIELD)


def _read_counts(emit: Builder, counts: Buffer) -> Sequence[Value]:
    (stride,) = counts.strides or (1,)
    step = stride.value if isinstance(stride, Parameter) else emit.const(stride, i64)
    always = emit.apply(ops.EQ, step, step)
    read = []
    for axis in range(counts.length):
        offset = emit.apply(ops.MUL, emit.const(axis, i64), step)
        count = emit.value(ops.LOAD, offset, always, dtype=i32, attr=Access(counts, i32.size))
        read.append(emit.apply(ops.CAST, count, dtype=i64))
    return read + [emit.const(1, i64)] * (3 - len(read))


def _total(emit: Builder, x: Value, y: Value, z: Value, units: int) -> Value:
    """The number of cubes, or 0 and a failure."""
    zero, layer = emit.const(0, i64), emit.apply(ops.MUL, x, y)
    most = emit.apply(
        ops.FLOOR_DIV, emit.const(i64.limits[1] // units, i64), emit.apply(ops.MAX, z, emit.const(1, i64))
    )
    least = emit.apply(ops.MIN, x, emit.apply(ops.MIN, y, z))
    fit = emit.apply(ops.AND, emit.apply(ops.LE, zero, least), emit.apply(ops.LE, layer, most))
    emit.op(ops.CHECK, fit, x, y, z, attr=_UNFIT)
    return emit.apply(ops.SELECT, fit, emit.apply(ops.MUL, layer, z), zero)
