"""The portable convolutions, with every candidate forced."""

import numpy as np
import pytest
from convolutions import FUNCTIONS, Case, check, check_path, forced, random_case

import cubejit as cj
from cubejit.ops.convolutions import portable
from cubejit.ops.products.portable import Portable

LAYOUTS = ("last", "first", "last odd", "first reversed", "last stepped")
TYPES = (np.float32, np.float64, np.float32, cj.f16, np.float32, cj.bf16)


@pytest.fixture(autouse=True)
def simulator():
    with cj.device("sim"):
        yield


@pytest.mark.parametrize("seed", range(10))
def test_every_candidate_on_random_geometry(seed):
    kind = ("forward", "weight", "forward", "weight", "transpose")[seed % 5]
    rank = 1 if kind == "transpose" else None  # each phase of a stride is compiled for
    check_path(
        portable,
        random_case(seed, groups=(1, 1, 2), rank=rank),
        kind,
        TYPES[seed % len(TYPES)],
        layout=LAYOUTS[seed // 2],
        weight_layout=LAYOUTS[seed % 3],
        bias=kind != "weight",
    )


@pytest.mark.parametrize(("kind", "layout"), [("forward", "last"), ("forward", "first"), ("weight", "first")])
def test_whole_tiles_and_vectors_on_every_device(device, kind, layout):
    candidate = portable.Implicit(Portable(32, 32, 4, 4, splits=2), layout == "first")
    with device:
        check(Case((2, 32, 4, 8), 32, (3, 1), padding=(1, 0)), kind, run=candidate.run, layout=layout)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_groups_have_their_own_weights_and_biases(kind):
    fused = {"bias": True, "epilogue": lambda v: v * v} if kind in ("forward", "transpose") else {}
    check(Case((2, 4, 5, 4), 6, (3, 2), padding=1, groups=2), kind, layout="first", **fused)


@pytest.mark.parametrize("channels", [8, 24, 104, 108])
def test_nothing_is_read_past_an_odd_number_of_steps(channels):
    candidate = portable.Implicit(Portable(32, 32, 4, 4, depth=8), False)
    check(Case((1, channels, 5, 5), 20, (1, 1)), run=candidate.run)


def test_one_channel_and_one_filter():
    check_path(portable, Case((1, 1, 19, 23), 1, (3, 3), padding=1))


@pytest.mark.parametrize("kind", ["forward", "input", "weight"])
def test_scratch_is_at_most_the_size_of_the_arrays(kind, monkeypatch):
    device, taken = cj.device(), []
    x, w, y = (
        device.empty(shape, cj.f32) for shape in ((4, 192, 28, 28), (1536, 192, 2, 2), (4, 1536, 14, 14))
    )
    args = {"forward": (x, w, None), "input": (x.shape, w, y), "weight": (x, w.shape, y)}[kind]
    out, empty = {"forward": y, "input": x, "weight": w}[kind], device.empty
    monkeypatch.setattr(device, "empty", lambda *layout: taken.append(empty(*layout)) or taken[-1])
    monkeypatch.setattr(cj.Launch, "__call__", lambda *_: None)
    greedy = portable.Implicit(Portable(32, 32, 4, 4, splits=1000), True)
    forced(FUNCTIONS[kind], greedy.run)(*args, 2, out=out)
    assert 0 < sum(each.nbytes for each in taken) <= x.nbytes + w.nbytes + y.nbytes
