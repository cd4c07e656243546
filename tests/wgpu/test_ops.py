"""Each path of the library that a WebGPU adapter takes."""

import pytest
from convolutions import FUNCTIONS, Case
from convolutions import check as check_convolution
from products import candidates, check, operand

import cubejit as cj
from cubejit.ops.convolutions.choice import PATHS
from cubejit.ops.products import portable, skinny, tiny


@pytest.mark.parametrize(
    ("path", "shape", "dtype", "layouts"),
    [
        (tiny, (300, 4, 4, 4), cj.f32, "CF"),
        (tiny, (7, 13, 11, 3), cj.f16, ("odd", "reversed")),
        (skinny, (1, 1, 9001), cj.f64, "CC"),
        (skinny, (1, 72, 1024), cj.bf16, "CF"),
        (skinny, (50, 2, 3, 160), cj.i8, "CF"),
        (portable, (70, 40, 37), cj.f32, ("odd", "F")),
        (portable, (2, 32, 40, 512), cj.f16, "FC"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)).rpartition(".")[2],
)
def test_products(webgpu, path, shape, dtype, layouts):
    *batch, m, n, k = shape
    a, b = operand((*batch, m, k), dtype, layouts[0]), operand((*batch, k, n), dtype, layouts[1], seed=1)
    check(a, b, candidates(path, a, b)[0])


def first_candidate(problem):
    path = next(path for path in PATHS if path.can_run(problem) and path.suits(problem))
    path.candidates(problem)[0].run(problem)


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize(("groups", "dtype"), [(1, cj.f32), (4, cj.bf16)], ids=str)
def test_convolutions(webgpu, kind, groups, dtype):
    check_convolution(Case((2, 4, 9), 4, (3,), padding=1, groups=groups), kind, dtype, first_candidate)
