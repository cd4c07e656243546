"""Every lane-wise operation that reaches the backend, on awkward numbers, for each kind of processor."""

import itertools

import numpy as np
import pytest

from cubejit.backends.cpu.compiler import CpuCompiler
from cubejit.backends.cpu.machine import Machine
from cubejit.errors import Line
from cubejit.ir import Access, Buffer, Builder, Cubes, Over, Program, dtypes, evaluate, ops

NUMBERS = (*dtypes.SIGNED.values(), *dtypes.UNSIGNED.values(), dtypes.f32, dtypes.f64)
COMMON = {1: "neg abs", 2: "add sub mul min max eq ne lt le"}
INTEGER = {
    1: "not count_ones leading_zeros reverse_bits",
    2: "and or xor mul_hi quotient remainder shift_left shift_right",
}
FLOAT = {1: "sqrt floor ceil trunc round", 2: "div copysign", 3: "fma"}


def awkward(dtype):
    if dtype.is_float:
        powers = [
            sign * 2.0**n + nudge
            for n in (7, 8, 15, 16, 31, 32, 63, 64)
            for sign in (1, -1)
            for nudge in (0, -0.5)
        ]
        return np.array([0, -0.0, 1, -0.5, 2.5, 1 / 3, 1e-40, np.inf, -np.inf, np.nan, *powers], dtype.dtype)
    least, greatest = dtype.limits
    edges = [
        0,
        1,
        2,
        3,
        7,
        -1,
        -7,
        49,
        dtype.bits - 1,
        least,
        least + 1,
        greatest,
        greatest - 1,
        greatest // 3,
    ]
    return np.array([edge % 2**64 for edge in edges], np.uint64).astype(dtype.dtype)


def table_of(dtype, grid, converts_f16):
    """A program that applies each operation to three arrays, and the operations with their result types."""
    cases = [
        (getattr(ops, name.upper()), arity, None)
        for table in (COMMON, FLOAT if dtype.is_float else INTEGER)
        for arity, names in table.items()
        for name in names.split()
    ]
    targets = [*NUMBERS, dtypes.bool_, *([dtypes.f16] if converts_f16 and dtype is dtypes.f32 else [])]
    cases += [(ops.CAST, 1, target) for target in targets if target is not dtype]
    program = Program("table", grid)
    build = Builder(program.body, Line(__file__, 1))
    position = build.value(ops.POSITION if isinstance(grid, Over) else ops.CUBE_POS, dtype=dtypes.i64, attr=0)
    place = (position, build.const(True, dtypes.bool_))

    def array(element):
        program.params.append(Buffer("array", element, "global", element.size, (), ()))
        return Access(program.params[-1], element.size)

    inputs = [build.value(ops.LOAD, *place, dtype=dtype, attr=array(dtype)) for _ in range(3)]
    results = [build.apply(code, *inputs[:arity], dtype=target) for code, arity, target in cases]
    for result in results:
        build.op(ops.STORE, *place, result, attr=array(result.dtype))
    build.op(ops.YIELD)
    return program, [result.op for result in results]


def defined_for(code, dtype, a, b):
    """Where the lowered operation has a meaning. Elsewhere it must only not trap."""
    if code in (ops.QUOTIENT, ops.REMAINDER):
        return (b != 0) & ((a != dtype.limits[0]) | (b + 1 != 0) | (dtype.kind == "uint"))
    return (
        (b >= 0) & (b < dtype.bits) if code in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT) else np.full(a.shape, True)
    )


def check(cpu, dtype, grid):
    program, applied = table_of(dtype, grid, cpu.compiler.machine.converts_f16)
    a, b = np.array(list(itertools.product(awkward(dtype), repeat=2))).T.copy()
    inputs, outputs = [a, b, np.roll(b, 5)], [np.zeros(len(a), op.result.dtype.carrier) for op in applied]
    source = cpu.compiler.write(program)
    binary = cpu.compiler.assemble(source)
    assert b"\0__" not in binary  # the names of compiler-rt, which a process may lack
    counts = [len(a)] if isinstance(grid, Over) else [len(a), 1, 1]
    cpu.load(source, binary).launch(counts, [array.ctypes.data for array in inputs + outputs], 0)
    for op, got in zip(applied, outputs, strict=True):
        expected = evaluate(op.code, inputs[: len(op.args)], dtype, op.result.dtype)
        defined, host = defined_for(op.code, dtype, a, b), op.result.dtype.dtype
        np.testing.assert_array_equal(
            got.view(host)[defined], expected.view(host)[defined], f"{op.code} {host}"
        )


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_on_vectors(cpu, dtype):
    check(cpu, dtype, Over(1, small=True))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_on_scalars(threaded, dtype):
    check(threaded, dtype, Cubes((1, 1, 1), small=True))


@pytest.mark.parametrize("dtype", [dtypes.i8, dtypes.u64, dtypes.f32, dtypes.f64], ids=str)
def test_aarch64_needs_no_support_library(dtype):
    compiler = CpuCompiler(Machine("aarch64-unknown-linux-gnu", "generic", "+neon"), threads=1)
    program, _ = table_of(dtype, Over(1, small=True), compiler.machine.converts_f16)
    binary = compiler.assemble(compiler.write(program))
    assert binary[18:20] == (183).to_bytes(2, "little")  # ELF's number for AArch64
    assert b"\0__" not in binary
