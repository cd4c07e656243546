"""The Hopper path: every form of its kernel, on ragged sizes."""

import dataclasses

import numpy as np
import pytest
from products import check, check_path, operand

import cubejit as cj
from cubejit.ops.parts.warpgroups import Tiling
from cubejit.ops.products import hopper as path
from cubejit.ops.products.hopper import Hopper
from cubejit.ops.products.problem import Problem


def in_order(shape, dtype, order):
    """Aligned, so that it is not copied first."""
    if order == "C":
        return operand(shape, dtype, "padded")
    return operand((*shape[:-2], shape[-1], shape[-2]), dtype, "padded", seed=2).mT


@pytest.mark.parametrize(
    ("tiling", "orders", "out_layout"),
    [
        (Tiling(128, 256, shared="b"), "CF", "padded"),
        (Tiling(128, 192, shared="b"), "FC", "odd"),
        (Tiling(256, 64, shared="a"), "FF", "padded"),
        (Tiling(128, 48, shared="a"), "CF", "odd"),
        (Tiling(64, 64), "CC", "C"),
        (Tiling(64, 80), "CF", "C"),
        (Tiling(64, 16), "CC", "stepped"),
    ],
    ids=str,
)
def test_tiles_and_operand_orders(hopper, tiling, orders, out_layout):
    a, b = in_order((141, 330), cj.bf16, orders[0]), in_order((330, 275), cj.bf16, orders[1])
    check(a, b, Hopper(tiling), out_layout=out_layout)


@pytest.mark.parametrize(
    "tiling",
    [Tiling(64, 32), Tiling(64, 32, True), Tiling(128, 32, True, "b"), Tiling(128, 32, True, crowded=True)],
    ids=str,
)
def test_cubes_take_several_tiles(hopper, tiling, monkeypatch):
    monkeypatch.setattr(Problem, "target", dataclasses.replace(hopper.target, processors=4))
    a, b = in_order((3, 1, 70, 200), cj.f16, "C"), in_order((2, 200, 72), cj.f16, "F")
    check(a, b, Hopper(tiling), out_layout="padded")


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (cj.i8, {}),
        (cj.e4m3, {"scale_a": np.linspace(1, 2, 70, dtype=np.float32), "scale_b": 0.5}),
        (cj.f32, {"tf32": True}),
        (cj.f16, {"bias": np.arange(90, dtype=np.float16), "epilogue": abs, "out_dtype": cj.e5m2}),
    ],
    ids=["i8", "e4m3", "tf32", "f16"],
)
def test_types_with_operands_that_need_copies(hopper, dtype, options):
    a, b = operand((70, 300), dtype, "odd"), operand((300, 90), dtype, "C")
    check(a, b, Hopper(Tiling(256, 64)), **options)


def test_parts_of_k_are_added_before_the_epilogue(hopper):
    a, b = operand((2, 30, 1500), cj.f16, "reversed"), operand((2, 1500, 21), cj.f16, "F")
    check(a, b, Hopper(Tiling(64, 32), splits=7), bias=np.ones((30, 1), np.float16), epilogue=abs)


def test_its_own_candidates(hopper):
    check_path(path, operand((128, 256), cj.bf16), operand((256, 256), cj.bf16, "F"))
