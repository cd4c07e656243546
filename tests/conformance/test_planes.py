"""Plane and cube operations, against NumPy on the lanes that take part."""

import ml_dtypes
import numpy as np
import pytest
from complaints import complaint

import cubejit as cj
from cubejit.backends.sim import Simulator


def exclusive(accumulate, neutral):
    return lambda v: np.concatenate([np.full_like(v[:1], neutral), accumulate(v)[:-1]])


# What each does to the values of the lanes that take part, which are along axis 0.
COMBINING = {
    "sum": lambda v: np.add.accumulate(v)[-1],
    "prod": lambda v: np.multiply.accumulate(v)[-1],
    "min": lambda v: v.min(0),
    "max": lambda v: v.max(0),
    "inclusive_sum": np.add.accumulate,
    "exclusive_sum": exclusive(np.add.accumulate, 0),
    "inclusive_prod": np.multiply.accumulate,
    "exclusive_prod": exclusive(np.multiply.accumulate, 1),
    "all": lambda v: v.all(0),
    "any": lambda v: v.any(0),
}
# The operand that each is given, and the lane that it then reads.
MOVING = {
    "broadcast": (lambda lane: 5, lambda lane: 5),
    "shuffle": (lambda lane: lane * 7 % 37 - 2, lambda lane: lane * 7 % 37 - 2),
    "shuffle_xor": (lambda lane: 19, lambda lane: lane ^ 19),
    "shuffle_up": (lambda lane: 2, lambda lane: lane - 2),
    "shuffle_down": (lambda lane: lane % 5, lambda lane: lane + lane % 5),
}


def operate(x, out, votes):
    """All 17 operations, for one unit."""
    i, lane = cj.UNIT_POS, cj.UNIT_POS_PLANE
    results = [getattr(cj.plane, name)(x) for name in COMBINING]
    results += [getattr(cj.plane, name)(x, operand(lane)) for name, (operand, _) in MOVING.items()]
    for k, result in enumerate(results):
        assert result.dtype is x.dtype or result.dtype in (cj.bool_, cj.index)
        out[k, i] = out.dtype(result)
    votes[i] = (*cj.plane.ballot(i % 3 > 0), cj.plane.elect())


def blank(x):
    return np.zeros((15, *x.shape), x.dtype), np.zeros((len(x), 5), np.uint32)


def expected_of(x, taking_part):
    (out, votes), width = blank(x), cj.device().target.plane_dim
    for start in range(0, len(x), width):
        units = start + np.flatnonzero(taking_part[start : start + width])
        if not len(units):
            continue
        wide = x[units].astype(np.int64 if x.dtype.kind in "biu" else np.float64)
        compared = x[units] if x.dtype.kind == "u" else wide
        for k, (name, combine) in enumerate(COMBINING.items()):
            out[k, units] = np.asarray(combine(compared if name in ("min", "max") else wide)).astype(x.dtype)
        for k, (_, source) in enumerate(MOVING.values(), len(COMBINING)):
            sources = [start + source(unit - start) for unit in units]
            out[k, units] = x[[s if s in units else unit for s, unit in zip(sources, units, strict=True)]]
        votes[units, 1], votes[units, 0] = divmod(sum(1 << int(k - start) for k in units if k % 3), 2**32)
        votes[units[0], 4] = 1
    return out, votes


