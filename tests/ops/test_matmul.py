"""The front of `ops.matmul`: NumPy's forms, types, errors, and the kind of its result."""

import math

import numpy as np
import pytest
import torch
from products import check, forced, operand

import cubejit as cj

ones = lambda *shape, dtype=np.float32: np.ones(shape, dtype)  # noqa: E731


@cj.kernel
def by_definition(a, b, out, epilogue):
    *batch, i, j = position = cj.position()
    total = cj.i32(0) if a.dtype is cj.i8 else cj.f32(0)
    for k in range(a.shape[-1]):
        total += total.dtype(a[*batch, i, k]) * total.dtype(b[*batch, k, j])
    out[position] = epilogue(total, position)


class Definition:
    """The plainest candidate, which notes the problems that it gets."""

    def __init__(self):
        self.problems = []

    def run(self, problem):
        self.problems.append(problem)
        by_definition.over(problem.out.shape)(problem.a, problem.b, problem.out, problem.epilogue)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "problem_shape"),
    [
        ((5,), (5,), (1, 1)),
        ((5,), (5, 3), (1, 3)),
        ((4, 5), (5,), (4, 1)),
        ((5,), (2, 5, 3), (2, 1, 3)),
        ((2, 3, 4, 5), (5,), (6, 4, 1)),
        ((2, 3, 4, 5), (5, 6), (24, 6)),
        ((2, 3, 4, 5), (2, 3, 5, 6), (6, 4, 6)),
        ((2, 1, 4, 5), (3, 5, 6), (2, 3, 4, 6)),
        ((1, 2, 3, 4, 5), (2, 1, 5, 6), (2, 12, 6)),
        ((7, 1, 5), (5, 6), (7, 6)),
        ((4, 0), (0, 6), (4, 6)),
    ],
    ids=str,
)
def test_numpys_shapes_become_one_plain_problem(a_shape, b_shape, problem_shape):
    a, b, definition = operand(a_shape, cj.f32), operand(b_shape, cj.f32, seed=2), Definition()
    check(a, b, definition, bias=operand((a @ b).shape[-1:] or (1,), cj.f32).reshape((a @ b).shape[-1:]))
    assert definition.problems[0].out.shape == problem_shape


@pytest.mark.parametrize("out_layout", ["C", "F", "stepped", "reversed"])
def test_scales_and_bias_follow_a_turned_problem(out_layout):
    a, b, definition = operand((2, 4, 5), cj.f32, "odd"), operand((5, 3), cj.f32, "F"), Definition()
    terms = {
        "scale_a": operand((4,), cj.f32),
        "scale_b": operand((3,), cj.f32),
        "bias": operand((2, 4, 1), cj.f32),
    }
    check(a, b, definition, out_layout=out_layout, epilogue=lambda x: x * x, **terms)
    check(a, b, definition, out_layout=out_layout, scale_a=0.5, scale_b=np.array(3, np.float32), bias=2)
    assert all(abs(problem.out.steps[-2]) > abs(problem.out.steps[-1]) for problem in definition.problems)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((0, 5), (5, 3)), ((0, 4, 5), (5, 3)), ((4, 5), (5, 0))])
def test_an_empty_result(a_shape, b_shape):
    assert cj.ops.matmul(ones(*a_shape), ones(*b_shape)).shape == (ones(*a_shape) @ ones(*b_shape)).shape


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (cj.f16, {}, cj.f16),
        (cj.i8, {}, cj.i32),
        (cj.i8, {"scale_a": 1.0}, cj.f32),
        (cj.e4m3, {}, cj.bf16),
        (cj.bf16, {"out_dtype": torch.float32}, cj.f32),
        (cj.f32, {"out_dtype": np.int8, "epilogue": cj.i8}, cj.i8),
    ],
)
def test_the_results_type(dtype, options, expected):
    result = forced(Definition().run)(ones(2, 3, dtype=dtype), ones(3, 2, dtype=dtype), **options)
    assert (result.dtype, result.tolist()) == (expected.dtype, [[3, 3], [3, 3]])


