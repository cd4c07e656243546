"""Uninitialised, freed, stray and misaligned memory, and what the checks cost."""

import tracemalloc

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.sim import Simulator
from cubejit.ir import Access, ops


@pytest.mark.parametrize("declare", [cj.shared, cj.local])
def test_an_uninitialised_read(declare):
    @cj.kernel
    def fill(out, filled):
        table = declare((2, 4), cj.f32)
        for k in range(filled):
            table[k // 4, k % 4] = k
        out[0] = table[1, 2]

    out = np.zeros(1)
    fill[1, 1](out, 7)
    assert out[0] == 6
    with pytest.raises(cj.KernelError, match=r"Uninitialised read: unit 0 of cube 0 reads table\[1, 2\]"):
        fill[1, 1](out, 6)


def test_each_cube_and_each_trip_starts_uninitialised():
    @cj.kernel
    def stale(out, cubes, trips):
        for trip in range(2):
            cell = cj.shared(1, cj.i32)
            if cubes > cj.CUBE_POS and trip < trips:
                cell[0] = 1
            out[cj.CUBE_POS] = cj.atomic.add(cell, 0, 1)

    stale[3, 1](np.zeros(3), 3, 2)
    for cubes, trips in [(2, 2), (3, 1)]:
        with pytest.raises(cj.KernelError, match="Uninitialised"):
            stale[3, 1](np.zeros(3), cubes, trips)


def test_an_empty_array_is_uninitialised_until_something_may_have_written_it(sim):
    @cj.kernel
    def copy(source, target):
        target[cj.ABSOLUTE_POS] = source[cj.ABSOLUTE_POS]

    scratch, out = sim.empty(10, cj.f32), sim.zeros(10, cj.f32)
    copy.over(9)(out, scratch)
    copy.over(9)(scratch, out)
    with pytest.raises(cj.KernelError, match=r"Uninitialised read: .* source\[7\]"):
        copy.over(8)(scratch[2:], out)
    np.from_dlpack(scratch)[9] = 3
    copy.over(10)(scratch, out)
    assert out.numpy()[9] == 3


def test_use_after_free():
    def free_before_the_read(program, target):
        body = program.body.ops
        free = next(op for op in body if op.code is ops.FREE)
        body.remove(free)
        body.insert(next(place for place, op in enumerate(body) if op.code is ops.LOAD), free)

    @cj.kernel
    def use(out):
        tile = cj.shared(1, cj.f32)
        tile[0] = 1
        out[0] = tile[0]
        tile.free()

    use[1, 1](np.zeros(1))
    with (
        Simulator(passes=free_before_the_read),
        pytest.raises(cj.KernelError, match=r"after free.* reads tile"),
    ):
        use[1, 1](np.zeros(1))


@cj.kernel(checked=False)
def poke(x, row, column):
    x[row, column] = 1


@pytest.mark.parametrize("position", [(4, 0), (0, 3), (0, -1), (-1, 0), (2**40, 0)])
def test_a_stray_access_in_an_unchecked_kernel_touches_nothing(position):
    around = np.zeros((6, 8))
    with pytest.raises(cj.BoundsError, match=r"x\[row, column\] = 1"):
        poke[1, 1](around[1:5, 1:7:2], *position)
    assert not around.any()


@pytest.mark.parametrize("view", [np.s_[1:5, :], np.s_[1:5, 1:7:2], np.s_[4:0:-1, ::-3]])
def test_only_an_arrays_own_elements_can_be_touched_whatever_the_passes_do(view):
    def shift_stores(program, target):
        for op in program.body.walk():
            if op.code is ops.STORE:
                op.args[0] = program.params[-1].value

    around = np.zeros((6, 8))
    x, offsets = around[view], np.arange(48).reshape(6, 8)[view]
    with Simulator(passes=shift_stores):
        for offset in range(-50, 50):
            if offset + offsets[0, 0] in offsets:
                store_one[1, 1](x, offset)
            else:
                with pytest.raises(cj.BoundsError, match=f"Stray access: .* writes offset {offset} of x"):
                    store_one[1, 1](x, offset)
    assert x.all()
    assert around.sum() == x.size


@cj.kernel
def store_one(x, unused):
    x[0, 0] = 1


def test_a_misaligned_access(sim):
    def claim_16_bytes(program, target):
        for op in program.body.walk():
            if op.code is ops.STORE:
                op.attr = Access(op.attr.buffer, 16)

    with Simulator(passes=claim_16_bytes) as device:
        x = device.zeros((2, 8), cj.f32)
        poke[1, 1](x, 1, 4)
        with pytest.raises(cj.KernelError, match=r"Misaligned access: .* x\[1, 5\] .* 4 bytes past"):
            poke[1, 1](x, 1, 5)


def test_a_failed_check_lets_every_unit_go_on():
    @cj.kernel
    def shift(x, out):
        i = cj.ABSOLUTE_POS
        out[i] = x[i - 1] + 1

    out = np.zeros(20_000)
    with pytest.raises(cj.BoundsError) as caught:
        shift.over(len(out))(np.ones(len(out)), out)
    assert caught.value.__notes__ == ["In the unit at position 0."]
    assert out[0] == 1
    assert (out[1:] == 2).all()


def test_memory_stays_within_20_times_the_arguments():
    @cj.kernel
    def smooth(x):
        i = cj.ABSOLUTE_POS
        pair = x[i] // 2 + x[i ^ 1] // 2
        cj.sync_cube()
        x[i] = pair

    x = np.ones(1 << 20, np.uint8)
    smooth[1, 256](x)
    tracemalloc.start()
    smooth[len(x) // 256, 256](x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * x.nbytes
