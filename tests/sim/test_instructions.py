"""Reports about copies, barriers and clusters. Each kernel is correct when its fault is None."""

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.sim import Simulator
from cubejit.ir import instructions, ops

UNITS = 64


def check(kernel, expected, fault, error, message, cubes=1):
    x, out = np.arange(cubes * UNITS, dtype=np.int32), np.zeros(cubes * UNITS, np.int32)
    kernel[cubes, UNITS](x, out, None)
    np.testing.assert_array_equal(out, expected(x))
    with pytest.raises(error, match=message):
        kernel[cubes, UNITS](x, out, fault)


@cj.kernel
def copy_in_groups(x, out, fault):
    u, tiles = cj.UNIT_POS, cj.shared((2, UNITS), cj.i32)
    for k in range(2):
        cj.copy_async(x, tiles[k], u)
        if fault != "no commit":
            cj.commit_copies()
    cj.wait_copies(1)
    if fault != "no barrier":
        cj.sync_cube()
    out[u] = tiles[int(fault == "the pending group"), UNITS - 1 - u]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no commit", "in flight"),
        ("the pending group", r"in flight: .* tiles\[1, 63\]"),
        ("no barrier", "sync_cube"),
    ],
)
def test_copies_in_groups(fault, message):
    check(copy_in_groups, np.flip, fault, cj.RaceError, message)


@cj.kernel
def copy_with_barrier(x, out, fault):
    tile, barrier = cj.shared(UNITS, cj.i32), cj.Barrier(UNITS + (fault == "too many to wait for"))
    barrier.memcpy_async_cooperative(x, tile)
    token = barrier.arrive(3 if fault == "too many arrivals" else 1)
    if fault == "sync_cube for a wait":
        cj.sync_cube()
    else:
        barrier.wait(token)
    out[cj.UNIT_POS] = tile[UNITS - 1 - cj.UNIT_POS]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("sync_cube for a wait", cj.RaceError, "before its wait"),
        ("too many to wait for", cj.DeadlockError, r"phase 0 of .* only 64 of its 65 arrivals"),
        ("too many arrivals", cj.KernelError, "unit 21 .* has had 63 of its 64"),
    ],
)
def test_copies_on_a_barrier(fault, error, message):
    check(copy_with_barrier, np.flip, fault, error, message)


@pytest.mark.parametrize(
    ("fault", "message"), [("no init", "Uninitialised"), ("no sync", "initialises barrier")]
)
def test_a_barrier_must_be_initialised_first(fault, message):
    @cj.kernel
    def meet(x, out, fault):
        barrier = cj.Barrier()
        if cj.UNIT_POS == 0 and fault != "no init":
            barrier.init(UNITS)
        if fault != "no sync":
            cj.sync_cube()
        barrier.arrive_and_wait()
        out[cj.UNIT_POS] = x[cj.UNIT_POS]

    check(meet, np.copy, fault, cj.KernelError, message)


@cj.kernel
def pass_by_name(x, out, fault):
    u, tile = cj.UNIT_POS, cj.shared(UNITS, cj.i32)
    if u >= 32:
        if fault != "half a plane" or u % 2:
            if fault == "arrives first":
                cj.sync_named(3, UNITS, wait=False)
            tile[u] = x[u]
            if fault != "arrives first":
                cj.sync_named(4 if fault == "another number" else 3, UNITS, wait=False)
    else:
        cj.sync_named(3, UNITS)
        out[u] = tile[u + 32]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("arrives first", cj.RaceError, "tile"),
        ("another number", cj.DeadlockError, "named barrier 3, which only 32 of its 64"),
        ("half a plane", cj.KernelError, "whole plane must reach sync_named together, but unit 32 "),
    ],
)
def test_named_barriers(fault, error, message):
    check(pass_by_name, lambda x: np.append(x[32:], 0 * x[32:]), fault, error, message)


def swapped_pairs(x):
    return x.reshape(-1, 2, UNITS)[:, ::-1].ravel()


@cj.kernel(cluster=2)
def read_from_peer(x, out, fault):
    i, tile = cj.ABSOLUTE_POS, cj.shared(UNITS, cj.i32)
    tile[cj.UNIT_POS] = x[i]
    if fault == "sync_cube only":
        cj.sync_cube()
    else:
        cj.sync_cluster()
    out[i] = cj.remote(tile, 1 - cj.cluster_rank())[cj.UNIT_POS]
    if fault != "no last sync":
        cj.sync_cluster()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("sync_cube only", cj.RaceError, "sync_cluster"),
        ("no last sync", cj.KernelError, "ends too early.* reads its tile"),
    ],
)
def test_remote_reads(fault, error, message):
    check(read_from_peer, swapped_pairs, fault, error, message, cubes=4)