def test_the_result_is_the_callers_kind(device):
    for make, kind in ((np.array, np.ndarray), (torch.tensor, torch.Tensor), (device.array, cj.Array)):
        for n in range(1, 5):
            result = cj.ops.matmul(make(n * ones(2, 3)), make(ones(3, 2)))
            assert type(result) is kind
            assert np.asarray(result if kind is np.ndarray else result.numpy()).tolist() == [[3 * n] * 2] * 2


def test_a_matrix_is_squared_into_itself(device):
    for _ in range(3):
        x = ones(24, 24)
        assert cj.ops.matmul(x, x, out=x) is x
        assert (x == 24).all()


def test_an_epilogue_that_changes_is_seen():
    def shifted(x):
        return x + shift

    for shift in (1, 1, 1, 2, 2, 2, 1):
        assert cj.ops.matmul(ones(3), ones(3), epilogue=shifted) == 3 + shift


def test_f32_is_exact_unless_tf32_is_asked_for(device):
    b = np.full((40, 40), 1 + 2**-16, np.float32)
    assert (cj.ops.matmul(np.eye(40, dtype=np.float32), b) == b).all()


def test_tuning_survives_sums_that_cancel_and_an_epilogue_that_jumps():
    rng = np.random.default_rng(0)
    half = rng.standard_normal((48, 200), np.float32)
    a, b = np.hstack([half, -half]), np.tile(rng.standard_normal((200, 48), np.float32), (2, 1))
    assert (cj.ops.matmul(a, b, epilogue=lambda x: math.floor(x + 0.5)) == 0).all()


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "text"),
    [
        (ones(2, 3), ones(4, 5), {}, ValueError, r"\(2, 3\).*\(4, 5\)"),
        (ones(2, 2, 3), ones(3, 3, 5), {}, ValueError, r"\(2, 2, 3\).*\(3, 3, 5\).*broadcast"),
        (ones(), ones(3), {}, ValueError, "an axis"),
        (ones(3), ones(3, dtype=np.float16), {}, TypeError, "f32.*f16"),
        (ones(3, dtype=int), ones(3, dtype=int), {}, TypeError, "i64"),
        ([1.0], ones(1), {}, TypeError, "a is a list"),
        (ones(2, 3), ones(3, 4), {"out": ones(4, 2)}, ValueError, r"\(4, 2\).*\(2, 4\)"),
        (ones(2, 3), ones(3, 4), {"bias": ones(2)}, ValueError, r"bias.*\(2,\).*\(2, 4\)"),
        (ones(2, 3), ones(3, 4), {"scale_a": ones(2, 3)}, ValueError, "scale_a"),
        (ones(3), ones(3), {"out_dtype": cj.i32}, TypeError, "epilogue"),
        (ones(3), ones(3), {"out": ones(), "out_dtype": cj.f16}, TypeError, "out_dtype"),
        (ones(2, 3), ones(3, 4), {"out": np.broadcast_to(ones(4), (2, 4))}, cj.LaunchError, "argument out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_show_the_operands(a, b, options, error, text):
    with pytest.raises(error, match=text):
        cj.ops.matmul(a, b, **options)


def test_a_refusal_is_cubejits_error_too():
    for b in (np.ones((3, 2), np.float32), np.ones((2, 2), np.float64)):
        with pytest.raises(cj.LaunchError):
            cj.ops.matmul(np.ones((2, 2), np.float32), b)


def test_floats_are_not_cut_to_i8s_default_result():
    a = np.ones((3, 3), np.int8)
    with pytest.raises(cj.CompileError, match="out_dtype"):
        cj.ops.matmul(a, a, epilogue=lambda total: total / 2)
    assert cj.ops.matmul(a, a, epilogue=lambda total: total // 2)[0, 0] == 1
    assert cj.ops.matmul(a, a, epilogue=lambda total: total / 2, out_dtype=cj.f32)[0, 0] == 1.5
    assert cj.ops.matmul(a, a, bias=cj.bf16.dtype.type(0.5))[0, 0] == 3.5
