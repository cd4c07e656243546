"""A warp-specialised matmul for Hopper, from the library's parts: out = a @ b.T.

One unit feeds tiles to shared memory with the copy engine while two warpgroups multiply them. With no H100
at hand it runs on the simulator.
"""

import numpy as np

import cubejit as cj
from cubejit.ops.parts import Pipeline, TileScheduler, TileWriter, TmaLoader

TILE_M, TILE_N, STAGES = 128, 256, 4
GROUP = 128  # units in a warpgroup
CLUSTER = 2  # cubes, one below the other: they need the same tile of b, and each loads half


@cj.kernel(cluster=CLUSTER)
def multiply(a: cj.Tensor, b: cj.Tensor, out: cj.Tensor):
    left = TmaLoader(a, TILE_M, STAGES)
    right = TmaLoader(b, TILE_N, STAGES, shared=True)
    writer = TileWriter(out, TILE_N, planes=8)
    pipeline = Pipeline(STAGES, readers=8)
    tiles = TileScheduler(out.shape, (TILE_M, TILE_N))  # a cube stays, and takes one tile after another
    group = cj.UNIT_POS // GROUP

    if group == 2:
        cj.set_max_registers(40)  # the producer leaves its registers to the accumulators
        if cj.UNIT_POS == 2 * GROUP:
            for turn in tiles.turns():
                tile = tiles[turn]
                for k in range(0, a.shape[1], left.depth):
                    stage, full = pipeline.acquire(left.nbytes + right.nbytes)
                    left.load(full, stage, (), tile.row, k)
                    right.load(full, stage, (), tile.column, k)
            pipeline.close()
    else:
        cj.set_max_registers(232)
        acc = cj.wgmma.accumulator((TILE_M // 2, TILE_N))
        top = group * TILE_M // 2

        def start_next_stage(accumulate):
            stage = pipeline.wait()
            cj.wgmma.execute(left.left(stage, top, TILE_M // 2), right.right(stage), acc, accumulate)
            cj.wgmma.commit()
            return stage

        for turn in tiles.turns():
            previous = start_next_stage(accumulate=False)
            for _ in range(left.depth, a.shape[1], left.depth):
                stage = start_next_stage(accumulate=True)
                cj.wgmma.wait(pending=1)  # the tensor cores stay busy with this stage; the last one is done
                pipeline.release(previous)
                previous = stage
            cj.wgmma.wait()
            pipeline.release(previous)
            tile = tiles[turn]
            writer.write(acc, (tile.row + top, tile.column))
        writer.close()


def matmul(a, b, out, device):
    """The rows of all three must start at multiples of 16 bytes."""
    m, n = out.shape
    clusters = cj.div_ceil(m, CLUSTER * TILE_M) * cj.div_ceil(n, TILE_N)
    cubes = CLUSTER * min(clusters, device.target.processors // CLUSTER)
    multiply[cubes, 3 * GROUP](a, b, out)


def main(n=200):
    device = cj.device() if cj.device().target.has("wgmma") else cj.device("sim")
    a, b = np.random.default_rng(0).standard_normal((2, n, n)).astype(np.float16)
    out = np.empty((n, n), np.float16)
    with device:
        matmul(a, b, out, device)

    np.testing.assert_allclose(out, a.astype(np.float64) @ b.T, rtol=1e-3, atol=1e-2)
    print(f"A product of {n:,} x {n:,} matrices on {device.name} matches NumPy.")


if __name__ == "__main__":
    main()
