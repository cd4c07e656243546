"""The products that need no matrix unit: every candidate, on ragged sizes, in any layout."""

import numpy as np
import pytest
from products import candidates, check, check_path, forced, operand

import cubejit as cj
from cubejit.ops.products import portable, skinny, tiny
from cubejit.ops.products.direct import Direct
from cubejit.ops.products.portable import Portable


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    with cj.device(request.param):
        yield


def operands(shape, dtype, layouts="CC"):
    *batch, m, n, k = shape
    return operand((*batch, m, k), dtype, layouts[0]), operand((*batch, k, n), dtype, layouts[1], seed=1)


@pytest.mark.parametrize(
    ("path", "shape", "dtype", "layouts"),
    [
        (tiny, (300, 4, 4, 4), cj.f32, "CF"),
        (tiny, (2, 9, 16, 16, 16), cj.bf16, "CC"),
        (tiny, (7, 13, 11, 19), cj.f16, ("odd", "reversed")),
        (tiny, (1001, 3, 3), cj.f64, "FC"),
        (tiny, (5, 604, 8), cj.i8, "CC"),
        (skinny, (1, 1, 9001), cj.f32, "CC"),
        (skinny, (1, 72, 1024), cj.bf16, "CF"),
        (skinny, (3, 72, 520), cj.f16, "CC"),
        (skinny, (3, 200, 2, 132), cj.f32, "CC"),
        (skinny, (37, 5, 301), cj.f64, ("F", "stepped")),
        (skinny, (50, 2, 3, 160), cj.i8, "CF"),
        (portable, (70, 130, 37), cj.f32, ("odd", "F")),
        (portable, (2, 32, 40, 512), cj.f16, "FC"),
        (portable, (36, 20, 44), cj.f64, ("padded", "reversed")),
        (portable, (64, 64, 32), cj.i8, "CC"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)).rpartition(".")[2],
)
def test_every_candidate(gpu, path, shape, dtype, layouts):
    check_path(path, *operands(shape, dtype, layouts))


@pytest.mark.parametrize("tiling", portable._TILINGS, ids=lambda each: f"{each.m}x{each.n}")
def test_every_tiling(gpu, tiling):
    check(*operands((tiling.m + 4, tiling.n + 4, 20), cj.f32), tiling)


@pytest.mark.parametrize(
    "candidate",
    [
        Direct(2, 3, 5),
        Direct(4, 2, 4, team=8, adjacent=True, splits=3),
        Direct(1, 8, 4, team=4, splits=2),
        Portable(32, 32, 4, 4),
        Portable(64, 64, 8, 4, splits=3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("shape", [(2, 9, 24, 200), (1, 2, 3)], ids=str)
def test_a_candidate_takes_any_size_and_an_epilogue(gpu, candidate, shape):
    bias = operand(shape[-2:-1], cj.f32, seed=2)
    check(*operands(shape, cj.f32), candidate, out_layout="odd", bias=bias, epilogue=lambda x: abs(x) + 1)


@pytest.mark.parametrize(
    ("shape", "suited"),
    [
        ((99, 24, 24, 16), [tiny]),
        ((5000, 3, 3), [tiny, skinny]),
        ((1, 500, 500), [skinny]),
        ((9, 4, 4, 999), [skinny]),
        ((64, 64, 64), []),
    ],
    ids=str,
)
def test_which_shapes_suit(shape, suited):
    found = []
    with cj.device("sim"):
        forced(lambda p: found.extend(path for path in (tiny, skinny) if path.suits(p)))(
            *operands(shape, cj.bf16)
        )
    assert found == suited


def test_a_long_k_is_shared_among_cubes():
    a, b = np.zeros((16, 100_000), np.float32), np.zeros((100_000, 16), np.float32)
    with cj.device("sim"):
        assert all(candidates(path, a, b)[0].splits > 1 for path in (skinny, portable))
