"""Kernels of any size, each large in its own way. They take an f32 array of 64 rows, and their size."""

import cubejit as cj


@cj.kernel
def arithmetic(x, size: cj.Const[int]):
    value = x[0, cj.UNIT_POS]
    for k in cj.unroll(range(size // 2)):
        value = value * value + k
    x[0, cj.UNIT_POS] = value


@cj.kernel
def loads(x, size: cj.Const[int]):
    x[0, cj.UNIT_POS] = sum([x[1, cj.UNIT_POS + k] for k in range(size // 8)])


@cj.kernel
def stores(x, size: cj.Const[int]):
    for k in cj.unroll(range(size // 8)):
        x[k, cj.UNIT_POS] = k


@cj.kernel
def branches(x, size: cj.Const[int]):
    value = x[0, cj.UNIT_POS]
    for k in cj.unroll(range(size // 14)):
        if value > k:
            x[1, cj.UNIT_POS] = value = value - 1


@cj.kernel
def exits(x, size: cj.Const[int]):
    value = x[0, cj.UNIT_POS]
    for k in cj.unroll(range(size // 12)):
        if value == k:
            return
        x[1, cj.UNIT_POS] = k


@cj.kernel
def loops(x, size: cj.Const[int]):
    value = x[0, cj.UNIT_POS]
    for k in cj.unroll(range(size // 20)):
        for row in range(len(x)):
            value = value * k + x[row, cj.UNIT_POS]
    x[0, cj.UNIT_POS] = value


@cj.kernel
def barriers(x, size: cj.Const[int]):
    value, tile = x[0, cj.UNIT_POS], cj.shared((2, cj.CUBE_DIM), cj.f32)
    for k in cj.unroll(range(size // 14)):
        tile[k % 2, cj.UNIT_POS] = value
        cj.sync_cube()
        value += tile[k % 2, (cj.UNIT_POS + k) % cj.CUBE_DIM]
    x[0, cj.UNIT_POS] = value


@cj.kernel
def accumulators(x, size: cj.Const[int]):
    totals = [cj.f32(0)] * (size // 6)
    for row in range(len(x)):
        value = x[row, cj.UNIT_POS]
        for k in cj.unroll(range(len(totals))):
            totals[k] += value * k
    x[0, cj.UNIT_POS] = sum(totals)


@cj.func
def _nest(x, value, depth):
    if depth == 0:
        return value + x[1, cj.UNIT_POS]
    for _ in range(len(x)):
        value = _nest(x, value, depth - 1)
    return value


@cj.kernel
def nested_loops(x, size: cj.Const[int]):
    x[0, cj.UNIT_POS] = _nest(x, 0, size // 120)


KERNELS = [arithmetic, loads, stores, branches, exits, loops, barriers, accumulators, nested_loops]
