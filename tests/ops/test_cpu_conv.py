"""The CPU's convolutions against PyTorch, on ragged sizes with poison around the arrays."""

import numpy as np
import pytest
from convolutions import Case, check_path, forced, images, random_case

import cubejit as cj
from cubejit.ops.convolutions import choice, cpu

KINDS = ["forward", "input", "weight"]
LAYOUTS = ["last", "first", "last odd", "first stepped", "first reversed"]


def check_random(seed, **sizes):
    kind, dtype = KINDS[seed % 3], [np.float32, np.float64, cj.bf16, cj.f16][seed % 4]
    terms = {"bias": True, "epilogue": abs} if kind == "forward" else {}
    layouts = {"layout": LAYOUTS[seed % 5], "out_layout": LAYOUTS[seed % 7 % 5]}
    check_path(cpu, random_case(seed, **sizes), kind, dtype, **layouts, **terms)


@pytest.mark.parametrize("seed", range(9))
def test_random_geometries(seed):
    check_random(seed)


@pytest.mark.parametrize("seed", range(9))
def test_random_depthwise_geometries(seed):
    check_random(seed, channels=(1,), filters=(1,), groups=(2, 20, 70))


@pytest.mark.parametrize("kind", ["forward", "weight"])
@pytest.mark.parametrize("layout", ["last", "first"])
def test_several_blocks_along_each_axis(kind, layout):
    check_path(cpu, Case((3, 70, 21, 20), 70, (3, 3), padding=1), kind, layout=layout)


def test_a_wide_padding_is_never_stored():
    x, w = images((1, 2, 4, 5), np.float32), images((3, 2, 3, 3), np.float32)
    conv = forced("conv", lambda problem: choice._candidates(problem)[0].run(problem))
    only_centres = np.einsum("nchw,kc->nkhw", x, w[:, :, 1, 1])
    np.testing.assert_array_equal(conv(x, w, padding=2**20, dilation=2**20), only_centres)
