"""A correct Hopper pipeline, and what the simulator says when one thing in it is wrong."""

import numpy as np
import pytest

import cubejit as cj

GROUP, DEPTH, STAGES, STEPS = 128, 64, 2, 5


@cj.kernel(max_registers=128)
def product(a_map, b_map, out_map, fault):
    a, b = cj.shared_for(a_map, STAGES), cj.shared_for(b_map, STAGES)
    staged = cj.shared_for(out_map)
    full, empty = cj.Barrier(1, count=STAGES), cj.Barrier(2, count=STAGES)
    group = cj.UNIT_POS // GROUP
    if group == 2:
        cj.set_max_registers(40)
        if cj.UNIT_POS == 2 * GROUP:
            for step in range(STEPS):
                stage, lap = step % STAGES, step // STAGES
                if fault != "no wait for a free stage" or step == 0:
                    empty[stage].wait_parity(lap ^ (fault != "producer's parity"))
                elif step >= STAGES:
                    full[stage].wait_parity(lap ^ 1)
                nbytes = a_map.box_bytes + b_map.box_bytes * (fault != "too few bytes")
                full[stage].arrive_and_expect_tx(nbytes + 16 * (fault == "too many bytes"))
                full[stage].tma_load(a_map, a[stage], (0, step * DEPTH))
                full[stage].tma_load(b_map, b[stage], (0, step * DEPTH))
        return
    cj.set_max_registers(232 if fault == "too many registers" else 168)
    acc = cj.wgmma.accumulator((64, 32))
    for step in range(STEPS):
        stage, lap = step % STAGES, step // STAGES
        if fault != "no wait for a full stage":
            full[stage].wait_parity(0 if fault == "consumer's parity" else lap)
        if fault != "a plane stays away" or cj.PLANE_POS != 1:
            cj.wgmma.execute(a[stage, 64 * group : 64 * group + 64], b[stage].T, acc)
        cj.wgmma.commit()
        cj.wgmma.wait(int(fault == "no wait for the product"))
        if cj.UNIT_POS % GROUP == 77:
            empty[stage].arrive()
    acc.store(staged, (64 * group, 0))
    if fault != "no proxy fence":
        cj.tma.fence()
    if fault != "no barrier before the store":
        cj.sync_named(1, 2 * GROUP)
    if cj.UNIT_POS == 0:
        cj.tma.store(staged, out_map, (0, 0))
        cj.tma.commit()
        if fault != "no wait for the store":
            cj.tma.wait(read=True)


def multiply(sim, fault):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (rows, STEPS * DEPTH)).astype(np.float16) for rows in (128, 32))
    out = sim.empty((128, 32), cj.f32)
    operands = [cj.TensorMap.tiled(sim.array(x), (len(x), DEPTH), swizzle=128) for x in (a, b)]
    product[1, 3 * GROUP](*operands, cj.TensorMap.tiled(out, out.shape, swizzle=128), fault)
    np.testing.assert_array_equal(out.numpy(), a.astype(np.float32) @ b.T)


def test_the_pipeline_is_right(sim):
    multiply(sim, None)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (
            "too few bytes",
            cj.KernelError,
            "Wrong byte count: .* expects 16384 bytes, but its copies bring 20480",
        ),
        (
            "too many bytes",
            cj.DeadlockError,
            "wrong byte count: it expects 20496 bytes, and its copies bring 20480",
        ),
        (
            "producer's parity",
            cj.DeadlockError,
            "unit 256 .* only 0 of its 2 arrivals. Is parity 0 the right one",
        ),
        ("consumer's parity", cj.DeadlockError, r"empty\[1\], but 2 phases have ended .* right parity"),
        ("no wait for a full stage", cj.RaceError, "copy engine asynchronously writes .* before its wait"),
        ("no wait for a free stage", cj.RaceError, "refilled too early"),
        (
            "no wait for the product",
            cj.RaceError,
            r"reads a\[0, 0, 0\] .* writes a\[0, 0, 0\].* refilled too early",
        ),
        ("no proxy fence", cj.RaceError, r"Missing proxy fence(.|\n)*acc.store(.|\n)*cj.tma.store"),
        ("no barrier before the store", cj.RaceError, "writes staged.* asynchronously reads staged"),
        ("no wait for the store", cj.KernelError, "ends too early: unit 0 .* asynchronously reads staged"),
        ("a plane stays away", cj.DeadlockError, "96 of 128 units wait at a warpgroup's .* unit 32 of"),
        ("too many registers", cj.DeadlockError, "asks for 232 registers each, but of its cube's 384 x 128"),
    ],
)
def test_each_fault_is_named(sim, fault, error, message):
    with pytest.raises(error, match=message):
        multiply(sim, fault)


@cj.kernel
def square(x, out, fault):
    """The left operand is in registers, and units write the right one."""
    b = cj.shared((16, 16), cj.f16, swizzle=32)
    b.flat[cj.UNIT_POS] = x.flat[cj.UNIT_POS]
    if fault == "fence before the write":
        cj.tma.fence()
    b.flat[cj.UNIT_POS + GROUP] = x.flat[cj.UNIT_POS + GROUP]
    cj.sync_cube()
    if fault != "fence before the write":
        cj.tma.fence()
    a, acc = cj.wgmma.fragment((64, 16), cj.f16), cj.wgmma.accumulator((64, 16))
    a.load(x)
    cj.wgmma.execute(a, b, acc)
    if fault != "no commit":
        cj.wgmma.commit()
    if fault == "operand":
        a.fill(0)
    if fault == "accumulator":
        acc[0] += 1
    cj.wgmma.wait()
    acc.store(out)


def test_a_fence_after_the_barrier_serves_too():
    x, out = np.arange(256, dtype=np.float16).reshape(16, 16) % 7, np.zeros((16, 16), np.float32)
    square[1, GROUP](x, out, None)
    np.testing.assert_array_equal(out, x @ x)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("fence before the write", r"Missing proxy fence: .* b\[8, "),
        ("operand", r"in flight(.|\n)*wgmma.execute(.|\n)*a.fill"),
        ("accumulator", r"in flight(.|\n)*wgmma.execute(.|\n)*acc\[0\] \+= 1"),
        ("no commit", r"in flight(.|\n)*wgmma.execute(.|\n)*acc.store"),
    ],
)
def test_registers_in_flight_and_late_writes(fault, message):
    with pytest.raises(cj.RaceError, match=message):
        square[1, GROUP](np.ones((16, 16), np.float16), np.zeros((16, 16), np.float32), fault)
