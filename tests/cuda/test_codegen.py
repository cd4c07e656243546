"""What the CUDA compiler prints, how it lays out grids, and what only a GPU can show about either."""

import dataclasses
import itertools
import math
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.cpp import prepare
from cubejit.backends.cpp.grids import CUBE_UNITS, CubeGrid, OverGrid
from cubejit.backends.cuda import compiler
from cubejit.backends.sim import Simulator
from cubejit.errors import Line
from cubejit.ir import Builder, Cubes, Over, Program, ops
from cubejit.passes.coarsen import Coarsening
from cubejit.targets.cuda import cuda_target

LIMITS = (2**31 - 1, 65535, 65535)
ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = ["cube", "cluster", "device", "system"]


def source_of(launch, *args, arch=90):
    return launch.compile(*args, target=f"cuda:sm_{arch}").source


def empty_program():
    program = Program("nothing", Over(1, small=True))
    Builder(program.body, Line(__file__, 1)).op(ops.YIELD)
    return program


@cj.kernel
def copy(x, out):
    out[cj.position()] = x[cj.position()]


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16, np.float32, np.float64])
def test_only_aligned_arrays_move_16_bytes_at_a_time(dtype):
    x, out = (cj.device("cpu").zeros(64, dtype) for _ in range(2))
    packet = {4: "Packet<f32, 4>", 8: "Packet<f64, 2>"}.get(np.dtype(dtype).itemsize, "Packet<u32, 4>")
    assert f"*({packet}*)&global" in source_of(copy.over(64), x, out)
    assert "Packet" not in source_of(copy.over(63), x[1:], out[1:])


def test_restrict_is_kept_from_memory_that_can_change():
    @cj.kernel
    def fenced(x, out):
        cj.fence("device")
        out[0] = x[0]

    @cj.kernel
    def cooperating(x, out):
        out[cj.UNIT_POS] = x[0]
        cj.sync_cube()

    x, out = np.zeros(8), np.zeros(8)
    assert source_of(copy.over(8), x, out).count("__restrict__") == 2
    assert source_of(cooperating[1, 8], x, out).count("__restrict__") == 1
    assert "__restrict__" not in source_of(copy.over(4), x[:4], x[2:6])
    assert "__restrict__" not in source_of(fenced[1, 1], x, out)


def test_users_text_stays_out_of_the_code():
    @cj.kernel
    def secret_kernel(secret_array, secret_number: int):
        secret_tile = cj.shared(4, cj.f32)
        secret_tile[secret_number] = secret_array[0]
        print(f'secret "*/ {secret_tile[0]}')

    assert "secret" not in source_of(secret_kernel[1, 1], np.zeros(1, np.float32), 0)


def test_only_divergence_around_a_plane_operation_costs_a_vote():
    @cj.kernel
    def swap(x, by_unit: cj.Const[bool]):
        if x[cj.UNIT_POS if by_unit else 0] > 0:
            x[cj.UNIT_POS] = cj.plane.shuffle_xor(x[cj.UNIT_POS], 1)

    x = np.zeros(64, np.float32)
    assert "__shfl_xor_sync((u32)0xffffffff" in source_of(swap[1, 64], x, False)
    assert "__ballot_sync" not in source_of(swap[1, 64], x, False)
    assert "__ballot_sync" in source_of(swap[1, 64], x, True)


