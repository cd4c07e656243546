"""Atomics, fences, and units that wait for each other."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from complaints import complaint

import cubejit as cj

UPDATES = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "swap": lambda old, new: new,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
}
ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = ["cube", "cluster", "device", "system"]
TYPES = ["int32", "uint32", "int64", "uint64", "float32", "float64"]


def names_for(dtype):
    return list(UPDATES)[: 5 if np.dtype(dtype).kind == "f" else None]


def samples(dtype, *shape):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return rng.integers(-40, 40, shape).astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_gives_the_old_value_with_any_order_and_scope(device, dtype):
    names = names_for(dtype)
    options = [{"order": order, "scope": scope} for order, scope in itertools.product(ORDERS, SCOPES)]

    @cj.kernel(checked=False)
    def update(start, operand, cells, old, new):
        i = cj.UNIT_POS
        for space, x in enumerate([cells, cj.shared(cj.CUBE_DIM, cells.dtype)]):
            for k, name in enumerate(names):
                option = options[(TYPES.index(dtype) * 7 + space * 8 + k) % len(options)]
                strong = option["order"] if option["order"] == "seq_cst" else None
                cj.atomic.store(x, i, start[i], order=strong or "release", scope=option["scope"])
                old[space, k, i] = getattr(cj.atomic, name)(x, i, operand[i], **option)
                new[space, k, i] = cj.atomic.load(x, i, order=strong or "acquire", scope=option["scope"])

    start, operand = samples(dtype, 2, 37)
    if start.dtype.kind == "f":
        start[:4], operand[:4] = [np.nan, 1, -np.inf, 2], [1, np.nan, 3, np.inf]
    old, new = np.zeros((2, 2, len(names), 37), dtype)
    update[1, 37](start, operand, np.zeros(37, dtype), old, new)
    np.testing.assert_array_equal(old, np.broadcast_to(start, old.shape))
    np.testing.assert_array_equal(new, [[UPDATES[name](start, operand) for name in names]] * 2)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32"])
def test_no_update_is_lost_under_contention(device, dtype):
    names = [name for name in names_for(dtype) if name != "swap"]

    @cj.kernel(checked=False)
    def combine(values, bins, direct, by_cube):
        i, staged = cj.ABSOLUTE_POS, cj.shared((len(names), 7), values.dtype)
        if cj.UNIT_POS == 0:
            staged[...] = by_cube[cj.CUBE_POS]
        cj.sync_cube()
        for k, name in enumerate(names):
            getattr(cj.atomic, name)(direct, (k, bins[i]), values[i])
            getattr(cj.atomic, name)(staged[k], bins[i], values[i], scope="cube")
        cj.sync_cube()
        if cj.UNIT_POS == 0:
            by_cube[cj.CUBE_POS] = staged

    values, bins = samples(dtype, 50 * 48), np.random.default_rng(1).integers(0, 7, 50 * 48)
    found = [samples(dtype, len(names), 7), samples(dtype, 50, len(names), 7)]
    direct, by_cube = (array.copy() for array in found)
    combine[50, 48](values, bins, *found)
    for k, name in enumerate(names):
        UPDATES[name].at(direct[k], bins, values)
        UPDATES[name].at(by_cube[:, k], (np.arange(50).repeat(48), bins), values)
    np.testing.assert_array_equal(found[0], direct)
    np.testing.assert_array_equal(found[1], by_cube)


def test_tickets_swaps_and_compare_exchange(device):
    @cj.kernel
    def compete(counter, wide, out):
        i = cj.ABSOLUTE_POS
        out[0, i] = cj.atomic.add(counter, 0, 1)
        out[1, i] = cj.atomic.swap(counter, 1, i + 1)
        out[2, i] = cj.atomic.compare_exchange(counter, 2, 0, i + 1, order="acq_rel")
        seen = cj.atomic.load(wide, ())
        while (now := cj.atomic.compare_exchange(wide, (), seen, seen * 3)) != seen:
            seen = now

    counter, wide, out = np.zeros(3, np.int32), np.array(1, np.uint64), np.zeros((3, 200), np.int32)
    compete[5, 40](counter, wide, out)
    assert sorted(out[0]) == list(range(200)) and counter[0] == 200
    assert sorted([*out[1], counter[1]]) == list(range(201))
    assert out[2].tolist() == [0 if i + 1 == counter[2] else counter[2] for i in range(200)]
    assert wide == 3**200 % 2**64


def test_halves_vectors_views_and_swizzles(device):
    @cj.kernel
    def add(half, brain, pairs, matrix, out):
        i, tile = cj.UNIT_POS, cj.shared((8, 32), cj.i32, swizzle=128)
        cj.atomic.add(half, i % 3, 0.5)
        cj.atomic.add(brain, -1, i % 2)
        cj.atomic.max(pairs, i % 2, cj.vector(i, -i))
        cj.atomic.add(cj.View(matrix, cj.PermutedLayout(matrix.shape, (1, 0))), (i % 3, 1), 1)
        tile[i % 8, i // 8] = i
        cj.atomic.add(tile, (i % 8, i // 8), 100)
        out[i] = tile[i % 8, i // 8]

    half, brain = np.zeros(3, np.float16), np.zeros(3, ml_dtypes.bfloat16)
    pairs, matrix, out = np.full(4, -9, np.int32), np.zeros((2, 3), np.int32), np.zeros(60, np.int32)
    add[1, 60](half, brain, cj.vectorized(pairs, 2), matrix, out)
    assert (half.tolist(), brain.tolist()) == ([10, 10, 10], [0, 0, 30])
    assert (pairs.tolist(), matrix.tolist()) == ([58, 0, 59, -1], [[0, 0, 0], [20, 20, 20]])
    np.testing.assert_array_equal(out, np.arange(100, 160))


def test_the_last_cube_sees_what_the_others_fenced(device):
    @cj.kernel
    def total(x, partial, done, out):
        own = cj.cube.sum(x[cj.ABSOLUTE_POS])
        if cj.UNIT_POS == 0:
            partial[cj.CUBE_POS] = own
            cj.fence()
            if cj.atomic.add(done, (), 1) == cj.CUBE_COUNT - 1:
                cj.fence("system")
                out[()] = sum(partial)

    x, out = np.arange(64 * 40), np.array(0)
    total[40, 64](x, np.zeros(40, np.int64), np.array(0, np.uint32), out)
    assert out == x.sum()


def test_a_look_back_scan_that_polls(device):
    pending, own_total, running_total = range(3)

    @cj.kernel
    def scan(x, ticket, states, totals):
        slot = cj.shared(2, cj.i64)
        if cj.UNIT_POS == 0:
            slot[0] = cj.atomic.add(ticket, (), 1)
        cj.sync_cube()
        tile = slot[0]
        i = tile * cj.CUBE_DIM + cj.UNIT_POS
        through = cj.cube.exclusive_sum(x[i]) + x[i]
        if cj.UNIT_POS == cj.CUBE_DIM - 1:
            totals[tile, own_total] = through
            cj.atomic.store(states, tile, own_total, order="release")
            before = 0
            for earlier in range(tile - 1, -1, -1):
                while (state := cj.atomic.load(states, earlier, order="acquire")) == pending:
                    pass
                before += totals[earlier, state]
                if state == running_total:
                    break
            totals[tile, running_total] = before + through
            cj.atomic.store(states, tile, running_total, order="release")
            slot[1] = before
        cj.sync_cube()
        x[i] = slot[1] + through

    x = np.random.default_rng(0).integers(-99, 99, 150 * 96)
    expected = x.cumsum()
    scan[150, 96](x, np.array(0, np.int32), np.zeros(150, np.int32), np.zeros((150, 3), np.int64))
    np.testing.assert_array_equal(x, expected)


def test_a_plane_polls_for_a_later_one(device):
    @cj.kernel
    def relay(out):
        turn = cj.shared((), cj.i32)
        if cj.UNIT_POS == 0:
            turn[()] = 3
        cj.sync_cube()
        if cj.plane.elect():
            while cj.atomic.load(turn, (), order="acquire", scope="cube") != cj.PLANE_POS:
                pass
            out[cj.CUBE_POS] = out[cj.CUBE_POS] * 10 + cj.PLANE_POS + 1
            cj.atomic.sub(turn, (), 1, order="release", scope="cube")

    out = np.zeros(3, np.int32)
    relay[3, 4 * device.target.plane_dim](out)
    assert out.tolist() == [4321] * 3


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x, f: cj.atomic.add(x[0], 0, 1), "takes a global or shared array"),
        (lambda x, f: cj.atomic.add(x[0], 1), "add() missing 1 required positional argument"),
        (lambda x, f: cj.atomic.add(cj.reinterpret(x, cj.u32), 0, 1), "the array's own memory"),
        (lambda x, f: cj.atomic.add(f, 0, 1), "an index for each axis"),
        (lambda x, f: cj.atomic.add(cj.local(1, cj.i32), 0, 1), "takes a global or shared array"),
        (lambda x, f: cj.atomic.add(x, 0, 0.5), "Write the cast: cj.i32(x)"),
        (lambda x, f: cj.atomic.xor(f, (0, 0), 1), "There is no atomic xor on f32"),
        (lambda x, f: cj.atomic.add(cj.shared(1, cj.u8), 0, 1), "There is no atomic add on u8"),
        (lambda x, f: cj.atomic.load(x, 0, order="release"), "'relaxed', 'acquire', 'seq_cst', not"),
        (lambda x, f: cj.atomic.add(x, 0, 1, scope="gpu"), "The scope must be one of"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(x, f):
        mistake(x, f)

    with complaint(cj.CompileError, advice, at="lambda x, f"):
        run[1, 1](np.zeros(1, np.int32), np.zeros((1, 1), np.float32))
