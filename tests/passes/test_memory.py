"""Shared memory's layout, limits, written buffers and barriers."""

import pytest
from passes.lowering import floats, lowered

import cubejit as cj
from cubejit import passes


def layout_of(kernel):
    layout = passes.pack_shared(lowered(kernel[1, 2], 3))
    return list(layout.offsets.values()), layout.nbytes


def test_freed_bytes_are_reused_with_alignment():
    @cj.kernel
    def kernel(n):
        first = cj.shared(100, cj.u8)
        cj.shared(8, cj.u8, align=128)
        first.free()
        cj.shared(64, cj.u8)
        cj.shared(80, cj.u8, align=16)

    assert layout_of(kernel) == ([0, 128, 0, 144], 224)


def test_what_outlives_an_iteration_shares_with_nothing_in_the_loop():
    @cj.kernel
    def kernel(n):
        for _ in range(n):
            cj.shared(16, cj.u8).free()
            cj.shared(32, cj.u8).free()
            cj.shared(64, cj.u8)

    assert layout_of(kernel) == ([0, 64, 64], 96)


def test_arms_that_run_at_once_do_not_share():
    @cj.kernel
    def kernel(n):
        if cj.UNIT_POS == 0:
            cj.shared(16, cj.u8).free()
        else:
            cj.shared(32, cj.u8).free()

    assert layout_of(kernel)[1] == 48


@pytest.mark.parametrize("make", [cj.shared, cj.local])
def test_limits_name_the_array_that_does_not_fit(make):
    @cj.kernel
    def kernel(n):
        make(16, cj.u8)
        make(1_000_000, cj.f32)

    with pytest.raises(cj.LaunchError, match=r"needs 4,000,016 bytes(.|\n)*make\(1_000_000"):
        lowered(kernel[1, 1], 0)


def test_written_buffers():
    @cj.kernel
    def kernel(read, polled, stored, added):
        stored[0] = read[0] + cj.atomic.load(polled, 0)
        cj.atomic.add(added, 0, 1)

    program = lowered(kernel[1, 1], *(floats(1) for _ in range(4)))
    assert {buffer.name for buffer in passes.written_buffers(program)} == {"stored", "added"}


@cj.func
def under_a_condition(n):
    if cj.UNIT_POS < 8 or cj.UNIT_POS_Y == 1:
        cj.sync_cube()


@cj.func
def after_a_return(n):
    if cj.UNIT_POS >= 24:
        return
    cj.sync_cube()


@cj.func
def in_a_loop(n):
    for k in range(4):
        if k == 3:
            break
        if cj.UNIT_POS % 4 == 0:
            continue
        cj.sync_cube()


@cj.func
def after_a_condition(n):
    if cj.UNIT_POS < 8:
        print("low")
    cj.sync_cube()


@cj.func
def taken_by_all_or_none(n):
    if cj.UNIT_POS < 32:
        cj.sync_cube()
    if cj.UNIT_POS > 32:
        cj.sync_cube()


@cj.func
def only_possibly(n):
    if n > 0 and cj.UNIT_POS < 8:
        cj.sync_cube()
    if n > cj.UNIT_POS:
        cj.sync_cube()
    for _ in range(n):
        if cj.UNIT_POS < 8:
            cj.sync_cube()


@cj.func
def after_a_loop_that_returns_later(n):
    for k in range(4):
        if k == 2:
            return
    if cj.UNIT_POS < 8:
        cj.sync_cube()


@cj.kernel
def call(function, n):
    function(n)


@pytest.mark.parametrize("function", [under_a_condition, after_a_return, in_a_loop])
def test_barriers_that_some_units_miss(function):
    with pytest.raises(cj.CompileError, match=r"8 of 32 never reach(.|\n)*cj.sync_cube"):
        lowered(call[1, (16, 2)], function, 0)


@pytest.mark.parametrize(
    "function", [after_a_condition, taken_by_all_or_none, only_possibly, after_a_loop_that_returns_later]
)
def test_barriers_that_may_be_right(function):
    assert lowered(call[1, (16, 2)], function, 0).body.ops
