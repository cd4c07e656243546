"""The mma.sync path: every form of its kernel, on ragged sizes."""

import numpy as np
import pytest
from products import candidates, check, check_path, forced, operand

import cubejit as cj
from cubejit.ops.products import multistage
from cubejit.ops.products.multistage import Multistage
from cubejit.ops.products.multistage_kernel import Tiling

SMALL = Tiling(32, 32, 16, 16)


@pytest.fixture(params=["sim:sm_80", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    with cj.device(request.param) as device:
        yield device


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("dtype", [cj.bf16, cj.f64])
def test_operand_orders(gpu, dtype, orders):
    a, b = (
        operand((72, 1040 // dtype.size), dtype, orders[0]),
        operand((1040 // dtype.size, 40), dtype, orders[1]),
    )
    check(a, b, Multistage(Tiling(64, 32, 32, 16)))


@pytest.mark.parametrize("tiling", multistage.TILINGS, ids=str)
def test_every_tiling(gpu, tiling):
    a, b = operand((tiling.m + 3, 136), cj.f16), operand((136, tiling.n - 8), cj.f16)
    check(a, b, Multistage(tiling))


@pytest.mark.parametrize(
    ("dtype", "layouts", "out_layout"),
    [
        (cj.f16, ("odd", "padded"), "odd"),
        (cj.bf16, ("F", "reversed"), "stepped"),
        (cj.i8, ("F", "C"), "C"),
        (cj.f32, ("F", "odd"), "padded"),
        (cj.f64, ("odd", "stepped"), "odd"),
    ],
    ids=str,
)
def test_any_strides_and_alignment(gpu, dtype, layouts, out_layout):
    a, b = operand((37, 75), dtype, layouts[0]), operand((75, 35), dtype, layouts[1])
    check(a, b, Multistage(SMALL), out_layout=out_layout, tf32=dtype is cj.f32)


@pytest.mark.parametrize(("m", "n", "k"), [(5, 3, 1), (1, 1, 9)])
def test_sizes_of_one(gpu, m, n, k):
    check(operand((m, k), cj.f16), operand((k, n), cj.f16), Multistage(SMALL))


def test_8_bit_floats_with_scales(hopper):
    a, b = operand((40, 272), cj.e4m3), operand((272, 24), cj.e5m2, "F")
    check(a, b, Multistage(SMALL), scale_a=operand((40,), cj.f32), scale_b=0.5)


@pytest.mark.parametrize("splits", [1, 3])
def test_broadcast_batches_with_an_epilogue(gpu, splits):
    a, b = operand((2, 1, 20, 420), cj.f16, "odd"), operand((3, 420, 12), cj.f16)
    check(a, b, Multistage(SMALL, splits), bias=operand((12,), cj.f16), epilogue=abs, out_dtype=np.float32)


def test_its_own_candidates_on_a_long_k(gpu):
    check_path(multistage, operand((24, 1100), cj.f64), operand((1100, 17), cj.f64))


def test_sums_of_f64_keep_their_precision(gpu):
    a, b = np.random.default_rng(0).standard_normal((2, 40, 40))
    np.testing.assert_allclose(forced(Multistage(SMALL).run)(a, b), a @ b, rtol=0, atol=1e-13)


def test_it_leaves_alone_what_the_matrix_units_cannot_do():
    with cj.device("sim:sm_80"):
        for dtype in cj.f32, cj.e4m3:
            assert not candidates(multistage, operand((64, 64), dtype), operand((64, 64), dtype))


@pytest.mark.parametrize(("dtype", "name"), [(cj.f16, "m16n8k16"), (cj.f64, "m8n8k4")])
def test_it_compiles_for_sm_80(dtype, name, monkeypatch):
    compiled = []

    class Compiling:
        def __getitem__(self, grid, kernel=multistage._KERNEL):
            return lambda *args: compiled.append(kernel[grid].compile(*args, target="cuda:sm_80"))

    monkeypatch.setattr(multistage, "_KERNEL", Compiling())
    forced(Multistage(SMALL).run)(operand((64, 64), dtype), operand((64, 64), dtype))
    (kernel,) = compiled
    assert kernel.binary.startswith(b"\x7fELF")
    assert name in kernel.source and "cp.async.cg" in kernel.source
