"""The library's candidates, run on the simulators of AMD's GPUs and compiled for them."""

import dataclasses

import amd
import convolutions
import products
import pytest
from convolutions import Case
from products import operand

import cubejit as cj
from cubejit.ops.convolutions import depthwise
from cubejit.ops.convolutions import multistage as on_matrix_units
from cubejit.ops.convolutions import portable as portable_conv
from cubejit.ops.products import multistage, portable, skinny, tiny


@pytest.fixture(params=amd.SIMULATORS)
def gpu(request):
    with cj.device(request.param) as device:
        yield device


def operands(shape, dtype, layouts="CC"):
    *batch, m, n, k = shape
    return operand((*batch, m, k), dtype, layouts[0]), operand((*batch, k, n), dtype, layouts[1], seed=1)


@pytest.mark.parametrize("arch", amd.ARCHITECTURES)
@pytest.mark.parametrize(
    "operation",
    [
        lambda: products.check(*operands((40, 48, 72), cj.f16)),
        lambda: convolutions.check(Case((1, 16, 6, 7), 24, (3, 2), padding=1), "forward", cj.f16),
    ],
    ids=["matmul", "conv"],
)
def test_the_library_picks_the_matrix_units(operation, arch, monkeypatch):
    amd.require_hiprtc()
    batches = amd.Batches()
    batches.watch(monkeypatch, with_gfx90a=False)
    with cj.device(f"sim:{arch}") as device:
        operation()
    (binary,) = batches.compile()
    assert amd.matrix_instructions(binary, arch) == {device.target.matrix_units[0].instruction}


@pytest.mark.amd
@pytest.mark.parametrize("tiling", multistage.TILINGS, ids=str)
def test_every_tiling_that_fits(gpu, tiling):
    tiling = dataclasses.replace(tiling, stages=2)
    if tiling.shared_bytes(cj.f32) <= gpu.target.shared_bytes:
        products.check(*operands((tiling.m + 3, tiling.n - 8, 136), cj.bf16), multistage.Multistage(tiling))
    else:
        offered = products.candidates(multistage, *(gpu.zeros((4096, 4096), cj.bf16) for _ in "ab"))
        assert tiling not in [way.tiling for way in offered]


@pytest.mark.amd
@pytest.mark.parametrize(
    ("path", "shape", "dtype", "layouts"),
    [
        (multistage, (37, 35, 600), cj.f16, ("odd", "padded")),
        (multistage, (2, 40, 24, 72), cj.bf16, "FF"),
        (multistage, (37, 35, 150), cj.i8, "FC"),
        (tiny, (300, 4, 4, 4), cj.f32, "CF"),
        (tiny, (7, 13, 11, 19), cj.f16, ("odd", "reversed")),
        (skinny, (1, 1, 9001), cj.f32, "CC"),
        (skinny, (1, 72, 1024), cj.bf16, "CF"),
        (skinny, (37, 5, 301), cj.f64, ("F", "stepped")),
        (portable, (70, 130, 37), cj.f32, ("odd", "F")),
        (portable, (36, 20, 300), cj.f64, ("padded", "reversed")),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)).rpartition(".")[2],
)
def test_every_candidate_of_a_product(gpu, path, shape, dtype, layouts):
    products.check_path(path, *operands(shape, dtype, layouts))


@pytest.mark.amd
@pytest.mark.parametrize("tiling", portable._TILINGS, ids=str)
def test_every_portable_tiling_fits(gpu, tiling):
    dtype = (
        cj.f64 if 2 * tiling.rows * tiling.columns + 64 <= tiling.registers else cj.f32
    )  # the widest it takes
    products.check(*operands((tiling.m + 4, tiling.n - 4, 24), dtype), tiling)


@pytest.mark.amd
@pytest.mark.parametrize("dtype", [cj.f64, cj.f32, cj.e4m3])
def test_types_that_only_some_units_take(gpu, dtype):
    options = {"tf32": True} if dtype is cj.f32 else {}
    products.check(*operands((40, 48, 80), dtype, "CF"), **options)


@pytest.mark.amd
@pytest.mark.parametrize("kind", ["forward", "weight"])
@pytest.mark.parametrize(
    ("path", "case", "dtype", "layout"),
    [
        (on_matrix_units, Case((2, 48, 9, 8), 80, (3, 2), (2, 1), (1, 2), (1, 2), groups=2), cj.bf16, "last"),
        (depthwise, Case((2, 12, 9, 16), 12, (3, 3), padding=1, groups=12), cj.f16, "last"),
        (depthwise, Case((2, 6, 9, 7), 6, (3, 2), stride=2, groups=3), cj.f32, "first"),
        (portable_conv, Case((2, 5, 50), 37, (4,), stride=3), cj.f32, "first"),
    ],
    ids=["matrix units", "depthwise", "groups", "portable"],
)
def test_every_candidate_of_a_convolution(gpu, path, case, dtype, layout, kind):
    convolutions.check_path(path, case, kind, dtype, layout=layout)
