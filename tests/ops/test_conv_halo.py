"""The halo path: every form of its kernel, on ragged sizes."""

import dataclasses

import numpy as np
import pytest
import torch
from convolutions import Case, check, check_path, forced, images, random_case

import cubejit as cj
from cubejit.ops.convolutions import halo
from cubejit.ops.convolutions.halo import Halo
from cubejit.ops.convolutions.problem import Convolution


@pytest.fixture
def two_processors(hopper, monkeypatch):
    """So that each warpgroup takes several tiles."""
    monkeypatch.setattr(Convolution, "target", dataclasses.replace(hopper.target, processors=2))


@pytest.mark.parametrize(
    ("case", "patch", "options"),
    [
        (Case((2, 64, 11, 23), 64, (3, 3), padding=1), Halo(5, 12, 3), {"bias": True, "epilogue": abs}),
        (Case((1, 24, 9, 21), 20, (2, 3), padding=(0, 3), dilation=(3, 2)), Halo(2, 9), {"layout": "first"}),
        (Case((1, 128, 3, 4, 9), 72, (2, 3, 2), padding=1, dilation=(2, 1, 1)), Halo(4, 10, 3), {}),
        (Case((3, 3, 23, 30), 40, (7, 7), stride=2, padding=3), Halo(3, 15), {"bias": True}),
        (Case((2, 3, 24, 40), 96, (4, 4), stride=4), Halo(3, 10), {"layout": "first"}),
        (Case((2, 16, 300), 8, (5,), padding=2), Halo(1, 250), {}),
    ],
    ids=["kept filters", "channels first", "streamed filters", "folded", "patches", "1-d"],
)
def test_cubes_take_several_tiles(two_processors, case, patch, options):
    check(case, "forward", cj.bf16, patch.run, **options)


def test_the_phases_of_a_transposed_convolution(hopper):
    check(Case((2, 16, 9, 12), 32, (4, 4), stride=2, padding=1), "transpose", cj.f16, Halo(5, 6).run)


@pytest.mark.parametrize("seed", range(3))
def test_its_own_candidates_on_random_geometry(seed):
    case = dataclasses.replace(random_case(seed, groups=(1,), rank=seed + 1), stride=1)
    with cj.device("sim"):
        check_path(halo, case, "forward", np.float16, layout="last odd")


def test_an_infinity_beside_a_folded_window_does_not_reach_it(hopper):
    x, w = images((1, 3, 12, 12), cj.f16), abs(images((8, 3, 3, 3), cj.f16, seed=1)) + np.float16(1)
    x[0, 1, 6, 6] = np.inf
    expected = torch.conv2d(*(torch.tensor(each.astype(np.float64)) for each in (x, w)), None, 2, 1)
    result = forced("conv", lambda problem: halo.candidates(problem)[0].run(problem))(x, w, None, 2, 1)
    np.testing.assert_array_equal(result, expected)
