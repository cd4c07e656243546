"""Clusters, named barriers, inline PTX and dependent launches."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj


def test_cubecl_ranks(hopper):
    @cj.kernel(cluster=(1, 2, 3))
    def record(out):
        out[cj.CUBE_POS_Z, cj.CUBE_POS_Y, cj.CUBE_POS_X] = cj.cluster_rank(), cj.cluster_size()

    out = np.zeros((6, 2, 2, 2), np.int32)
    record[(2, 2, 6), 1](out)
    z, y, _ = np.indices((6, 2, 2))
    np.testing.assert_array_equal(out, np.stack([2 * (z % 3) + y % 2, np.full_like(z, 6)], axis=-1))


def pass_around(x, out):
    own, inbox = cj.shared(64, x.dtype, swizzle=32), cj.shared(64, x.dtype)
    i, rank, size = cj.UNIT_POS, cj.cluster_rank(), cj.cluster_size()
    arrived = cj.Barrier(32)
    own[2 * i : 2 * i + 2] = x[cj.CUBE_POS, 2 * i : 2 * i + 2]
    cj.sync_cluster()
    following = (rank + 1) % size
    out[0, cj.CUBE_POS, 2 * i : 2 * i + 2] = cj.remote(own, following)[::-1][2 * i : 2 * i + 2]
    cj.remote(cj.vectorized(inbox, 2), following)[31 - i] = cj.vectorized(own, 2)[31 - i]
    cj.remote(arrived, following).arrive()
    arrived.wait_parity(0)
    out[1, cj.CUBE_POS, 2 * i : 2 * i + 2] = inbox[2 * i : 2 * i + 2]
    cj.sync_cluster()


@pytest.mark.parametrize(("cluster", "dtype"), [((4, 1), "float32"), ((2, 2), "int8"), ((2, 1), "float16")])
def test_remote_arrays_and_barriers(hopper, cluster, dtype):
    x, out = np.arange(8 * 64).astype(dtype).reshape(8, 64) // 3, np.zeros((2, 8, 64), dtype)
    cj.kernel(cluster=cluster)(pass_around)[(cluster[0], 8 // cluster[0]), 32](x, out)
    groups = x.reshape(-1, np.prod(cluster), 64)
    expected = np.roll(groups, -1, 1)[..., ::-1], np.roll(groups, 1, 1)
    np.testing.assert_array_equal(out, np.reshape(expected, out.shape))


def test_a_cluster_of_one_runs_everywhere(device):
    x, out = np.arange(128.0).reshape(2, 64), np.zeros((2, 2, 64))
    cj.kernel(pass_around)[2, 32](x, out)
    np.testing.assert_array_equal(out, [x[:, ::-1], x])


def test_multicast(hopper):
    @cj.kernel(cluster=4)
    def share(map, out):
        tiles, bar, rank = cj.shared_for(map, 2), cj.Barrier(1), cj.cluster_rank()
        if cj.UNIT_POS == 0:
            bar.arrive_and_expect_tx(tiles.nbytes)
            bar.tma_load(map, tiles[rank % 2], (8 * cj.CUBE_POS, 0), multicast=0b11 << (rank & 2))
        bar.wait_parity(0)
        out[cj.CUBE_POS, :, :, cj.UNIT_POS] = tiles[:, :, cj.UNIT_POS]
        cj.sync_cluster()

    x, out = np.arange(64 * 32, dtype=np.float32).reshape(64, 32), np.zeros((8, 2, 8, 32), np.float32)
    share[8, 32](cj.TensorMap.tiled(x, (8, 32), swizzle=128), out)
    np.testing.assert_array_equal(out, x.reshape(4, 2, 8, 32).repeat(2, axis=0))


def test_a_rank_outside_the_cluster_is_reported(hopper):
    @cj.kernel(cluster=2)
    def peek(rank, out):
        out[cj.CUBE_POS] = cj.remote(cj.shared(1, cj.i32), rank)[0]

    out = np.ones(2, np.int32)
    with complaint(cj.KernelError, "A cluster of 2 has no rank 2.", at="cj.remote"):
        peek[2, 1](2, out)
    assert not out.any()


def test_named_barriers_join_some_planes(hopper):
    @cj.kernel
    def hand_over(out):
        slots, (pair, i) = cj.shared((2, 32), cj.i32), divmod(cj.UNIT_POS, 64)
        if pair < 2 and i < 32:
            slots[pair, i] = cj.UNIT_POS
            cj.sync_named(pair + 1, 64, wait=False)
        elif pair < 2:
            cj.sync_named(pair + 1, 64)
            out[pair, i - 32] = slots[pair, 63 - i]

    out = np.zeros((2, 32), np.int32)
    hand_over[1, 160](out)
    np.testing.assert_array_equal(out, np.add.outer([0, 64], np.arange(32)[::-1]))


def test_warpgroups_trade_registers(hopper):
    @cj.kernel(max_registers=168)
    def trade(out):
        if cj.UNIT_POS < 128:
            cj.set_max_registers(40)
            out[cj.UNIT_POS] = 1
        else:
            cj.set_max_registers(232)
            out[cj.UNIT_POS] = 2

    out = np.zeros(384, np.int32)
    trade[1, 384](out)
    assert out.tolist() == [1] * 128 + [2] * 256


def test_ptx_and_its_fallback(device):
    @cj.kernel
    def apply(x, out):
        i = cj.UNIT_POS
        swapped = cj.ptx(
            "prmt.b32 %0, %1, 0, 0x1032;",
            x[i],
            outputs=cj.u32,
            pure=True,
            fallback=lambda x: x << 16 | x >> 16,
        )
        halves = cj.ptx(
            "mov.b32 {%0, %1}, %2;", x[i], outputs=(cj.u16, cj.u16), fallback=lambda x: (x, x >> 16)
        )
        lane = cj.ptx('mov.u32 %0, %laneid; // ");\n', outputs=cj.i32, fallback=lambda: cj.UNIT_POS_PLANE)
        scaled = cj.ptx("mul.f32 %0, %1, %2;", cj.f32(lane), 2.0, outputs=cj.f32, fallback=lambda a, b: a * b)
        cj.ptx("nanosleep.u32 10;", fallback=lambda: None)
        out[i] = swapped, *halves, cj.u32(scaled)

    x, out = np.random.default_rng(0).integers(0, 2**32, 40, np.uint32), np.zeros((40, 4), np.uint32)
    apply[1, 40](x, out)
    np.testing.assert_array_equal(
        out.T, [x << 16 | x >> 16, x & 0xFFFF, x >> 16, np.arange(40) % device.target.plane_dim * 2]
    )


def test_equal_calls_of_pure_ptx_are_one():
    @cj.kernel
    def apply(x):
        calls = [("abs", True), ("abs", True), ("neg", True), ("bfind", False), ("bfind", False)]
        x[0] = sum([cj.ptx(f"{name}.s32 %0, %1;", x[1], outputs=cj.i32, pure=pure) for name, pure in calls])

    source = apply[1, 1].compile(np.zeros(2, np.int32), target="cuda:sm_90").source
    assert [source.count(f"{name}.s32") for name in ("abs", "neg", "bfind")] == [1, 1, 2]


def test_dependent_launches_keep_their_order(device):
    @cj.kernel
    def step(x, out):
        cj.allow_next()
        cj.wait_for_previous()
        out[cj.ABSOLUTE_POS] = x[len(x) - 1 - cj.ABSOLUTE_POS] + 1

    a, b = device.array(np.arange(4096, dtype=np.int32)), device.zeros(4096, cj.i32)
    for _ in range(10):
        step[32, 128](a, b)
        step[32, 128](b, a)
    np.testing.assert_array_equal(a.numpy(), np.arange(4096) + 20)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: cj.remote(x, 0), "must be a tensor in shared memory"),
        (lambda x: cj.remote(cj.shared(1, cj.i32), 1), "A cluster of 1 has no rank 1"),
        (lambda x: cj.sync_named(0, 32), "numbered 1 to 15, not 0"),
        (lambda x: cj.sync_named(1, 48), "a multiple of 32 units up to 64, not 48"),
        (lambda x: cj.sync_named(1, 32), "cpu lacks the feature 'named_barrier'"),
        (lambda x: cj.set_max_registers(100), "in steps of 8, not 100"),
        (lambda x: cj.ptx("trap;"), "Give cj.ptx a `fallback=`"),
        (lambda x: cj.ptx("mov.b32 %0, %1;", outputs=cj.i32), "an operand past the 1"),
        (lambda x: cj.ptx(f"nanosleep.u32 {x[0]};"), "Pass it as an operand"),
        (lambda x: cj.ptx("", x[0] > 0), "scalars of 16, 32 or 64 bits"),
        (lambda x: cj.ptx("", cj.vector(x[0], 1)), "scalars of 16, 32 or 64 bits"),
        (lambda x: cj.ptx("", outputs=(cj.i32, cj.i32), fallback=lambda: 1), "1 values for 2 outputs"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(x):
        mistake(x)

    with complaint(cj.CompileError, advice, at="lambda x"):
        run[1, 64](np.zeros(1, np.int32))


def test_a_prefetch_changes_nothing_wherever_it_points(device):
    @cj.kernel
    def double(x, out):
        i = cj.ABSOLUTE_POS
        cj.prefetch(x[i * 3 : i * 4])  # empty, misaligned and past the end
        cj.prefetch(x[::2])
        out[i] = 2 * x[i]

    x, out = np.arange(65, dtype=np.float32)[1:], np.empty(64, np.float32)
    double[2, 32](x, out)
    assert (out == 2 * x).all()
    assert double[2, 32].compile(x, out, target="cuda:sm_90").source.count("prefetch.L2") == 1
