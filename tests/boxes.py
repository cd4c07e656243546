"""Copies by the copy engine in each of its modes, and NumPy's account of what they bring."""

import dataclasses
import itertools

import numpy as np

import cubejit as cj


@dataclasses.dataclass(frozen=True)
class Tiled:
    shape: tuple
    dtype: str
    box: tuple
    places: list
    swizzle: int | None = None
    stride: tuple | int = 1
    nan_fill: bool = False

    def map(self, x):
        return cj.TensorMap.tiled(x, self.box, self.swizzle, stride=self.stride, nan_fill=self.nan_fill)

    def expected(self, x, place):
        steps = [*np.broadcast_to(self.stride, x.ndim - 1), 1]
        ranges = [range(k, k + side, step) for k, side, step in zip(place, self.box, steps, strict=True)]
        items = [item_at(x, at, np.nan if self.nan_fill else 0) for at in itertools.product(*ranges)]
        return np.array(items, x.dtype).reshape([len(each) for each in ranges])


@dataclasses.dataclass(frozen=True)
class Im2col:
    shape: tuple
    dtype: str
    lower: tuple
    upper: tuple
    stride: tuple
    channels: int
    pixels: int
    places: list  # the window's origin, then the filter tap
    swizzle: int | None = None

    def map(self, x):
        return cj.TensorMap.im2col(
            x, self.lower, self.upper, self.channels, self.pixels, stride=self.stride, swizzle=self.swizzle
        )

    def expected(self, x, place):
        (*first, channel), tap = place[: x.ndim], (0, *place[x.ndim :])
        along = map(range, self.lower, np.add(x.shape[1:-1], self.upper), self.stride)
        origins = list(itertools.product(range(len(x) + self.pixels), *along))
        taken = origins[origins.index(tuple(first)) :][: self.pixels]
        channels = range(channel, channel + self.channels)
        return np.array([[item_at(x, (*np.add(at, tap), c), 0) for c in channels] for at in taken], x.dtype)


def item_at(x, at, outside):
    return x[at] if all(0 <= k < size for k, size in zip(at, x.shape, strict=True)) else outside


LOADS = {
    "1-d": Tiled((100,), "float32", (24,), [(0,), (88,), (-8,), (400,)]),
    "2-d": Tiled((20, 48), "uint8", (5, 32), [(3, 16), (-2, -16), (18, 32)]),
    "3-d": Tiled((3, 5, 6), "float64", (2, 3, 4), [(0, 1, 2), (2, -1, 4)]),
    "4-d": Tiled((2, 3, 4, 8), "int32", (2, 2, 3, 4), [(0, 1, 1, 4), (-1, 2, 2, 0)]),
    "5-d": Tiled((2, 3, 2, 3, 16), "int16", (2, 2, 1, 3, 8), [(0, 1, 1, 0, 8), (1, -1, 0, 1, 0)]),
    "strided": Tiled((9, 11, 8), "float32", (5, 8, 4), [(1, 2, 4), (-1, 6, 0)], stride=(2, 3)),
    "NaN outside": Tiled((6, 8), "float16", (4, 16), [(4, 0)], nan_fill=True),
    "swizzle 32": Tiled((20, 32), "float16", (12, 16), [(0, 16), (11, 8)], swizzle=32),
    "swizzle 64": Tiled((20, 32), "float32", (10, 16), [(0, 16), (15, -4)], swizzle=64),
    "swizzle 128": Tiled((2, 9, 72), "uint16", (2, 5, 64), [(0, 0, 8), (1, 6, 16)], swizzle=128),
    "im2col 3-d": Im2col((3, 7, 16), "float16", (-2,), (-1,), (1,), 8, 11, [(0, -2, 0, 0), (2, 3, 8, 2)]),
    "im2col 4-d": Im2col(
        *((2, 5, 6, 8), "float32", (-1, -2), (-2, 0), (1, 1), 8, 21),
        places=[(0, -1, -2, 0, 0, 0), (0, 2, 1, 4, 2, 1)],
        swizzle=32,
    ),
    "im2col 4-d strided": Im2col(
        *((2, 8, 9, 64), "uint16", (0, -1), (-2, -1), (2, 3), 64, 13),
        places=[(0, 0, -1, 0, 1, 2), (1, 2, 5, 0, 2, 0)],
        swizzle=128,
    ),
    "im2col 5-d": Im2col(
        *((2, 3, 4, 5, 16), "int32", (0, -1, -2), (-1, 0, -3), (1, 2, 1), 16, 30),
        places=[(0, 0, -1, -2, 0, 0, 0, 0), (0, 1, 1, 0, 0, 1, 2, 3)],
        swizzle=64,
    ),
}


def array_for(case):
    return (np.arange(np.prod(case.shape)) % 2039 + 1).astype(case.dtype).reshape(case.shape)


@cj.kernel
def load_boxes(map, places, boxes, raw):
    """Gives each box as indexing shows it, and as it lies in shared memory."""
    tiles, bar = cj.shared_for(map, len(places)), cj.Barrier(1)
    if cj.UNIT_POS == 0:
        bar.arrive_and_expect_tx(len(places) * map.box_bytes)
        for k in range(len(places)):
            place = list(places[k])
            if len(place) == map.ndim:
                bar.tma_load(map, tiles[k], place)
            else:
                bar.tma_load_im2col(map, tiles[k], place[: map.ndim], place[map.ndim :])
    bar.wait_parity(0)
    for i in range(cj.UNIT_POS, boxes.size, cj.CUBE_DIM):
        boxes.flat[i] = tiles.flat[i]
        raw.flat[i] = dataclasses.replace(tiles, swizzle=None).flat[i]


def load(case):
    map = case.map(array_for(case))
    boxes, raw = np.zeros((2, len(case.places), *map.box), case.dtype)
    load_boxes[1, 64](map, cj.static(np.array(case.places)), boxes, raw)
    return boxes, raw
