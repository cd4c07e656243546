"""A histogram of bytes. Each cube counts in shared memory, where atomics are cheap, then adds it all."""

import numpy as np

import cubejit as cj

BINS = 256


@cj.kernel
def histogram(data: cj.Tensor, counts: cj.Tensor):
    own_bins = range(cj.UNIT_POS, BINS, cj.CUBE_DIM)
    partial = cj.shared(BINS, counts.dtype)
    for b in own_bins:
        partial[b] = 0
    cj.sync_cube()

    for i in range(cj.ABSOLUTE_POS, len(data), cj.CUBE_COUNT * cj.CUBE_DIM):
        cj.atomic.add(partial, data[i], 1)
    cj.sync_cube()

    for b in own_bins:
        cj.atomic.add(counts, b, partial[b])


def main(n=1_000_003):
    data = np.random.default_rng(0).binomial(BINS - 1, 0.5, n).astype(np.uint8)
    counts = np.zeros(BINS, np.uint32)
    cubes = min(cj.div_ceil(n, 4096), 8 * cj.device().target.processors)
    histogram[cubes, 256](data, counts)

    np.testing.assert_array_equal(counts, np.bincount(data, minlength=BINS))
    print(f"The histogram of {n:,} bytes on {cj.device().name} matches NumPy.")


if __name__ == "__main__":
    main()
