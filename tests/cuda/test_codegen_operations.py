"""Each lane-wise operation, on each type and on awkward values, against the IR's own meaning."""

import itertools

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.cuda.compiler import CudaCompiler
from cubejit.errors import Line
from cubejit.ir import Access, Buffer, Builder, Cubes, Opcode, Program, dtypes, evaluate, ops
from cubejit.ir.dtypes import bool_, f32, f64, i64
from cubejit.targets.cuda import cuda_target

CUBE = 64
INTEGERS = [*dtypes.SIGNED.values(), *dtypes.UNSIGNED.values()]
NUMBERS = [bool_, *INTEGERS, f32, f64]
STORAGE = [dtypes.f16, dtypes.bf16, dtypes.e4m3, dtypes.e5m2]

LOGIC = [(ops.AND, 2), (ops.OR, 2), (ops.XOR, 2), (ops.NOT, 1)]
ARITHMETIC = [(code, 2) for code in (ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX)] + [
    (ops.NEG, 1),
    (ops.ABS, 1),
]
ON_INTEGERS = [(code, 2) for code in (ops.FLOOR_DIV, ops.MOD, ops.SHL, ops.SHR, ops.MUL_HI)]
ON_INTEGERS += [(code, 1) for code in (ops.COUNT_ONES, ops.LEADING_ZEROS, ops.REVERSE_BITS)]
ON_FLOATS = [(ops.FMA, 3), (ops.DIV, 2), (ops.COPYSIGN, 2), (ops.FMOD, 2)]
ON_FLOATS += [(code, 1) for code in (ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.ROUND)]


def cases_for(dtype):
    """Each operation that takes `dtype`, with its number of operands and its result's type."""
    if dtype.is_storage:
        return [(ops.CAST, 1, f32)]
    own = {"bool": LOGIC, "float": ARITHMETIC + ON_FLOATS}.get(dtype.kind, LOGIC + ARITHMETIC + ON_INTEGERS)
    cases = [(code, arity, dtype) for code, arity in own]
    cases += [(code, 2, bool_) for code in (ops.EQ, ops.NE, ops.LT, ops.LE)]
    for other in NUMBERS:
        if other is not dtype:
            cases.append((ops.CAST, 1, other))
            if other.size == dtype.size and bool_ not in (other, dtype):
                cases.append((ops.BITCAST, 1, other))
    if dtype is f32:
        cases += [(ops.CAST, 1, small) for small in STORAGE]
        cases += [(ops.SATURATING_CAST, 1, small) for small in (dtypes.e4m3, dtypes.e5m2)]
    return cases


def awkward(dtype):
    if dtype.is_storage:
        return np.arange(1 << dtype.bits).astype(dtype.carrier)
    if not dtype.is_float:
        least, greatest = dtype.limits
        near = [least, least + 1, -65, -9, -2, -1, 0, 1, 2, 7, 8, 16, 31, 32, 64, 100, greatest - 1, greatest]
        return np.array([n for n in near if least <= n <= greatest], dtype.dtype)
    info = np.finfo(dtype.dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        2**-25,
        2**-10,
        0.1,
        0.5,
        1,
        1 + 2**-8,
        1.5,
        2.5,
        127.9,
        256,
    ]
    sizes += [
        448,
        464,
        464.01,
        57344,
        61439.9,
        61440,
        65519,
        65520,
        2**31,
        2**32,
        2**63,
        2**64,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype.dtype)


def operands_for(dtype):
    values = awkward(dtype)
    pairs = [values] * 2 if dtype.is_storage else np.array(list(itertools.product(values, values))).T
    a, b = (np.resize(side, -(-len(side) // CUBE) * CUBE) for side in pairs)
    return [a, b, a[::-1].copy()]


def program_for(dtype, cases, length):
    types = [dtype] * 3 + [result for _, _, result in cases]
    buffers = [Buffer("x", kind, "global", 16, (length,), (1,)) for kind in types]
    program = Program("operations", Cubes((CUBE, 1, 1), small=True), params=list(buffers))
    b = Builder(program.body, Line(__file__, 1))
    cube, unit = (b.value(code, dtype=i64, attr=0) for code in (ops.CUBE_POS, ops.UNIT_POS))
    place = b.apply(ops.ADD, b.apply(ops.MUL, cube, b.const(CUBE, i64)), unit), b.const(True, bool_)
    operands = [b.value(ops.LOAD, *place, dtype=dtype, attr=Access(x, dtype.size)) for x in buffers[:3]]
    for (code, arity, result), out in zip(cases, buffers[3:], strict=True):
        b.op(ops.STORE, *place, b.apply(code, *operands[:arity], dtype=result), attr=Access(out, result.size))
    b.op(ops.YIELD)
    return program


def assert_equal(code: Opcode, actual, expected, dtype):
    if dtype.is_float:
        actual, expected = (x.view(dtype.dtype).astype(np.float64) for x in (actual, expected))
        if code not in (ops.MIN, ops.MAX):
            actual, expected = (np.where(x == 0, np.copysign(5e-324, x), x) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected, err_msg=f"{code} to {dtype}")


def native_cases(target, dtype):
    return [
        (code, arity, result)
        for code, arity, result in cases_for(dtype)
        if all(target.is_native(code, kind) for kind in (dtype, result) if kind.is_storage)
    ]


def compiles(arch, dtype, cases):
    compiler = CudaCompiler(cuda_target(arch))
    return compiler.assemble(compiler.generate(program_for(dtype, cases, CUBE))).startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", NUMBERS + STORAGE, ids=str)
def test_operations_have_their_meaning(dtype):
    gpu, operands = cj.device("cuda"), operands_for(dtype)
    cases, length = native_cases(gpu.target, dtype), len(operands[0])
    source = gpu.compiler.generate(program_for(dtype, cases, length))
    arrays = [*map(gpu.array, operands), *(gpu.empty(length, result.carrier) for _, _, result in cases)]
    executable = gpu.load(source, gpu.compiler.assemble(source))
    executable.launch((length // CUBE, 1, 1), [array.address for array in arrays], gpu.current_stream())
    for (code, arity, result), out in zip(cases, arrays[3:], strict=True):
        with np.errstate(all="ignore"):
            assert_equal(code, out.numpy(), evaluate(code, operands[:arity], dtype, result), result)


@pytest.mark.parametrize(
    ("arch", "dtype"),
    [*((90, dtype) for dtype in NUMBERS + STORAGE), (75, f32), (80, f32), (120, f32)],
    ids=str,
)
def test_operations_compile(arch, dtype):
    assert compiles(arch, dtype, native_cases(cuda_target(arch), dtype))


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_every_native_math_function_compiles(dtype):
    is_native = cuda_target(90).is_native
    codes = [c for c in vars(ops).values() if isinstance(c, Opcode) and c.meaning and is_native(c, dtype)]
    binary = (ops.FMOD, ops.ATAN2, ops.POW, ops.HYPOT)
    assert len(codes) >= 23
    assert compiles(90, dtype, [(code, 1 + (code in binary), dtype) for code in codes])