def samples(dtype, *shape):
    """Integers of the whole range; floats whose sums and products are exact in f32 in any order."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind in "iu":
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True) | 1
    else:
        x = rng.choice([-2, -1, -0.5, 0.5, 1, 2], shape).astype(dtype)
    x[-3] = 0
    return x


def assert_same(found, expected):
    for k, name in enumerate([*COMBINING, *MOVING]):
        wide = found[0].dtype if found[0].dtype.kind in "biu" else np.float64
        np.testing.assert_array_equal(found[0][k].astype(wide), expected[0][k].astype(wide), name)
    np.testing.assert_array_equal(found[1], expected[1])


@cj.kernel(checked=False)
def everywhere(x, out, votes):
    operate(x[cj.UNIT_POS], out, votes)


TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "float32", "float64", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


@pytest.mark.parametrize("dtype", [np.dtype(each) for each in TYPES], ids=str)
def test_every_type_in_a_full_and_a_partly_filled_plane(device, dtype):
    rows = device.target.plane_dim // 9 + 2
    x = samples(dtype, 9 * rows)
    found = blank(x)
    everywhere[1, (9, rows)](x, *found)
    assert_same(found, expected_of(x, np.ones(len(x), bool)))


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 3), ("int8", 2), ("uint64", 1)])
def test_vectors_go_lane_by_lane(device, dtype, lanes):
    x = samples(dtype, 64, lanes)
    out, votes = blank(x)
    everywhere[1, 64](cj.vectorized(x.ravel(), lanes), cj.vectorized(out.reshape(15, -1), lanes), votes)
    assert_same((out, votes), expected_of(x, np.ones(64, bool)))


@cj.kernel(checked=False)
def in_both_arms(x, turn, out, votes):
    """Each arm sees its own lanes; only one of them keeps what it saw."""
    if turn[cj.UNIT_POS] == 2:
        operate(x[cj.UNIT_POS], out, votes)
    else:
        cj.plane.sum(x[cj.UNIT_POS])


@cj.kernel(checked=False)
def in_a_loop(x, turn, out, votes):
    for k in range(9):
        if k > turn[cj.UNIT_POS]:
            break
        if k < turn[cj.UNIT_POS]:
            continue
        operate(x[cj.UNIT_POS], out, votes)


@cj.func
def leaves_early(turn):
    if turn == 0:
        cj.terminate()
    while turn > 0:
        if turn == 3:
            return True
        turn -= 2
    return False


@cj.kernel(checked=False)
def after_returns(x, turn, out, votes):
    if leaves_early(turn[cj.UNIT_POS]):
        return
    operate(x[cj.UNIT_POS], out, votes)


@pytest.mark.parametrize(
    ("kernel", "dtype", "groups"),
    [
        (in_both_arms, "int32", [[2]]),
        (in_a_loop, "float32", [[0], [1], [2], [3]]),
        (after_returns, "int64", [[1, 2]]),
    ],
    ids=["if", "loop", "return"],
)
def test_only_the_lanes_that_get_there_take_part(device, kernel, dtype, groups):
    x, turn = samples(dtype, 150), np.random.default_rng(1).integers(0, 4, 150)
    turn[32:64], turn[64:96] = 2, [0] * 31 + [2]
    found = blank(x)
    kernel[1, 150](x, turn, *found)
    each = [expected_of(x, np.isin(turn, group)) for group in groups]
    assert_same(found, [sum(parts) for parts in zip(*each, strict=True)])


def test_the_portable_reductions_and_scans():
    x, turn = samples("float32", 80), np.random.default_rng(2).integers(1, 3, 80)
    turn[:32] = 2
    found = blank(x)
    with Simulator(fallbacks=True):
        in_both_arms[1, 80](x, turn, *found)
    assert_same(found, expected_of(x, turn == 2))


def test_special_values(device):
    @cj.kernel(checked=False)
    def special(x, far, out):
        i, lane = cj.UNIT_POS, cj.UNIT_POS_PLANE
        out[:4, i] = cj.plane.min(x[i]), cj.plane.max(x[i]), cj.plane.exclusive_sum(x[i]), cj.cube.max(x[i])
        out[4:7, i] = cj.plane.sum(lane < 5), cj.plane.sum(1), cj.cube.sum(lane < 5)
        shuffles = cj.plane.shuffle, cj.plane.shuffle_xor, cj.plane.shuffle_up, cj.plane.shuffle_down
        out[7:, i] = [shuffle(lane, far) for shuffle in shuffles]

    width = device.target.plane_dim
    x, out = np.ones((2, width), np.float32), np.zeros((11, 2 * width), np.float32)
    x[0, 9], x[1, 20] = np.nan, np.inf
    for far in (width, width + 1, 2**32 + 1, -(2**32) + 1, -width - 1):
        special[1, 2 * width](x.ravel(), far, out)
        before = np.pad(x.cumsum(1), [(0, 0), (1, 0)])[:, :-1].ravel()
        extremes = [x.min(1).repeat(width), x.max(1).repeat(width), before]
        counts = [np.full(2 * width, value) for value in (np.nan, 5, width, 10)]
        np.testing.assert_array_equal(out, [*extremes, *counts, *[np.arange(2 * width) % width] * 4])


def test_types_that_the_host_lacks(device):
    @cj.kernel
    def through(x, out):
        i = cj.UNIT_POS
        for k, dtype in enumerate([cj.tf32, cj.flex32, cj.e4m3, cj.e2m1, cj.ue8m0]):
            out[k, i] = cj.plane.max(dtype(x[i])), cj.plane.shuffle_xor(dtype(x[i]), 1)
        out[5, i] = cj.f32(cj.plane.shuffle_xor(cj.e2m1x2(cj.vector(4, x[i])), 1))

    x, out = np.float32([0.5, 4, 1, 2]), np.zeros((6, 4, 2), np.float32)
    through[1, 4](x, out)
    assert out.tolist() == [[[4, 4], [4, 0.5], [4, 2], [4, 1]]] * 6


@pytest.mark.parametrize(
    ("dim", "dtype", "lanes"),
    [
        (20, "int32", 1),
        ((12, 4), "float32", 3),
        (256, "uint8", 1),
        (1000, "int64", 1),
        ((32, 32), "float16", 2),
    ],
)
def test_cube_operations(device, dim, dtype, lanes):
    @cj.kernel(checked=False)
    def combine(x, out):
        for row in range(len(x)):
            value = x[row, cj.CUBE_POS, cj.UNIT_POS]
            results = cj.cube.sum(value), cj.cube.min(value), cj.cube.max(value), cj.cube.exclusive_sum(value)
            out[:, row, cj.CUBE_POS, cj.UNIT_POS] = results

    x = samples(dtype, 4 * np.prod(dim), lanes).reshape(2, 2, -1, lanes)
    out = np.zeros((4, *x.shape), dtype)
    arrays = [array.reshape(*array.shape[:-2], -1) for array in (x, out)]
    combine[2, dim](*(cj.vectorized(array, lanes) if lanes > 1 else array for array in arrays))
    wide = x.astype(np.float64) if x.dtype.kind == "f" else x
    wholes = [np.broadcast_to(f(wide, axis=2, keepdims=True), x.shape) for f in (np.sum, np.min, np.max)]
    np.testing.assert_array_equal(out, [each.astype(dtype) for each in (*wholes, wide.cumsum(2) - wide)])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x, v: cj.plane.sum(x), "A number is needed here"),
        (lambda x, v: cj.plane.shuffle(v, 0.5), "An index must be an integer"),
        (lambda x, v: cj.plane.ballot(v > 0), "one condition from each lane"),
        (lambda x, v: cj.UNIT_POS < 5 and cj.cube.sum(v[0]) > 0, "sync_cube"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    helper = cj.func(mistake)

    @cj.kernel
    def run(x):
        helper(x, cj.vectorized(x, 2)[0])

    with complaint(cj.CompileError, advice, at="lambda x, v"):
        run[1, 64](np.zeros(2))
