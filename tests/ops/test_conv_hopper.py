"""The Hopper path of the convolutions. The simulator also finds any race in it."""

import pytest
from convolutions import Case, check, check_path, forced, images, random_case

import cubejit as cj
from cubejit.ops.convolutions import choice, stems
from cubejit.ops.convolutions import hopper as path
from cubejit.ops.convolutions.hopper import Hopper
from cubejit.ops.parts.warpgroups import Tiling

LAYER = Case((3, 72, 9, 7), 80, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2))
GROUPED = Case((2, 64, 11), 48, (3,), padding=1, groups=2)
IN_HALVES = Case((3, 16, 20, 19), 16, (2, 2), padding=1)


@pytest.mark.parametrize(
    ("case", "kind", "plan", "options"),
    [
        (LAYER, "forward", Hopper(Tiling(128, 48, shared="a")), {"bias": True, "epilogue": abs}),
        (LAYER, "forward", Hopper(Tiling(64, 32), splits=3), {"layout": "first", "bias": True}),
        (LAYER, "forward", Hopper(Tiling(192, 64, alternate=True)), {"layout": "first"}),
        (LAYER, "input", Hopper(Tiling(128, 64, shared="b")), {}),
        (LAYER, "weight", Hopper(Tiling(128, 128, shared="b")), {}),
        (GROUPED, "forward", Hopper(Tiling(64, 16)), {"bias": True}),
        (GROUPED, "weight", Hopper(Tiling(64, 64), splits=2), {"layout": "first"}),
        (GROUPED, "weight", Hopper(Tiling(64, 64)), {}),
        (IN_HALVES, "weight", Hopper(Tiling(64, 64), splits=2), {"layout": "first"}),
    ],
)
def test_each_form_of_the_kernel(hopper, case, kind, plan, options):
    check(case, kind, cj.bf16, plan.run, **options)


@pytest.mark.parametrize("kind", ["forward", "transpose", "weight"])
@pytest.mark.parametrize("seed", range(2))
def test_random_geometry(hopper, kind, seed):
    check_path(path, random_case(seed, groups=(1,)), kind, cj.f16, layout=("last", "first odd")[seed])


@pytest.mark.parametrize(
    ("case", "layout"),
    [
        (Case((2, 3, 23, 30), 24, (7, 5), stride=(2, 3), padding=(3, 1)), "last"),
        (Case((3, 1, 90), 8, (10,), stride=5), "first"),
    ],
)
def test_a_stem_folds_its_images_for_the_gradient_of_its_filter(hopper, case, layout):
    check_path(stems, case, "weight", cj.f16, layout=layout)


@pytest.mark.parametrize(
    ("shape", "weight", "stride"), [((2, 3, 64, 64), (32, 3, 7, 7), 2), ((2, 32, 64, 64), (32, 32, 3, 3), 1)]
)
def test_all_the_scratch_of_a_call_fits_beside_its_arrays(monkeypatch, shape, weight, stride):
    """A replayed call holds all that it allocates, in planning too, until its end."""
    x, y = images(shape, cj.f16, "first"), images((2, 32, 64 // stride, 64 // stride), cj.f16, "first")
    gradient = forced("conv_grad_weight", lambda problem: choice._candidates(problem)[0].run(problem))
    with cj.device("sim") as device:
        made, empty = [], device.empty
        monkeypatch.setattr(cj.Launch, "__call__", lambda *args: None)
        monkeypatch.setattr(device, "empty", lambda *args: made.append(empty(*args)) or made[-1])
        w = gradient(x, weight, y, stride, weight[-1] // 2)
    assert 0 < sum(each.nbytes for each in made) <= x.nbytes + w.nbytes + y.nbytes
