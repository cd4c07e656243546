"""Small groups on mma.sync. A plane's 16 filters make a block-diagonal matrix for each tap.

A cube keeps its filters, and takes tiles of pixels with their halos through shared memory in turn. The
images lie side by side, with their padding between them, so that narrow ones fill a tile too.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions.depthwise_arrays import CHANNELS, COLUMNS, ROWS, Axis, Flat
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel

SIDE = 16  # the columns of a tile, and the filters of a plane
VECTOR = 8  # elements; also what a pixel is padded by, to spread pixels over the banks


@dataclass(frozen=True)
class Tiling:
    down: Axis
    across: Axis
    group: int  # its filters, and its channels
    planes: int
    rows: int
    together: int  # rows that share their reads of shared memory

    @property
    def channels(self) -> int:
        return SIDE * self.planes

    @property
    def depth(self) -> int:
        """The channels that a plane reads."""
        return max(SIDE, self.group)

    @property
    def halo(self) -> tuple[int, int]:
        return self.down.reach(self.rows), self.across.reach(SIDE)

    @property
    def shared_bytes(self) -> int:
        return 2 * (self.halo[0] * self.halo[1] + self.rows * SIDE) * (self.channels + VECTOR)

    def taps(self) -> Iterator[tuple[int, int]]:
        return itertools.product(range(self.down.taps), range(self.across.taps))

    def uses(self) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """For each row and first column of x: the rows of y, and the numbers of the taps, that meet it."""
        found: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for row, (tap, (i, j)) in itertools.product(range(self.together), enumerate(self.taps())):
            place = row * self.down.stride + i * self.down.dilation, j * self.across.dilation
            found.setdefault(place, []).append((row, tap))
        return dict(sorted(found.items()))


@cj.struct(frozen=True)
class Work:
    blocks: cj.FastDivmod  # of channels, one for each cube
    down: cj.FastDivmod  # tiles
    periods: tuple[cj.FastDivmod, cj.FastDivmod]  # of x and y, in columns
    tiles: Any
    turns: Any  # cubes that share a block
    channels: Any
    padding: tuple[Any, Any]


@cj.struct(init=False)
class _Tile:
    """Pixels of an array, with the cube's channels, in shared memory. Outside the array there are zeros."""

    array: Flat
    first: Any  # channel
    period: cj.FastDivmod
    padding: tuple[Any, Any]
    strides: cj.Const[tuple[int, int]]
    padded: cj.Tensor

    def __init__(self, array: Flat, is_x: bool, first: Any, work: Work, tiling: Tiling) -> None:
        self.array, self.first, self.period = array, first, work.periods[not is_x]
        self.padding = work.padding if is_x else (0, 0)
        self.strides = (tiling.down.stride, tiling.across.stride) if is_x else (1, 1)
        shape = tiling.halo if is_x else (tiling.rows, SIDE)
        self.padded = cj.shared((*shape, tiling.channels + VECTOR), array.dtype).unchecked

    def move(self, corner: tuple[Any, Any], inwards: bool) -> None:
        """The tile that belongs to the one at `corner` of y."""
        (self._move_vectors if self.array.width == VECTOR else self._move_scalars)(corner, inwards)

    def _locate(self, corner: tuple[Any, Any], i: Any, j: Any, channel: Any) -> tuple[Any, Any, Any]:
        """A pixel's offset, its row, and whether its column exists."""
        image, column = map(cj.i32, divmod(cj.u32(corner[1] * self.strides[1] + j), self.period))
        x, row, column = (
            self.array,
            corner[0] * self.strides[0] + i - self.padding[0],
            column - self.padding[1],
        )
        return x.offset((image, 0, row, column, channel)), row, x.has(0, image) & x.has(COLUMNS, column)

    def _move_vectors(self, corner: tuple[Any, Any], inwards: bool) -> None:
        """Neighbouring units take neighbouring vectors of a pixel, and go down a column."""
        x, vectors, (rows, columns, length) = (
            self.array,
            cj.vectorized(self.padded, VECTOR),
            self.padded.shape,
        )
        own, vector = divmod(cj.i32(cj.UNIT_POS), length // VECTOR - 1)
        channel = self.first // VECTOR + vector
        for left in cj.unroll(range(0, columns, SIDE)):
            width = min(SIDE, columns - left)
            i, j = divmod(own, width)
            first, row, exists = self._locate(corner, i, left + j, channel)
            for down in cj.unroll(range(0, rows, SIDE // width)):
                offset, place = first + down * x.steps[ROWS], (i + down, left + j, vector)
                inside = exists & x.has(CHANNELS, channel) & x.has(ROWS, row + down)
                if not inwards:
                    x.store(offset, inside, vectors[place])
                elif i < min(SIDE // width, rows - down):
                    cj.copy_async(x.memory, vectors, cj.select(inside, offset, -1), place)

    def _move_scalars(self, corner: tuple[Any, Any], inwards: bool) -> None:
        """Neighbouring units take neighbouring pixels, as suits channels first."""
        x, (rows, columns, length) = self.array, self.padded.shape
        for task in range(cj.UNIT_POS, rows * columns * (length // SIDE), cj.CUBE_DIM):
            part, i, j = unravel(cj.i32(task), (length // SIDE, rows, columns))
            offset, row, exists = self._locate(corner, i, j, self.first + part * SIDE)
            held = cj.vectorized(self.padded[i, j, : length - VECTOR], SIDE)
            left = cj.select(exists & x.has(ROWS, row), x.shape[CHANNELS] - self.first - part * SIDE, 0)
            cells = [(x.moved(offset, (CHANNELS, k)), k < left) for k in range(SIDE)]
            if inwards:
                held[part] = cj.vector(*(x.read(*cell)[0] for cell in cells))
            else:
                for cell, value in zip(cells, held[part], strict=True):
                    x.write(*cell, [value])


class _Cube:
    def __init__(self, x: Flat, y: Flat, work: Work, tiling: Tiling) -> None:
        self.work, self.tiling = work, tiling
        self.turn, block = divmod(cj.u32(cj.CUBE_POS), work.blocks)
        first = cj.i32(block) * tiling.channels
        self.x, self.y = _Tile(x, True, first, work, tiling), _Tile(y, False, first, work, tiling)
        self.filter = first + cj.i32(cj.PLANE_POS) * SIDE  # the plane's first
        self.own_filters, self.own_channels = (
            cj.PLANE_POS * SIDE,
            cj.PLANE_POS * SIDE // tiling.depth * tiling.depth,
        )

    def corner(self, tile: Any) -> tuple[Any, Any]:
        across, down = map(cj.i32, divmod(cj.u32(tile), self.work.down))
        return down * self.tiling.rows, across * SIDE

    def read_x(self, fragment: cj.Fragment, row: Any, place: tuple[int, int]) -> None:
        pixels = self.x.padded[
            row * self.tiling.down.stride + place[0], place[1] :: self.tiling.across.stride
        ]
        fragment.load(pixels, (0, self.own_channels))

    def weight(self, tap: tuple[int, int], f: Any, channel: Any, width: int) -> tuple[tuple[Any, ...], Any]:
        """Which vector of `w` has an element of the plane's matrix, and whether it does."""
        group, f, channel = self.tiling.group, cj.i32(f), cj.i32(channel)
        exists = self.filter + f < self.work.channels
        for side in (
            {max(group, VECTOR), group} if group < SIDE else ()
        ):  # the first is known for each register
            exists &= f // side == channel // side
        return (self.filter + f, 0, *tap, channel % group // width), exists


def _await_tiles() -> None:
    cj.commit_copies()
    cj.wait_copies()
    cj.sync_cube()


def forward(x: Flat, w: Flat, y: Flat, work: Work, tiling: cj.Const[Tiling], epilogue: Epilogue) -> None:
    cube, shape = _Cube(x, y, work, tiling), (SIDE, SIDE, tiling.depth)
    cube.x.move(cube.corner(cube.turn), True)
    weights = [cj.mma.fragment("b", shape, x.dtype) for _ in tiling.taps()]
    for tap, matrix in zip(tiling.taps(), weights, strict=True):
        places = [cube.weight(tap, *matrix.coords(e)[::-1], w.width) for e in range(0, len(matrix), w.width)]
        matrix[:] = [
            v for place, exists in places for v in w.numbers(w.read(w.offset(place), exists), x.dtype)
        ]
    for tile in range(cube.turn, work.tiles, work.turns):
        _await_tiles()
        total = cj.f32(0)
        for row in range(0, tiling.rows, tiling.together):
            total += _forward_rows(cube, row, weights, epilogue)
        if tiling.group < SIDE and cj.plane.any(cj.isnan(total)):
            _forward_without_zeros(cube, w, epilogue)
        cj.sync_cube()
        if tile + work.turns < work.tiles:
            cube.x.move(cube.corner(tile + work.turns), True)
        cube.y.move(cube.corner(tile), False)


def _forward_rows(cube: _Cube, row: Any, weights: list[cj.Fragment], epilogue: Epilogue) -> Any:
    """Gives the sum of the lane's sums."""
    tiling, dtype = cube.tiling, cube.y.array.dtype
    shape = SIDE, SIDE, tiling.depth
    pixels, results = cj.mma.fragment("a", shape, cube.x.array.dtype), cj.mma.fragment("acc", shape, dtype)
    sums = [cj.mma.fragment("acc", shape, cj.f32) for _ in range(tiling.together)]
    for place, uses in tiling.uses().items():
        cube.read_x(pixels, row, place)
        for k, tap in uses:
            cj.mma.execute(pixels, weights[tap], sums[k])
    for k, acc in enumerate(sums):
        results[:] = [
            cj.cast(epilogue(v, (cube.filter + acc.coords(e)[1],)), dtype) for e, v in enumerate(acc)
        ]
        results.store(cube.y.padded[row + k], (0, cube.own_filters))
    return sum(sum(acc) for acc in sums)


@cj.func
def _forward_without_zeros(cube: _Cube, w: Flat, epilogue: Epilogue) -> None:
    """The matrix's zeros spread an infinity or a NaN to other groups, so such a tile is computed again."""
    tiling, down, across = cube.tiling, cube.tiling.down, cube.tiling.across
    cj.sync_plane()
    for number in range(cj.UNIT_POS_PLANE, tiling.rows * SIDE * SIDE, cj.PLANE_DIM):
        (row, column), f, total = divmod(number // SIDE, SIDE), number % SIDE, cj.f32(0)
        for term in range(down.taps * across.taps * w.shape[CHANNELS] * w.width):
            (i, j), c = divmod(term // tiling.group, across.taps), f - f % tiling.group + term % tiling.group
            place, exists = cube.weight((i, j), f, c, w.width)
            pixel = row * down.stride + i * down.dilation, column * across.stride + j * across.dilation
            weight = w.numbers(w.read(w.offset(place), exists), cj.f32)[c % w.width]
            total += cj.f32(cube.x.padded[*pixel, cube.own_channels + c]) * weight
        result = cj.cast(epilogue(total, (cube.filter + f,)), cube.y.array.dtype)
        cube.y.padded[row, column, cube.own_filters + f] = result


def of_weights(x: Flat, parts: Flat, y: Flat, work: Work, tiling: cj.Const[Tiling]) -> None:
    """A cube sums over the tiles of its turns, into one of the (*w.shape, parts)."""
    cj.allow_next()
    cube, shape = _Cube(x, y, work, tiling), (SIDE, tiling.depth, SIDE)
    sums = [cj.mma.fragment("acc", shape, cj.f32) for _ in tiling.taps()]
    for tile in range(cube.turn, work.tiles, work.turns):
        cube.x.move(cube.corner(tile), True)
        cube.y.move(cube.corner(tile), True)
        _await_tiles()
        for row in range(0, tiling.rows, tiling.together):
            _add_rows(cube, row, sums)
        cj.sync_cube()
    for tap, acc in zip(tiling.taps(), sums, strict=True):
        for e in cj.unroll(range(0, len(acc), parts.width)):
            place, exists = cube.weight(tap, *acc.coords(e), parts.width)
            parts.write(parts.offset((*place, cj.i32(cube.turn))), exists, acc[e : e + parts.width])


def _add_rows(cube: _Cube, row: Any, sums: list[cj.Fragment]) -> None:
    shape, dtype = (SIDE, cube.tiling.depth, SIDE), cube.x.array.dtype
    gradients = [cj.mma.fragment("a", shape, dtype) for _ in range(cube.tiling.together)]
    for k, gradient in enumerate(gradients):
        gradient.load(cube.y.padded[row + k].T, (cube.own_filters, 0))
    pixels = cj.mma.fragment("b", shape, dtype)
    for place, uses in cube.tiling.uses().items():
        cube.read_x(pixels, row, place)
        for k, tap in uses:
            cj.mma.execute(gradients[k], pixels, sums[tap])
