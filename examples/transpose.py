"""A transpose through shared memory, so that a plane both reads and writes consecutive addresses."""

import numpy as np

import cubejit as cj

TILE, ROWS = 32, 8  # a cube of TILE x ROWS units moves a square of TILE x TILE elements


@cj.kernel
def transpose(x: cj.Tensor, out: cj.Tensor):
    tile = cj.shared((TILE, TILE + 1), x.dtype)  # the spare column spreads a column over the banks
    top, left = cj.CUBE_POS_Y * TILE, cj.CUBE_POS_X * TILE
    lane = cj.UNIT_POS_X
    rows = [cj.UNIT_POS_Y + k for k in cj.unroll(range(0, TILE, ROWS))]

    # At the edges, the checked forms read 0 and skip the write.
    for row in rows:
        tile[row, lane] = x.read_checked((top + row, left + lane))
    cj.sync_cube()
    for row in rows:
        out.write_checked((left + row, top + lane), tile[lane, row])


def main(n=1000):
    height, width = n, n + 37
    x = np.random.default_rng(0).random((height, width), np.float32)
    out = np.empty((width, height), np.float32)
    transpose[(cj.div_ceil(width, TILE), cj.div_ceil(height, TILE)), (TILE, ROWS)](x, out)

    np.testing.assert_array_equal(out, x.T)
    print(f"The transpose of {height:,} x {width:,} numbers on {cj.device().name} matches NumPy.")


if __name__ == "__main__":
    main()
