"""What the matrix instructions leave in each lane's registers, and in shared memory.

The probes issue bare instructions on scattered numbers, so they assume no layout. The sums are exact.
"""

from functools import partial

import numpy as np

import cubejit as cj
from cubejit.ir import instructions
from cubejit.lang.special import issue, result

HALVES, BYTES = [(cj.f16, cj.f16), (cj.bf16, cj.bf16)], [(cj.i8, cj.u8), (cj.u8, cj.i8), (cj.e4m3, cj.e5m2)]
PAIRS = [*HALVES, *BYTES, (cj.tf32, cj.tf32)]
SWIZZLES = {"none": 0, "128": 1, "64": 2, "32": 3}
TILE_BYTES, COLUMNS = 32768, 40


def scattered(shape, dtype, salt):
    """Integers from -4 to 3 with no pattern, the same in any NumPy. A tf32 has bits that must be cut off."""
    mixed = (np.arange(np.prod(shape), dtype=np.uint32) + (salt << 20)) * np.uint32(0x9E3779B1)
    numbers = ((mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 29).astype(np.int32).reshape(shape) - 4
    return (numbers * (1 + 3 * 2.0**-12) if dtype is cj.tf32 else numbers).astype(dtype.dtype)


def words(lanes, count, dtype, salt):
    if dtype is cj.f64:
        return cj.static(scattered((lanes, count), dtype, salt))
    return cj.static(scattered((lanes, count * 4 // dtype.size), dtype, salt).view(np.uint32))


def sum_type(dtype):
    return cj.i32 if dtype.is_integer else cj.f64 if dtype is cj.f64 else cj.f32


@cj.kernel
def _mma(a, b, sums, types):
    lane = cj.UNIT_POS
    op = issue(instructions.MMA, (), *a[lane], *b[lane], *sums[lane], a=types[0], b=types[1])
    sums[lane] = [result(op, sums.dtype) for _ in range(4)]


def mma(a, b):
    sums = scattered((32, 4), sum_type(a), 3)
    _mma[1, 32](words(32, 4, a, 1), words(32, 2, b, 2), cj.static(sums), (a, b))
    return sums


@cj.kernel
def _move(memory, registers, transpose: cj.Const[bool], stores: cj.Const[bool]):
    lane, rows = cj.UNIT_POS, cj.shared((32, 8), cj.u16)
    rows[lane] = memory[lane]
    cj.sync_cube()
    place = rows.buffer, (lane * 13 + 5) % 32 * 8
    if stores:
        issue(instructions.STORE_MATRIX, [place], *registers[lane], transpose=transpose)
    else:
        op = issue(instructions.LOAD_MATRIX, [place], transpose=transpose)
        registers[lane] = [result(op, cj.u32) for _ in cj.unroll(range(registers.shape[1]))]
    cj.sync_cube()
    memory[lane] = rows[lane]


def move(count, transpose, stores):
    memory = np.arange(256, dtype=np.uint16).reshape(32, 8)
    registers = np.arange(1000, 1000 + 64 * count, dtype=np.uint16).view(np.uint32).reshape(32, count)
    _move[1, 32](memory, cj.static(registers), transpose, stores)
    return memory if stores else registers


@cj.kernel
def _wgmma(a, b, held, sums, descriptors, types, transpose: cj.Const[bool]):
    """`descriptors` count their addresses from the beginning of each tile."""
    tiles, operands = [cj.shared(len(x), x.dtype, align=1024) for x in (a, b)], []
    for k, (tile, x) in enumerate(zip(tiles, (a, b), strict=True)):
        for i in range(cj.UNIT_POS, len(x) // 8, cj.CUBE_DIM):
            cj.vectorized(tile, 8)[i] = cj.vectorized(x, 8)[i]
        address = result(issue(instructions.SHARED_ADDRESS, [(tile.buffer, 0)]), cj.u32)
        operands.append([descriptors[k] + cj.u64(address >> 4 & 0x3FFF)])
    left = operands[0] if held is None else list(held[cj.UNIT_POS])
    acc = cj.local(sums.shape[1], sums.dtype)
    for e in cj.unroll(range(len(acc))):
        acc[e] = sums[cj.UNIT_POS, e]
    cj.tma.fence()
    cj.sync_cube()
    issue(instructions.WGMMA_FENCE, keeps=[acc.buffer])
    issue(
        *(instructions.WGMMA, [(acc.buffer, 0)], *left, *operands[1], cj.bool_(True)),
        keeps=[tile.buffer for tile in tiles],
        n=2 * len(acc),
        a=types[0],
        b=types[1],
        transpose_a=transpose and held is None,
        transpose_b=transpose,
    )
    issue(instructions.WGMMA_COMMIT)
    issue(instructions.WGMMA_WAIT, keeps=[acc.buffer], pending=0)
    for e in cj.unroll(range(len(acc))):
        sums[cj.UNIT_POS, e] = acc[e]


def wgmma(a, b, swizzle="128", transpose=False, in_registers=False, start=0):
    """The two strides leave gaps, and differ, so that each shows where it counts."""
    tiles = [scattered(TILE_BYTES // dtype.size, dtype, salt) for salt, dtype in enumerate((a, b))]
    descriptor = start >> 4 | 3072 >> 4 << 16 | 2048 >> 4 << 32 | SWIZZLES[swizzle] << 62
    sums = scattered((128, (32 if a.is_integer else COLUMNS) // 2), sum_type(a), 3)
    held = words(128, 4, a, 4) if in_registers else None
    descriptors = np.array([descriptor] * 2, np.uint64)
    _wgmma[1, 128](*map(cj.static, tiles), held, cj.static(sums), descriptors, (a, b), transpose)
    return sums


PROBES = {f"mma {a} {b}": partial(mma, a, b) for a, b in [*PAIRS, (cj.f64, cj.f64)]}
for count in 1, 2, 4:
    for transpose in False, True:
        for name, stores in ("ldmatrix", False), ("stmatrix", True):
            PROBES[f"{name} x{count}{' transposed' * transpose}"] = partial(move, count, transpose, stores)
for a, b in PAIRS:
    PROBES[f"wgmma {a} {b}"] = partial(wgmma, a, b)
    PROBES[f"wgmma {a} in registers {b}"] = partial(wgmma, a, b, in_registers=True)
for swizzle in SWIZZLES:
    for transpose in False, True:
        for start in 0, 1024 + 16, 640 + 96:
            name = f"wgmma swizzle {swizzle}{' transposed' * transpose} from {start}"
            PROBES[name] = partial(wgmma, cj.f16, cj.f16, swizzle, transpose, start=start)
