"""A convolution as a tiled matrix product, whose left operand is unfolded from the images as it is read."""

import numpy as np

import cubejit as cj

TILE, LANES = 16, 4  # a cube computes TILE pixels x TILE filters, and a unit LANES filters of one pixel


@cj.kernel
def convolve(x: cj.Tensor, layout: cj.Im2colLayout, weights: cj.Tensor, out: cj.Tensor):
    """`x` has its channels last, `weights` is (taps x channels, filters) and `out` (pixels, filters)."""
    top, across = cj.CUBE_POS_X * TILE, cj.CUBE_POS_Y * (TILE // LANES) + cj.UNIT_POS_X
    reader = cj.Im2colReader(cj.vectorized(x, LANES), layout, tile=(TILE, TILE), m_offset=top)
    left = cj.shared((TILE, TILE), x.dtype)
    right = cj.vectorized(cj.shared((TILE, TILE), x.dtype), LANES)
    row, column = cj.UNIT_POS_Y, cj.UNIT_POS_X

    total = 0.0
    for first in range(0, layout.shape[1], TILE):
        # Both give 0 past their ends, and the reader also in the padding.
        cj.vectorized(left, LANES)[row, column] = reader.load_simple(0, 0, cj.UNIT_POS)
        right[row, column] = cj.vectorized(weights, LANES).read_checked((first + row, across))
        cj.sync_cube()
        for k in range(TILE):
            total += left[row, k] * right[k, column]
        cj.sync_cube()
        reader.update_view(TILE)
    cj.vectorized(out, LANES).write_checked((top + row, across), total)


def main(n=64):
    rng, channels, filters = np.random.default_rng(0), 12, 20
    x = rng.standard_normal((2, n, n + 3, channels), np.float32)
    w = rng.standard_normal((3, 3, channels, filters), np.float32)
    layout = cj.Im2colLayout(x.shape, w.shape[:2], stride=2, padding=1)
    out = np.empty((layout.shape[0], filters), np.float32)
    cubes = cj.div_ceil(len(out), TILE), cj.div_ceil(filters, TILE)
    convolve[cubes, (TILE // LANES, TILE)](x, layout, w.reshape(-1, filters), out)

    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:2], (1, 2))[:, ::2, ::2]
    np.testing.assert_allclose(out, np.einsum("nyxcij,ijcf->nyxf", windows, w).reshape(out.shape), atol=1e-4)
    print(f"A convolution of {n} x {n + 3} images on {cj.device().name} matches NumPy.")


if __name__ == "__main__":
    main()