@pytest.mark.parametrize(
    ("condition", "votes"),
    [
        (lambda: cj.PLANE_POS == 1, False),
        (lambda: cj.UNIT_POS // 96 == 1, False),
        (lambda: cj.ABSOLUTE_POS // 32 % 2 == 1, False),
        (lambda: (cj.UNIT_POS >= 32) & (cj.UNIT_POS < 96), False),
        (lambda: cj.UNIT_POS <= 32, True),
        (lambda: cj.UNIT_POS > 32, True),
        (lambda: (cj.UNIT_POS + 16) // 32 == 1, True),
        (lambda: cj.UNIT_POS // 48 == 1, True),
    ],
)
def test_a_branch_on_the_planes_position_needs_no_vote(condition, votes):
    @cj.kernel
    def count(out):
        if condition():
            out[cj.ABSOLUTE_POS] = cj.plane.sum(cj.i32(1))

    expected, out = np.zeros((2, 384), np.int32)
    assert ("__ballot_sync" in source_of(count[2, 192], out)) == votes
    with cj.device("sim"):
        count[2, 192](expected)
    with Simulator(passes=lambda program, target: prepare(program, target, LIMITS)):
        count[2, 192](out)
    np.testing.assert_array_equal(out, expected)


@cj.kernel
def round_pairs(x, stored, words):
    i = cj.ABSOLUTE_POS
    stored[i] = pair = cj.cast(x[i], stored.dtype)
    words[i] = cj.reinterpret(pair, cj.u32)


def pair_arguments(dtype):
    x = np.random.default_rng(0).standard_normal(64, np.float32)
    return x, np.zeros(64, dtype), np.zeros(32, np.uint32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_two_roundings_into_one_word_are_one_instruction(dtype):
    x, stored, words = pair_arguments(dtype)
    source = source_of(round_pairs[1, 32], cj.vectorized(x, 2), cj.vectorized(stored, 2), words)
    assert source.count("f16_pair(v") == 2


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_paired_roundings_keep_their_order(dtype):
    x, stored, words = pair_arguments(dtype)
    with cj.device("cuda"):
        round_pairs[1, 32](cj.vectorized(x, 2), cj.vectorized(stored, 2), words)
    np.testing.assert_array_equal(stored, x.astype(dtype))
    np.testing.assert_array_equal(words, stored.view(np.uint32))


@pytest.mark.parametrize("where", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_division_by_a_constant_is_correctly_rounded(where):
    divisors = np.float32([math.sqrt(2), 3, -6, 10, 98, 255, 1e-3, 1e-40, 3e38])

    @cj.kernel
    def divide(x, out):
        for k, divisor in enumerate(constants):
            out[k, cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS] / divisor

    constants = tuple(map(float, divisors))
    bits = np.r_[0:3000, 0x7F800000, 0x80000000, np.random.default_rng(0).integers(1 << 32, size=5000)]
    x, out = bits.astype(np.uint32).view(np.float32), np.zeros((len(divisors), len(bits)), np.float32)
    assert source_of(divide[1, 1], x, out).count(" / ") <= 2
    prepared = Simulator(passes=lambda program, target: prepare(program, target, LIMITS))
    with prepared if where == "sim" else cj.device("cuda"):
        divide.over(len(x))(x, out)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, x / divisors[:, None])


@pytest.mark.parametrize("arch", [75, 90])
@pytest.mark.parametrize(
    "dtype", [np.int32, np.uint64, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
)
def test_atomics_compile_with_every_order_and_scope(arch, dtype):
    names = ["add"]
    if np.dtype(dtype).itemsize > 2:
        names += ["sub", "min", "max", "swap"] + ["and_", "or_", "xor"] * np.issubdtype(dtype, np.integer)

    @cj.kernel
    def every(x):
        for array in x, cj.shared(4, x.dtype):
            for name, order, scope in zip(names * 5, ORDERS * 2, SCOPES * 3, strict=False):
                x[1] = getattr(cj.atomic, name)(array, 0, x[2], order=order, scope=scope)
            for order in ("relaxed", "seq_cst") * (len(names) > 1):
                cj.atomic.store(array, 0, cj.atomic.load(array, 1, order=order), order=order)
        for scope in SCOPES:
            cj.fence(scope)

    source = source_of(every[1, 1], np.zeros(4, dtype), arch=arch)
    assert "atom.acq_rel.sys.global" in source
    assert "atom.release.cta.shared" in source


@pytest.mark.parametrize("counts", [(5, 1, 1), (1, 70000, 1), (2**32, 2, 3), (3, 65536, 131071)], ids=str)
def test_launches_tile_a_grid_of_cubes(counts):
    launches = CubeGrid(LIMITS, Cubes((4, 2, 1), small=False)).launches(counts)
    assert sum(math.prod(launch[:3]) for launch in launches) == math.prod(counts)
    assert len({launch[6:9] for launch in launches}) == len(launches)
    for launch, axis in itertools.product(launches, range(3)):
        assert 0 < launch[axis] <= min(LIMITS[axis], counts[axis] - launch[6 + axis])


@pytest.mark.parametrize(
    "shape", [(10**8, 3), (3, 10**8), (10**7, 33), (4097, 4097), (2**21, 129), (99, 999, 999, 2)], ids=str
)
def test_cubes_of_any_shape_are_mostly_busy(shape):
    grid = OverGrid(LIMITS, tuple(reversed(range(len(shape)))), True, Coarsening(), 132)
    ((x, y, z, width, height, *_),) = grid.launches(shape)
    assert x * width >= shape[-1]
    assert y * z * height >= math.prod(shape[:-1])
    assert y <= LIMITS[1]
    assert width * height <= CUBE_UNITS
    assert math.prod(shape) > 0.75 * x * y * z * -(-width * height // 32) * 32


def test_what_nvrtc_refuses_is_a_compile_error():
    cuda = compiler.CudaCompiler(cuda_target(90))
    with pytest.raises(cj.CompileError, match=r"(?s)`nothing`.*undefined"):
        cuda.assemble(dataclasses.replace(cuda.generate(empty_program()), text="int x = missing;"))
    volta = compiler.CudaCompiler(cuda_target(70))
    with pytest.raises(cj.CompileError, match="cannot compile for sm_70"):
        volta.assemble(volta.generate(empty_program()))
    with pytest.raises(cj.CompileError, match=r"sm_52.*sm_90"):
        cuda_target(52)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    compiler._nvrtc.cache_clear()
    with pytest.raises(cj.CompileError, match=r"pip install 'cubejit\[cuda\]'"):
        compiler.CudaCompiler(cuda_target(90)).generate(empty_program())


@pytest.mark.gpu
@pytest.mark.parametrize("counts", [(1, 70000, 1), (2, 3, 140000)], ids=str)
def test_every_cube_of_a_folded_grid_runs_once(counts):
    @cj.kernel
    def mark(out):
        out[cj.CUBE_POS_Z, cj.CUBE_POS_Y, cj.CUBE_POS_X] += cj.CUBE_POS + cj.CUBE_COUNT

    out = np.zeros(counts[::-1], np.int32)
    with cj.device("cuda"):
        mark[counts, 1](out)
    np.testing.assert_array_equal(out.ravel(), np.arange(out.size) + out.size)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(2**32 + 77,), (2**30 + 1, 3), (1500, 1501, 1001), (2**25 + 1, 3)], ids=str
)
def test_every_unit_of_a_huge_shape_runs_once(shape):
    @cj.kernel
    def mark(hits):
        if cj.ABSOLUTE_POS % 1_000_003 == (math.prod(shape) - 1) % 1_000_003:
            hits[cj.ABSOLUTE_POS // 1_000_003] += 1

    hits = np.zeros((math.prod(shape) - 1) // 1_000_003 + 1, np.int32)
    with cj.device("cuda"):
        mark.over(shape)(hits)
    np.testing.assert_array_equal(hits, 1)


@pytest.mark.gpu
def test_an_atomic_sum_keeps_subnormals():
    @cj.kernel
    def add(x, total):
        cj.atomic.add(total, 0, x[cj.ABSOLUTE_POS])

    x, total = np.array([1e-42, 0] * 50, np.float32), np.zeros(1, np.float32)
    with cj.device("cuda"):
        add.over(100)(x, total)
    assert total[0] == x.sum() > 0


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_the_least_integer_wraps_however_it_is_negated(dtype):
    ways = [
        lambda x: -x,
        lambda x: abs(x),
        lambda x: x * -1,
        lambda x: ~x + 1,
        lambda x: x // -1,
        lambda x: dtype(-np.int64(x)),
    ]

    @cj.kernel
    def negate(x, out):
        for k, way in enumerate(ways):
            out[k] = way(x[k])

    least = np.iinfo(dtype).min
    x, out = np.array([least] * len(ways), dtype), np.zeros(len(ways), np.int64)
    with cj.device("cuda"):
        negate[1, 1](x, out)
    np.testing.assert_array_equal(out, least)


def test_products_that_cannot_overlap_are_warned_of():
    @cj.kernel(checked=False)
    def hasty(out, steps: int, peek: cj.Const[bool]):
        tile = cj.shared((64, 64), cj.f16, swizzle=128)
        acc = cj.wgmma.accumulator((64, 64))
        acc.fill(0)
        for _ in range(steps):
            cj.wgmma.execute(tile, tile.T, acc)
            cj.wgmma.commit()
            if peek:
                acc[0] += 1
        cj.wgmma.wait()
        acc.store(out)

    out = np.zeros((64, 64), np.float32)
    with warnings.catch_warnings(action="error"):
        assert source_of(hasty[1, 128], out, 2, False).count("wgmma.mma_async") == 4
    with pytest.warns(RuntimeWarning, match=r"(?s)`hasty` will be slow.*GMMA"):
        source_of(hasty[1, 128], out, 2, True)


@pytest.mark.parametrize("waits", [False, True])
def test_a_streamed_array_is_read_with_the_cache_hint(device, waits):
    @cj.kernel
    def double(x, out):
        cj.streamed(x)
        if waits:
            cj.wait_for_previous()
        out[cj.UNIT_POS] = 2 * x[cj.UNIT_POS]

    x, out = np.arange(128, dtype=np.float32), np.zeros(128, np.float32)
    arguments = cj.vectorized(x, 4), cj.vectorized(out, 4)
    double[1, 32](*arguments)
    np.testing.assert_array_equal(out, 2 * x)
    source = double[1, 32].compile(*arguments, target="cuda:sm_90").source
    assert "ld.global.cs" in source
    assert (".nc" in source) != waits
