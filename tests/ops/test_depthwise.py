"""The depthwise and grouped paths: every form of their kernels, on ragged sizes."""

import numpy as np
import pytest
import torch
from convolutions import Case, check, forced, images, random_case

import cubejit as cj
from cubejit.ops.convolutions import choice, depthwise, grouped
from cubejit.ops.convolutions.depthwise import Depthwise
from cubejit.ops.convolutions.grouped import Grouped

KINDS = ["forward", "input", "weight"]


@pytest.fixture(params=["sim:sm_80", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    with cj.device(request.param) as device:
        yield device


def in_turn(path, number):
    """Runs one of a path's candidates, a different one for each number."""

    def run(problem):
        assert path.can_run(problem)
        found = path.candidates(problem)
        found[number % len(found)].run(problem)

    return run


@pytest.mark.parametrize("seed", range(1, 9))
def test_random_geometry(gpu, seed):
    case = random_case(seed, channels=(1, 1, 2), filters=(1, 1, 2, 3), groups=(2, 5, 8, 36))
    dtype, layout = [cj.bf16, cj.f32, cj.f16, cj.f64][seed % 4], ["last", "first"][seed // 5]
    check(case, KINDS[seed % 3], dtype, in_turn(depthwise, seed // 2), layout=layout)


@pytest.mark.parametrize("kind", ["forward", "weight"])
@pytest.mark.parametrize(("layout", "filters", "columns", "stride"), [("last", 4, 3, 1), ("first", 1, 4, 2)])
def test_vectors_and_whole_columns(gpu, kind, layout, filters, columns, stride):
    case = Case((2, 12, 7, 16), 12, (3, 3), stride, padding=1, groups=12)
    check(case, kind, cj.bf16, Depthwise(filters, columns, ahead=2, waves=0).run, layout=layout)


@pytest.mark.parametrize(
    ("kind", "layouts"),
    [
        ("forward", ("last odd", "first reversed", "first stepped")),
        ("weight", ("first reversed", "last stepped", "last padded")),
    ],
    ids=str,
)
@pytest.mark.parametrize("way", [Depthwise(2, 2), Grouped(2, 1, planes=1)], ids=str)
def test_any_strides_and_alignment(gpu, way, kind, layouts):
    case = Case((2, 6, 5, 7), 6, (2, 3), padding=(0, 2), dilation=(2, 1), groups=3)
    options = dict(zip(("layout", "weight_layout", "out_layout"), layouts, strict=True))
    check(case, kind, cj.f16, way.run, **options)


@pytest.mark.parametrize("way", [Depthwise(4, 2), Grouped(2, 2, planes=2)], ids=str)
def test_the_epilogue_is_fused(gpu, way):
    case = Case((1, 40, 2, 5), 40, (2, 2), padding=1, groups=40)
    check(case, "forward", cj.bf16, way.run, bias=True, epilogue=lambda x: abs(x) + 1)


@pytest.mark.parametrize(
    ("case", "layout", "kinds"),
    [
        (Case((2, 24, 5, 19), 24, (3, 3), padding=1, groups=6), "last", "input weight"),
        (Case((2, 64, 3, 6), 64, (2, 1), (1, 2), 1, (2, 1), groups=2), "first", "forward weight"),
        (Case((3, 32, 37), 32, (3,), padding=1, groups=2), "last", "forward"),
    ],
    ids=["4", "32", "16"],
)
def test_groups_on_the_matrix_units(gpu, case, layout, kinds):
    for number, kind in enumerate(kinds.split()):
        check(case, kind, cj.bf16, in_turn(grouped, number), layout=layout)


@pytest.mark.parametrize(
    ("kind", "dtype", "layout"),
    [("forward", cj.f16, "first"), ("input", cj.f32, "last"), ("weight", cj.f32, "last")],
)
def test_a_large_filter_is_taken_in_pieces(gpu, kind, dtype, layout):
    case = Case((1, 3, 5, 3), 3, (27, 1), padding=(13, 0), groups=3)
    options = {"bias": True, "epilogue": abs} if kind == "forward" else {}
    check(case, kind, dtype, Depthwise(1, 2).run, layout=layout, **options)


@pytest.mark.parametrize(
    ("width", "stride", "padding"), [(7, 1, 1), (6, 2, 1), (7, 2, 0), (4, 1, 3), (8, 3, 1)]
)
def test_images_side_by_side_do_not_mix(gpu, width, stride, padding):
    case = Case((5, 16, 2, width), 16, (1, 3), (1, stride), (0, padding), groups=2)
    check(case, "forward", cj.f16, Grouped(2, 1, planes=1).run)


def test_infinities_stay_in_their_group(gpu):
    case = Case((1, 16, 2, 5), 16, (1, 3), padding=(0, 1), groups=4)
    x, w = images(case.input, cj.f16), images(case.weight, cj.f16, seed=1)
    x[0, 5, 1, 2], x[0, 14, 0, 4] = np.inf, np.nan
    expected = case.convolve(*(torch.tensor(each.astype(np.float64)) for each in (x, w))).numpy()
    assert np.isfinite(expected[:, :4]).all() and np.isinf(expected[:, 4:8]).any()
    found = forced("conv", Grouped(2, 2, planes=1).run)(x, w, **case.options)
    np.testing.assert_allclose(found, expected, 2**-7)


@pytest.mark.parametrize(
    ("path", "channels", "dtype"), [(depthwise, 1, cj.bf16), (depthwise, 4, cj.f32), (grouped, 4, cj.bf16)]
)
def test_each_gets_its_layers(gpu, path, channels, dtype):
    chosen = []
    x, w = images((1, 32, 4, 4), dtype), images((32, channels, 3, 3), dtype)
    forced("conv", lambda problem: chosen.extend(choice._candidates(problem)))(x, w, groups=32 // channels)
    assert {type(way).__module__ for way in chosen} == {path.__name__}