@pytest.mark.parametrize("fault", ["not published", "not acquired"])
def test_a_remote_write_needs_cluster_scope_on_both_sides(fault):
    @cj.kernel(cluster=2)
    def write_to_peer(x, out, fault):
        i, peer = cj.ABSOLUTE_POS, 1 - cj.cluster_rank()
        tile, barrier = cj.shared(UNITS, cj.i32), cj.Barrier(UNITS)
        cj.remote(tile, peer)[cj.UNIT_POS] = x[i]
        cj.remote(barrier, peer).arrive(publish=fault != "not published")
        barrier.wait_parity(0, remote_data=fault != "not acquired")
        out[i] = tile[cj.UNIT_POS]

    check(write_to_peer, swapped_pairs, fault, cj.RaceError, "publishes remote data", cubes=2)


def test_a_cube_must_wait_for_what_a_peer_multicasts_to_it(sim):
    @cj.kernel(cluster=2)
    def spread(x_map, out, waiting):
        tile, barrier = cj.shared_for(x_map), cj.Barrier(1)
        if cj.UNIT_POS == 0:
            barrier.arrive_and_expect_tx(x_map.box_bytes)
            if cj.cluster_rank() == 0:
                barrier.tma_load(x_map, tile, 0, multicast=3)
        if cj.cluster_rank() < waiting:
            barrier.wait_parity(0)
            out[cj.CUBE_POS, cj.UNIT_POS] = tile[cj.UNIT_POS]

    x, out = sim.array(np.arange(UNITS, dtype=np.int32)), sim.zeros((2, UNITS), cj.i32)
    spread[2, UNITS](cj.TensorMap.tiled(x, UNITS), out, 2)
    assert (out.numpy() == np.arange(UNITS)).all()
    with pytest.raises(cj.KernelError, match="that of unit 0 of cube 1 may be gone when the copy engine"):
        spread[2, UNITS](cj.TensorMap.tiled(x, UNITS), out, 1)


def test_cluster_scope_spans_a_cluster_of_any_shape():
    @cj.kernel(cluster=(1, 2))
    def count(totals, by_column):
        cj.atomic.add(totals, cj.CUBE_POS_X if by_column else cj.CUBE_POS_Y, 1, scope="cluster")

    totals = np.zeros(3, np.int32)
    count[(3, 2), 1](totals, True)
    assert totals.tolist() == [2, 2, 2]
    with pytest.raises(cj.RaceError, match=r"cube \([12], 0\)"):
        count[(3, 2), 1](totals, False)


@pytest.mark.parametrize("instruction", [instructions.LOAD_MATRIX, instructions.COPY_ASYNC], ids=str)
def test_a_misaligned_instruction(sim, instruction):
    def shift_address(program, target):
        for op in program.body.walk():
            if op.code is ops.INSTRUCTION and op.attr.instruction is instruction:
                op.args[0] = program.params[-1].value

    @cj.kernel
    def load(x, offset):
        tile = cj.shared((16, 16), cj.f16)
        cj.copy_async(cj.vectorized(x, 8), cj.vectorized(tile, 8), divmod(cj.UNIT_POS, 2))
        cj.commit_copies()
        cj.wait_copies()
        cj.sync_plane()
        cj.mma.fragment("a", (16, 8, 16), cj.f16).load(tile)

    with Simulator(passes=shift_address) as device:
        with pytest.raises(cj.KernelError, match=r"Misaligned access: .* tile\[0, 4\] .* multiple of 16"):
            load[1, 32](device.zeros((16, 16), cj.f16), 4)


def test_a_warpgroup_must_be_full():
    @cj.kernel
    def give_up_registers():
        cj.set_max_registers(40)

    with pytest.raises(cj.KernelError, match="that of unit 128 of cube 0 has only 32 units"):
        give_up_registers[1, 160]()


@pytest.mark.parametrize(
    ("fault", "message"), [("ids", "unit 1 of cube 0 names another"), ("sizes", "waiting for 96 units")]
)
def test_units_must_agree_on_a_named_barrier(fault, message):
    @cj.kernel
    def meet():
        if cj.PLANE_POS == 0:
            cj.sync_named(1 + cj.UNIT_POS % 2 if fault == "ids" else 1, 96)
        else:
            cj.sync_named(1, 64)

    with pytest.raises(cj.KernelError, match=message):
        meet[1, 96]()


def test_a_peer_must_have_started_before_it_is_written():
    @cj.kernel(cluster=2)
    def greet():
        cj.remote(cj.shared(32, cj.i32), 1 - cj.cluster_rank())[cj.UNIT_POS] = 1
        cj.sync_cluster()

    with pytest.raises(cj.KernelError, match="may not have started"):
        greet[2, 32]()
