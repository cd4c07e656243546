"""A prefix sum in one pass, by decoupled look-back.

Each cube sums a tile and publishes that sum at once. It then walks back over the earlier tiles, adding their
sums, until it meets one that already knows its whole prefix.
"""

import numpy as np

import cubejit as cj

UNITS, ITEMS = 256, 8  # a tile has ITEMS consecutive numbers for each unit
PENDING, TILE_SUM, PREFIX_SUM = range(3)


@cj.func
def publish(records, tile, state, total):
    """One word holds both, so nobody sees a state without its total and no fence is needed."""
    cj.atomic.store(records, tile, cj.u64(state) << 32 | cj.u32(total))


@cj.func
def look_back(records, tile, tile_sum):
    """The sum of all the tiles before this one."""
    publish(records, tile, TILE_SUM, tile_sum)
    before, earlier = cj.u32(0), tile - 1
    while earlier >= 0:
        record = cj.atomic.load(records, earlier)
        if record >> 32 == PENDING:
            continue
        before += cj.u32(record)
        if record >> 32 == PREFIX_SUM:
            break
        earlier -= 1
    publish(records, tile, PREFIX_SUM, before + tile_sum)
    return before


@cj.kernel
def scan(x: cj.Tensor, out: cj.Tensor, records: cj.Tensor, next_tile: cj.Tensor):
    # Tiles are handed out as cubes start, so a cube only ever waits for one that is running.
    tile, before_tile = cj.shared((), cj.i32), cj.shared((), cj.u32)
    if cj.UNIT_POS == 0:
        tile[()] = cj.atomic.add(next_tile, 0, 1)
    cj.sync_cube()

    start = (int(tile[()]) * UNITS + cj.UNIT_POS) * ITEMS
    items = [x.read_checked(start + k) for k in cj.unroll(range(ITEMS))]
    unit_sum = sum(items)
    total = cj.cube.exclusive_sum(unit_sum)
    if cj.UNIT_POS == UNITS - 1:
        before_tile[()] = look_back(records, tile[()], total + unit_sum)
    cj.sync_cube()

    total += before_tile[()]
    for k, item in enumerate(items):
        total += item
        out.write_checked(start + k, total)


def main(n=1_000_003):
    x = np.random.default_rng(0).integers(0, 1000, n, np.uint32)
    out = np.empty_like(x)
    tiles = cj.div_ceil(n, UNITS * ITEMS)
    scan[tiles, UNITS](x, out, np.full(tiles, PENDING, np.uint64), np.zeros(1, np.int32))

    np.testing.assert_array_equal(out, np.cumsum(x, dtype=np.uint32))
    print(f"The prefix sum of {n:,} numbers on {cj.device().name} matches NumPy.")


if __name__ == "__main__":
    main()
