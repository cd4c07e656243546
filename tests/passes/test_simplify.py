"""What lowering leaves of a kernel."""

import numpy as np
import pytest
from passes.lowering import counts, depth, find, floats, lowered

import cubejit as cj
from cubejit import passes
from cubejit.ir import ops


def test_identities_and_repeats_go():
    @cj.kernel
    def kernel(x, out):
        i = cj.ABSOLUTE_POS
        unused = cj.sin(x[i])
        for _ in range(len(x)):
            unused += 1
        out[(i + 3) * 1 - 3] = x[i] * x[i + 0] / 4

    x, out = floats(5), floats(5)
    program = lowered(kernel.over(5), x, out)
    left = counts(program)
    assert (left[ops.LOAD], left[ops.CHECK], left[ops.MUL]) == (1, 2, 2)
    assert left[ops.DIV] == left[ops.SIN] == 0
    assert len(find(program, ops.LOOP)[0].args) == 1
    np.testing.assert_array_equal(out, x * x / 4)


def test_float_arithmetic_stays_exact():
    @cj.kernel
    def kernel(x, out):
        v = x[cj.ABSOLUTE_POS]
        for k, result in enumerate([v + 0.0, v - -0.0, v * 0.0, v - v, v / 3, v / 2.0**-149, cj.f32(v == v)]):
            out[k, cj.ABSOLUTE_POS] = result

    v, out = np.float32([-0.0, np.inf, np.nan, -5, 0.0, 1e-42]), floats(7, 6)
    lowered(kernel.over(6), v, out)
    with np.errstate(all="ignore"):
        right = np.float32([v + 0.0, v - -0.0, v * 0.0, v - v, v / 3, v / 2.0**-149, v == v])
    np.testing.assert_array_equal(out, right)
    np.testing.assert_array_equal(np.signbit(out[right == 0]), np.signbit(right[right == 0]))


def test_short_circuits_become_selects():
    @cj.kernel
    def kernel(out, n):
        i = cj.ABSOLUTE_POS
        out.write_checked(i, i + 1 if 1 < i < n or i == 6 else 0)

    out = np.zeros(8, np.int64)
    assert counts(lowered(kernel.over(8), out, 4))[ops.IF] == 0
    assert out.tolist() == [0, 0, 3, 4, 0, 0, 7, 0]


@cj.kernel
def add_first(x, out):
    for j in range(len(out)):
        out[j] += x[0] * 2


def test_invariant_loads_and_checks_leave_loops():
    out = floats(4)
    (loop,) = find(lowered(add_first.over(1), floats(3) + 1, out), ops.LOOP)
    inside = [op.code for op in loop.regions[0].walk()]
    assert (inside.count(ops.LOAD), inside.count(ops.MUL), inside.count(ops.CHECK)) == (1, 0, 0)
    assert out.tolist() == [2, 3, 4, 5]


def test_loads_see_stores_through_another_argument():
    x = floats(3) + 1
    lowered(add_first.over(1), x[:1], x)
    assert x.tolist() == [3, 8, 9]


def test_a_loop_that_never_runs_checks_nothing():
    assert counts(lowered(add_first.over(1), floats(0), floats(0)))[ops.CHECK] == 1


def test_the_first_failure_is_still_the_one_reported():
    @cj.kernel
    def kernel(x, y, out):
        for j in range(len(out)):
            out[j] = x[j] + y[7]

    with pytest.raises(cj.BoundsError, match="`x`"):
        lowered(kernel.over(1), floats(0), floats(2), floats(3))


def test_checks_share_one_cold_branch():
    @cj.kernel
    def kernel(x, y, out):
        i = cj.ABSOLUTE_POS
        assert x[i] >= 0, f"{i * 77}"
        out[i] = x[i] + y[i]

    program = lowered(kernel.over(3), floats(3), floats(3), floats(3))
    (branch,) = find(program, ops.IF)
    cold = [op.code for op in branch.regions[0].ops]
    assert passes.is_cold(branch.regions[0]) and branch is program.body.ops[-2]
    assert cold.count(ops.CHECK) == 4 and cold.count(ops.MUL) == counts(program)[ops.MUL] == 1


def test_many_exits_nest_no_deeper():
    @cj.kernel
    def kernel(out):
        total = 0
        for k in cj.unroll(range(150)):
            total = total * 3 + cj.ABSOLUTE_POS
            out[cj.ABSOLUTE_POS] = total
            if k == cj.ABSOLUTE_POS:
                break

    out = np.zeros(160, np.uint8)
    assert depth(lowered(kernel.over(160), out).body) < 30
    assert out.tolist() == [i * (3 ** min(i + 1, 150) - 1) // 2 % 256 for i in range(160)]


def test_scalarize_leaves_vectors_only_at_memory():
    @cj.kernel
    def kernel(x, out):
        total = cj.Vector.fill(cj.f32(1), 4)
        for k in range(len(x)):
            if k != cj.ABSOLUTE_POS:
                total = total + x[k] * x[k][2]
        out[cj.ABSOLUTE_POS] = total

    x, out = floats(3, 4), floats(3, 4)
    views = (cj.vectorized(array.reshape(-1), 4) for array in (x, out))
    program = lowered(kernel.over(3), *views, then=[passes.scalarize])
    makers = {op.code for op in program.body.walk() if any(result.lanes > 1 for result in op.results)}
    assert makers == {ops.LOAD, ops.PACK}
    terms = x * x[:, 2:3]
    np.testing.assert_array_equal(out, 1 + terms.sum(0) - terms)
