"""The mma.sync path of convolutions, on the simulator's sm_80 and on a GPU."""

import pytest
from convolutions import Case, check, check_path, random_case

import cubejit as cj
from cubejit.ops.convolutions import multistage
from cubejit.ops.products.multistage import Multistage
from cubejit.ops.products.multistage_kernel import Tiling


@pytest.fixture(autouse=True, params=["sim:sm_80", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    with cj.device(request.param):
        yield


@pytest.mark.parametrize("kind", ["forward", "weight"])
@pytest.mark.parametrize(
    ("case", "dtype", "layout", "splits"),
    [
        (Case((2, 48, 9, 8), 80, (3, 2), (2, 1), (1, 2), (1, 2), groups=2), cj.bf16, "last", 2),
        (Case((3, 3, 4, 5, 6), 5, (2, 3, 3), padding=1), cj.f16, "first", 1),
        (Case((2, 5, 50), 37, (4,), stride=3), cj.f64, "last odd", 3),
    ],
    ids=["groups", "channels first", "f64"],
)
def test_layouts_and_parts(case, kind, dtype, layout, splits):
    way = multistage.Implicit(Multistage(Tiling(32, 32, 16, 16), splits))
    extras = {"bias": True, "epilogue": abs} if kind == "forward" else {}
    check(case, kind, dtype, way.run, layout=layout, **extras)


@pytest.mark.parametrize(("seed", "kind"), [(0, "forward"), (1, "weight"), (2, "input")])
def test_its_own_candidates_on_random_geometry(seed, kind):
    check_path(multistage, random_case(seed, groups=(1,), rank=1), kind, cj.f16)
