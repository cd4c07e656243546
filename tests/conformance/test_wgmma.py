"""`cj.wgmma` on every kind of operand, against NumPy's float64 on numbers whose sums are exact."""

import numpy as np
import pytest
from complaints import complaint
from products import operand

import cubejit as cj

GROUP = 128


@cj.func
def staged(x, swizzle):
    """A copy in shared memory, cut into as many boxes as its rows need."""
    rows, length = x.shape
    width = (swizzle or 16) // x.dtype.size
    boxes = cj.shared((cj.div_ceil(length, width), rows, width), x.dtype, swizzle=swizzle)
    for flat in range(cj.UNIT_POS, x.size, cj.CUBE_DIM):
        row, column = divmod(flat, length)
        boxes[column // width, row, column % width] = x[row, column]
    cj.tma.fence()
    cj.sync_cube()
    return boxes if len(boxes) > 1 else boxes[0, :, :length]


@cj.func
def operand_of(x, form):
    """`form` says whether the rows of `x` or its columns are contiguous, and with what swizzle."""
    if form == "registers":
        held = cj.wgmma.fragment(x.shape, x.dtype)
        held.load(x)
        return held
    order, swizzle = form
    boxes = staged(x if order == "rows" else x.T, swizzle)
    return boxes if order == "rows" else boxes.transpose(*range(boxes.ndim - 2), -1, -2)


@cj.kernel
def multiply(a, b, out, forms: cj.Const[tuple], accumulate):
    acc = cj.wgmma.accumulator(out.shape, out.dtype)
    acc.load(out)
    cj.wgmma.execute(operand_of(a, forms[0]), operand_of(b, forms[1]), acc, accumulate, tf32=True)
    cj.wgmma.commit()
    cj.wgmma.wait()
    acc.store(out)


def check(shape, types, forms, accumulate=True):
    m, n, k = shape
    a, b = operand((m, k), types[0]), operand((k, n), types[1], seed=1)
    out = operand((m, n), np.int32 if types[0].is_integer else np.float32)
    expected = a.astype(np.float64) @ b.astype(np.float64) + accumulate * out
    multiply[1, GROUP](*map(cj.static, (a, b, out)), forms, accumulate)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("swizzle", [None, 32, 64, 128])
@pytest.mark.parametrize("order", ["rows", "columns"])
def test_both_majors_in_boxes_side_by_side(hopper, order, swizzle):
    check((128, 128, 128), (cj.f16, cj.f16), ((order, swizzle), (order, swizzle)))


@pytest.mark.parametrize(
    ("shape", "types", "forms"),
    [
        ((64, 256, 64), (cj.bf16, cj.bf16), (("rows", 128), ("columns", 128))),
        ((64, 8, 16), (cj.f16, cj.f16), (("columns", 128), ("rows", None))),
        ((64, 24, 48), (cj.bf16, cj.bf16), (("rows", 128), ("rows", 64))),
        ((128, 24, 32), (cj.f16, cj.f16), ("registers", ("rows", 128))),
        ((64, 48, 64), (cj.i8, cj.u8), (("rows", 32), ("columns", 64))),
        ((128, 8, 64), (cj.u8, cj.i8), ("registers", ("columns", None))),
        ((64, 16, 32), (cj.e4m3, cj.e5m2), (("rows", None), ("columns", 32))),
        ((64, 16, 64), (cj.e5m2, cj.e4m3), ("registers", ("columns", 128))),
        ((64, 40, 32), (cj.f32, cj.f32), (("rows", 128), ("columns", 64))),
    ],
    ids=str,
)
def test_types_and_shapes(hopper, shape, types, forms):
    check(shape, types, forms)


def test_a_run_time_flag_starts_the_sum_afresh(hopper):
    for accumulate in False, True:
        check((64, 16, 32), (cj.f16, cj.f16), (("rows", 64), ("columns", 64)), accumulate)


def test_tf32_in_registers_is_rounded_and_f32_in_shared_memory_truncated(hopper):
    @cj.kernel
    def kernel(a, b, out):
        held, acc = cj.wgmma.fragment((64, 8), cj.tf32), cj.wgmma.accumulator((64, 8))
        held.load(a)
        cj.wgmma.execute(held, staged(b, 32).T, acc, tf32=True)
        cj.wgmma.commit()
        cj.wgmma.wait()
        acc.store(out)

    nearly, whole, out = (
        np.float32(1 + 3 * 2**-12),
        operand((64, 8), np.float32),
        np.zeros((64, 8), np.float32),
    )
    kernel[1, GROUP](np.sign(whole) * nearly, cj.static(np.eye(8, dtype=np.float32) * nearly), out)
    np.testing.assert_array_equal(out, np.sign(whole) * (1 + 2**-10))


@cj.kernel
def multiply_parts(a, b, out, top, depth, left):
    tiles, acc = (staged(a, 128), staged(b, 128)), cj.wgmma.accumulator((64, 16))
    rows = tiles[0][top + cj.UNIT_POS // GROUP * 64 :][:64]
    for k in cj.unroll(range(0, 64, 16)):
        if k < depth:
            cj.wgmma.execute(rows[:, k : k + 16], tiles[1][k : k + 16, left : left + 16], acc)
            cj.wgmma.commit()
            cj.wgmma.wait()
    acc.store(out, (cj.UNIT_POS // GROUP * 64, 0))


def run_parts(top, depth, left):
    a, b, out = operand((144, 64), cj.f16), operand((64, 64), cj.f16), np.zeros((128, 16), np.float32)
    multiply_parts[1, 2 * GROUP](cj.static(a), cj.static(b), out, top, depth, left)
    return out, a[top : top + 128, :depth].astype(np.float64) @ b[:depth, left : left + 16]


def test_warpgroups_take_slices_of_tiles(hopper):
    for where in (0, 64, 0), (3, 32, 24), (16, 48, 48):
        np.testing.assert_array_equal(*run_parts(*where))


@pytest.mark.parametrize(("top", "left"), [(0, 4), (24, 0), (0, 56), (10**6, 0)])
def test_a_misplaced_slice_is_reported_and_harmless(hopper, top, left):
    with complaint(cj.KernelError, "of wgmma must span the accumulator's", at="wgmma.execute"):
        run_parts(top, 64, left)
    np.testing.assert_array_equal(*run_parts(0, 64, 0))


def test_a_stage_out_of_range_is_reported_and_harmless(hopper):
    @cj.kernel
    def kernel(stage, out):
        stages, acc = cj.shared((2, 64, 16), cj.f16, swizzle=32), cj.wgmma.accumulator((64, 64))
        stages[cj.UNIT_POS // 64, cj.UNIT_POS % 64] = 1
        cj.tma.fence()
        cj.sync_cube()
        tile = stages[stage]
        cj.wgmma.execute(tile, tile.T, acc)
        cj.wgmma.commit()
        cj.wgmma.wait()
        acc.store(out)

    out = np.zeros((64, 64), np.float32)
    with complaint(cj.BoundsError, "Index 115 is out of bounds", at="stages[stage]"):
        kernel[1, GROUP](115, out)
    kernel[1, GROUP](1, out)
    assert (out == 16).all()


def test_a_plane_past_the_last_warpgroup_must_stay_out(hopper):
    @cj.kernel
    def kernel(x, out, groups):
        tile, acc = staged(x, 32), cj.wgmma.accumulator((64, 64))
        if cj.UNIT_POS // GROUP < groups:
            for _ in range(len(out) // 32):
                cj.wgmma.execute(tile, tile.T, acc)
                cj.wgmma.commit()
                cj.wgmma.wait(1)
            cj.wgmma.wait()
        if cj.UNIT_POS < GROUP:
            acc.store(out)

    x, out = operand((64, 16), cj.f16), np.zeros((64, 64), np.float32)
    kernel[1, GROUP + 32](cj.static(x), out, 1)
    np.testing.assert_array_equal(out, 2 * x.astype(np.float64) @ x.T)
    with cj.device("sim"), complaint(cj.KernelError, "whole warpgroup", at="wgmma.execute"):
        kernel[1, GROUP + 32](cj.static(x), out, 2)


def test_an_accumulator_feeds_the_next_product(hopper):
    @cj.kernel
    def kernel(q, k, v, out):
        scores, acc = cj.wgmma.accumulator((64, 32)), cj.wgmma.accumulator((64, 16))
        values = staged(v, 32)
        cj.wgmma.execute(staged(q, 32), staged(k, 32).T, scores, accumulate=False)
        cj.wgmma.commit()
        cj.wgmma.wait()
        for e in cj.unroll(range(len(scores))):
            row, column = scores.coords(e)
            scores[e] = cj.select(column <= row, scores[e], 0)
        cj.wgmma.execute(scores.cast(cj.f16), values, acc)
        cj.wgmma.commit()
        cj.wgmma.wait()
        acc.store(out)

    q, k, v = operand((64, 16), cj.f16), operand((32, 16), cj.f16), operand((32, 16), cj.f16, seed=1)
    out = np.zeros((64, 16), np.float32)
    kernel[1, GROUP](*map(cj.static, (q, k, v)), out)
    np.testing.assert_array_equal(out, np.tril(q.astype(np.float64) @ k.T) @ v)


def box(rows=64, length=16, dtype=cj.f16, swizzle=32):
    return cj.shared((rows, length), dtype, swizzle=swizzle)


def product(a=None, b=None, n=64, dtype=cj.f32):
    cj.wgmma.execute(
        box() if a is None else a, box().T if b is None else b, cj.wgmma.accumulator((64, n), dtype)
    )


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: cj.wgmma.accumulator((32, 64)), "made of tiles of (64, 8)"),
        (lambda: cj.wgmma.accumulator((64, 64, 16)), "is (m, n), not a tuple of 3"),
        (lambda: cj.wgmma.accumulator((64, 264)), "up to 256 columns"),
        (lambda: cj.wgmma.accumulator((64, 40), cj.i32), "in steps of 16"),
        (lambda: cj.wgmma.accumulator((128, 256)), "takes 256 registers"),
        (
            lambda: cj.wgmma.execute(box(), box().T, cj.mma.fragment("acc", (64, 64, 16), cj.f32)),
            "adds to what",
        ),
        (lambda: product(cj.mma.fragment("a", (64, 64, 16), cj.f16)), "comes from cj.wgmma.fragment"),
        (lambda: product(b=cj.local((16, 64), cj.f16)), "must be a tensor in shared memory"),
        (lambda: product(box(swizzle=None)), "rows that fill a swizzle"),
        (lambda: product(box(length=32)), "put longer rows in several boxes"),
        (lambda: product(box(length=32, swizzle=64)[:, 4:20]), "from a multiple of 16 bytes"),
        (lambda: product(n=32), "must span the accumulator's 32"),
        (lambda: product(box(length=32, swizzle=64)), "(64, 32) times (16, 64)"),
        (lambda: product(box()[:, :8], box()[:, :8].T), "with k a multiple of 16"),
        (lambda: product(box()[:, : cj.UNIT_POS]), "known at compile time"),
        (lambda: product(box(dtype=cj.bf16)), "cannot multiply bf16 by f16"),
        (lambda: product(box(64, 8, cj.f32), box(64, 8, cj.f32).T), "never rounded to tf32 unasked"),
        (lambda: product(box(64, 4, cj.f64), box(64, 4, cj.f64).T), "Use cj.mma"),
        (lambda: product(box(64, 32, cj.i8), box(32, 32, cj.i8), 32, cj.i32), "contiguous along k"),
        (lambda: product(dtype=cj.i32), "need an accumulator of f32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(mistake, text):
    with cj.device("sim"), pytest.raises(cj.CompileError) as caught:
        cj.kernel(lambda mistake: mistake())[1, GROUP](mistake)
    assert text in caught.value.message


@pytest.mark.parametrize(("name", "units", "text"), [("sim:sm_80", 128, "'wgmma'"), ("sim", 96, "128 units")])
def test_it_needs_hopper_and_whole_warpgroups(name, units, text):
    with cj.device(name), pytest.raises(cj.CompileError, match=text):
        cj.kernel(lambda: product())[1, units]()
