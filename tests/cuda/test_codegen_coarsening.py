"""`over` kernels give the same results when a thread runs several units: simulated, and on a GPU."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.cpp import prepare
from cubejit.backends.sim import Simulator
from cubejit.ir import Builder, Region, dtypes, ops
from cubejit.ir.verifier import verify

rng = np.random.default_rng(0)


def numbers(*shape, dtype=np.float32):
    return rng.integers(1, 50, shape).astype(dtype)


def simulated(shape, plans):
    """A simulator that coarsens as for a GPU of one processor, and runs only the threads that it would."""

    def coarsened(program, target):
        plan = prepare(program, dataclasses.replace(target, processors=1), (1 << 20,) * 3).coarsening
        plans.append(plan)
        b = Builder(Region(), program.body.ops[-1].line)
        thread = b.value(ops.POSITION, dtype=dtypes.i64, attr=plan.axis)
        launched = b.apply(ops.LT, thread, b.const(plan.needed(shape)[plan.axis], dtypes.i64))
        with b.inside(Region()) as idle:
            b.op(ops.YIELD)
        b.op(ops.IF, launched, regions=[program.body, idle])
        b.op(ops.YIELD)
        program.body = b.region
        verify(program)

    return Simulator(passes=coarsened)


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def run(request):
    """Launches `kernel.over(shape)(*args)`, and asserts whether that gave threads several units."""

    def launch(kernel, shape, *args, coarse=True):
        plans = []
        with simulated(shape, plans) if request.param == "sim" else cj.device("cuda"):
            kernel.over(shape)(*args)
        assert all((plan.count > 1) == coarse for plan in plans)

    return launch


@cj.kernel
def accumulate(x, out):
    out[cj.position()] += x[cj.position()]


@pytest.mark.parametrize(
    "shape",
    [(1,), (3,), (64,), (1003,), (70, 3), (3, 70), (33, 64), (67, 131), (5, 37, 8), (2, 3, 41, 5)],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_every_unit_runs_once(run, shape, dtype):
    x, out = numbers(*shape, dtype=dtype), numbers(*shape, dtype=dtype)
    expected = x + out
    run(accumulate, shape, x, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.s_[1:301], np.s_[:300]),
        (np.s_[:300], np.s_[3:303]),
        (np.s_[:600:2], np.s_[:300]),
        (np.s_[:300], np.s_[299::-1]),
    ],
)
def test_offset_and_strided_views(run, source, target):
    x, out = numbers(600, dtype=ml_dtypes.bfloat16), numbers(600)
    expected = out.copy()
    expected[target] += x[source].astype(np.float32)
    run(accumulate, (300,), x[source], out[target])
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("shape", [(40, 24), (37, 21)], ids=str)
def test_transposed_operand(run, shape):
    x, out = numbers(*shape[::-1]).T, numbers(*shape)
    expected = x + out
    run(accumulate, shape, x, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("shape", [(20, 32), (70, 31)], ids=str)
def test_boundaries_fall_inside_a_thread(run, shape):
    @cj.kernel
    def stencil(x, out):
        i, j = cj.position()
        if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
            out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]

    x, out = numbers(*shape), np.zeros(shape, np.float32)
    run(stencil, shape, x, out)
    np.testing.assert_array_equal(out, np.pad(x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:], 1))


@pytest.mark.parametrize("cut", [0, 1, 6, 130])
def test_checks_under_a_condition_bind_only_there(run, cut):
    @cj.kernel
    def concatenate(a, b, out):
        i = cj.ABSOLUTE_POS
        out[i] = a[i] if i < len(a) else b[i - len(a)]

    a, b, out = numbers(cut), numbers(200), np.zeros(cut + 200, np.float32)
    run(concatenate, out.shape, a, b, out)
    np.testing.assert_array_equal(out, np.concatenate([a, b]))


@pytest.mark.parametrize("length", [1, 2, 7])
def test_a_short_window_between_a_threads_first_and_last_unit(run, length):
    @cj.kernel
    def place(x, out):
        out[cj.ABSOLUTE_POS] = x.read_checked(cj.ABSOLUTE_POS - 5)

    x, out = numbers(length), numbers(32)
    run(place, out.shape, x, out)
    np.testing.assert_array_equal(out, np.pad(x, (5, 27 - length)))


def test_branches_on_data(run):
    @cj.kernel
    def sort_out(x, places, out, count):
        i = cj.ABSOLUTE_POS
        cj.atomic.add(count, 0, 1)
        if x[i] > 40:
            return
        if x[i] > 20:
            out[i] = x[places[i]]
        else:
            out[i] = -1

    x, places, count = numbers(333), numbers(333, dtype=np.int32), np.zeros(1, np.int32)
    out = np.zeros_like(x)
    run(sort_out, x.shape, x, places, out, count)
    np.testing.assert_array_equal(out, np.select([x > 40, x > 20], [0, x[places]], -1))
    assert count[0] == 333


@pytest.mark.parametrize("rows", [3, 70, 9000])
def test_a_uniform_loop_in_small_and_large_grids(run, rows):
    @cj.kernel
    def matmul(a, b, out):
        i, j = cj.position()
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] += total

    a, b, out = numbers(rows, 3), numbers(3, 64)[:, :63], np.zeros((rows, 64), np.float32)[:, :63]
    run(matmul, out.shape, a, b, out)
    np.testing.assert_array_equal(out, a @ b)


def test_short_loops_are_written_out(run):
    @cj.kernel
    def correlate(x, weights, out):
        i, j = cj.position()
        total = 0.0
        for down in range(3):
            for across in range(2):
                total += x[i + down, j + across] * weights[down, across]
        out[i, j] = total

    x, weights, out = numbers(42, 33), numbers(3, 2), numbers(40, 32)
    run(correlate, out.shape, x, weights, out)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2))
    np.testing.assert_array_equal(out, (windows * weights).sum(axis=(2, 3)))


def test_a_loop_that_units_leave_apart_keeps_a_thread_for_each(run):
    @cj.kernel
    def bit_length(x, out):
        i = cj.ABSOLUTE_POS
        left = x[i]
        while left:
            left >>= 1
            out[i] += 1

    x, out = numbers(100, dtype=np.int32), np.zeros(100, np.int32)
    run(bit_length, x.shape, x, out, coarse=False)
    np.testing.assert_array_equal(out, [int(n).bit_length() for n in x])


def test_a_unit_reads_what_it_wrote_through_another_argument(run):
    @cj.kernel
    def twice(a, b):
        i = cj.ABSOLUTE_POS
        a[i] = b[i] + 1
        a[i] = b[i] * 2

    x = numbers(77)
    expected = (x + 1) * 2
    run(twice, x.shape, x, x)
    np.testing.assert_array_equal(x, expected)


def test_a_stray_unit_is_reported_and_its_neighbours_run(run):
    x, out = numbers(10), np.zeros(12, np.float32)
    with pytest.raises(cj.BoundsError, match=r"\b10\b"):
        run(accumulate, (11,), x, out)
    np.testing.assert_array_equal(out[10:], 0)
