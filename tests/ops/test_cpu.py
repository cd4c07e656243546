"""Each of the CPU's ways to multiply, on ragged sizes with poison around the arrays."""

import numpy as np
import pytest
from products import check, check_path, operand

import cubejit as cj
from cubejit.ops.products import cpu

WAYS = [
    cpu.Direct(),
    cpu.Direct(turned=True),
    cpu.Dots(),
    cpu.Sweeps(),
    cpu.Sweeps(turned=True),
    cpu.Blocked(),
    cpu.Blocked(turned=True),
]


@pytest.mark.parametrize("way", WAYS, ids=repr)
@pytest.mark.parametrize("layouts", [("odd", "F", "padded"), ("F", "reversed", "stepped")], ids=" ".join)
def test_every_way_on_a_batch_with_every_term(way, layouts):
    a, b = operand((2, 3, 37, 45), cj.f32, layouts[0]), operand((3, 45, 70), cj.f32, layouts[1])
    terms = {"bias": operand((2, 1, 37, 70), cj.f32), "scale_a": operand((37,), cj.f32), "scale_b": 0.5}
    check(a, b, way, out_layout=layouts[2], epilogue=abs, **terms)


@pytest.mark.parametrize("dtype", [cj.f32, cj.f64, cj.f16, cj.bf16, cj.i8, cj.e4m3], ids=str)
def test_several_blocks_along_each_axis(dtype):
    a, b = operand((197, 300), dtype, "odd"), operand((300, 530), dtype, "padded")
    check(a, b, cpu.Blocked(), out_dtype=None if dtype is cj.i8 else cj.f32)


def test_i8_sums_are_exact_beyond_the_precision_of_f32():
    a, b = np.full((7, 3001), -127, np.int8), np.full((3001, 20), 127, np.int8)
    check(a, b, cpu.Blocked())


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "b_layout"),
    [
        ((1, 600_001), (600_001, 1), "C"),
        ((5, 70_001), (70_001, 3), "F"),
        ((3, 203), (203, 4099), "C"),
        ((1, 130), (130, 777), "C"),
        ((333, 70), (70, 1), "C"),
        ((333, 70), (70, 9), "C"),
        ((1001, 3), (3, 3), "C"),
        ((501, 4, 4), (501, 4, 4), "C"),
        ((1, 1), (1, 1), "C"),
    ],
)
def test_the_candidates_for_skinny_and_tiny_shapes(a_shape, b_shape, b_layout):
    a, b = operand(a_shape, cj.f64), operand(b_shape, cj.f64, b_layout)
    check_path(cpu, a, b, bias=operand(b_shape[-1:], cj.f64))
