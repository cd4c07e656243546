"""Kernels on an NVIDIA GPU, with bounds checks on, beside PyTorch and the same kernels in CUDA C++.

    python benchmarks/cuda_kernels.py [part of a workload's name ...]

Needs PyTorch and CuPy. Every result is compared with PyTorch's before it is timed.
"""

import math
import runpy
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import OURS, print_ratios

import cubejit as cj

TILE, TILE_ROWS = 32, 8
BINS, CUBE = 256, 256


@cj.kernel
def gelu(x: cj.Tensor, out: cj.Tensor):
    i = cj.ABSOLUTE_POS
    out[i] = x[i] * (1 + cj.erf(x[i] / math.sqrt(2))) / 2


@cj.kernel
def axpy(a: float, x: cj.Tensor, y: cj.Tensor, out: cj.Tensor):
    at = cj.position()
    out[at] = a * x[at] + y[at]


@cj.kernel
def copy(x: cj.Tensor, out: cj.Tensor):
    out[cj.position()] = x[cj.position()]


@cj.kernel
def gather(x: cj.Tensor, places: cj.Tensor, out: cj.Tensor):
    i = cj.ABSOLUTE_POS
    out[i] = x[places[i]]


@cj.kernel
def stencil(x: cj.Tensor, out: cj.Tensor):
    i, j = cj.position()
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = 0.2 * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@cj.kernel
def naive_matmul(a: cj.Tensor, b: cj.Tensor, out: cj.Tensor):
    i, j = cj.position()
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    out[i, j] = total


@cj.kernel
def transpose(x: cj.Tensor, out: cj.Tensor):
    tile = cj.shared((TILE, TILE + 1), x.dtype)
    top, left, across = cj.CUBE_POS_Y * TILE, cj.CUBE_POS_X * TILE, cj.UNIT_POS_X
    for step in cj.unroll(range(0, TILE, TILE_ROWS)):
        tile[cj.UNIT_POS_Y + step, across] = x[top + cj.UNIT_POS_Y + step, left + across]
    cj.sync_cube()
    for step in cj.unroll(range(0, TILE, TILE_ROWS)):
        out[left + cj.UNIT_POS_Y + step, top + across] = tile[across, cj.UNIT_POS_Y + step]


@cj.kernel
def row_sums(x: cj.Tensor, out: cj.Tensor):
    row = cj.ABSOLUTE_POS // cj.PLANE_DIM
    total = 0.0
    for column in range(cj.UNIT_POS_PLANE, x.shape[1], cj.PLANE_DIM):
        total += x[row, column]
    total = cj.plane.sum(total)
    if cj.UNIT_POS_PLANE == 0:
        out[row] = total


@cj.kernel
def warp_sums(x: cj.Tensor, out: cj.Tensor):
    total = cj.plane.sum(x[cj.ABSOLUTE_POS])
    if cj.UNIT_POS_PLANE == 0:
        out[cj.ABSOLUTE_POS // cj.PLANE_DIM] = total


@cj.kernel
def histogram(x: cj.Tensor, out: cj.Tensor):
    counts = cj.shared(BINS, cj.i32)
    counts[cj.UNIT_POS] = 0
    cj.sync_cube()
    for i in range(cj.ABSOLUTE_POS, len(x), cj.CUBE_COUNT * cj.CUBE_DIM):
        cj.atomic.add(counts, x[i], 1)
    cj.sync_cube()
    cj.atomic.add(out, cj.UNIT_POS, counts[cj.UNIT_POS])


PEERS = r"""
extern "C" __global__ void stencil(const float* __restrict__ x, float* __restrict__ out, int n, int m) {
  int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y, at = i * m + j;
  if (0 < i && i < n - 1 && 0 < j && j < m - 1)
    out[at] = 0.2f * (x[at] + x[at - m] + x[at + m] + x[at - 1] + x[at + 1]);
}
extern "C" __global__ void naive_matmul(const float* __restrict__ a, const float* __restrict__ b,
                                        float* __restrict__ out, int n) {
  int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  float total = 0;
  for (int k = 0; k < n; k++) total += a[i * n + k] * b[k * n + j];
  out[i * n + j] = total;
}
extern "C" __global__ void transpose(const float* __restrict__ x, float* __restrict__ out, int n, int m) {
  __shared__ float tile[32][33];
  int top = blockIdx.y * 32, left = blockIdx.x * 32;
  for (int step = 0; step < 32; step += 8)
    tile[threadIdx.y + step][threadIdx.x] = x[(top + threadIdx.y + step) * m + left + threadIdx.x];
  __syncthreads();
  for (int step = 0; step < 32; step += 8)
    out[(left + threadIdx.y + step) * n + top + threadIdx.x] = tile[threadIdx.x][threadIdx.y + step];
}
extern "C" __global__ void row_sums(const float* __restrict__ x, float* __restrict__ out, int m) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  float total = 0;
  for (int column = lane; column < m; column += 32) total += x[row * m + column];
  for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
  if (lane == 0) out[row] = total;
}
extern "C" __global__ void warp_sums(const float* __restrict__ x, float* __restrict__ out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float total = x[i];
  for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
  if (threadIdx.x % 32 == 0) out[i / 32] = total;
}
extern "C" __global__ void histogram(const int* __restrict__ x, int* out, int n) {
  __shared__ int counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(&counts[x[i]], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], counts[threadIdx.x]);
}
"""


def peer(name, counts, dim, *args):
    """A launch of one of PEERS, on tensors and ints."""
    import cupy

    words = [np.uint64(arg.data_ptr()) if torch.is_tensor(arg) else np.int32(arg) for arg in args]
    return partial(cupy.RawKernel(PEERS, name), counts, dim, tuple(words))


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


# A workload gives its output, what that must come to hold, and the rivals that write it.


def gelu_on(dtype):
    x = normal(1 << 27, dtype=dtype)
    out = torch.empty_like(x)
    rivals = {
        OURS: partial(gelu.over(len(x)), x, out),
        "PyTorch": partial(torch.ops.aten.gelu.out, x, out=out),
    }
    return out, torch.nn.functional.gelu(x), rivals


def axpy_on(shape, dtype, view=lambda x: x):
    x, y, out = (view(normal(*shape, dtype=dtype)) for _ in range(3))
    rivals = {
        OURS: partial(axpy.over(tuple(out.shape)), 1.5, x, y, out),
        "PyTorch": partial(torch.add, y, x, alpha=1.5, out=out),
    }
    return out, torch.add(y, x, alpha=1.5), rivals


def copy_of(shape, source, target, view=lambda x: x):
    x = view((normal(*shape).abs() * 20).to(source))
    out = torch.empty(x.shape, dtype=target, device="cuda")
    return (
        out,
        x.to(target),
        {OURS: partial(copy.over(tuple(x.shape)), x, out), "PyTorch": partial(out.copy_, x)},
    )


def gather_from(length):
    x, out = normal(length), normal(1 << 26)
    places = torch.randint(length, out.shape, device="cuda", dtype=torch.int32)
    rivals = {
        OURS: partial(gather.over(len(out)), x, places, out),
        "PyTorch": partial(torch.index_select, x, 0, places, out=out),
    }
    return out, x[places], rivals


def stencil_on(n, m):
    x, out = normal(n, m), normal(n, m)
    expected = torch.zeros_like(x)
    expected[1:-1, 1:-1] = 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])
    rivals = {
        OURS: partial(stencil.over((n, m)), x, out),
        "CUDA C++": peer("stencil", (-(-m // 32), -(-n // 8)), (32, 8), x, out, n, m),
    }
    return out, expected, rivals


def matmul_of(n):
    a, b, out = (normal(n, n) / 4 for _ in range(3))
    rivals = {
        OURS: partial(naive_matmul.over((n, n)), a, b, out),
        "CUDA C++": peer("naive_matmul", (n // 32, n // 8), (32, 8), a, b, out, n),
    }
    return out, (a.double() @ b.double()).float(), rivals


def hopper_example_of(n):
    matmul = runpy.run_path(str(Path(__file__).parents[1] / "examples/hopper_matmul.py"))["matmul"]
    a, b, out = (normal(n, n, dtype=torch.bfloat16) / 8 for _ in range(3))
    rivals = {
        OURS: partial(matmul, a, b, out, cj.device("cuda")),
        "PyTorch": partial(torch.matmul, a, b.T, out=out),
    }
    return out, a @ b.T, rivals


def transpose_of(n, m):
    x, out = normal(n, m), normal(m, n)
    grid = (m // TILE, n // TILE), (TILE, TILE_ROWS)
    return (
        out,
        x.T,
        {OURS: partial(transpose[grid], x, out), "CUDA C++": peer("transpose", *grid, x, out, n, m)},
    )


def row_sums_of(n, m):
    x, out = normal(n, m), normal(n)
    grid = (n * 32 // CUBE,), (CUBE,)
    return (
        out,
        x.sum(1),
        {OURS: partial(row_sums[grid], x, out), "CUDA C++": peer("row_sums", *grid, x, out, m)},
    )


def warp_sums_of(n):
    x, out = normal(n), normal(n // 32)
    grid = (n // CUBE,), (CUBE,)
    rivals = {OURS: partial(warp_sums[grid], x, out), "CUDA C++": peer("warp_sums", *grid, x, out)}
    return out, x.view(-1, 32).sum(1), rivals


def histogram_of(n):
    x = torch.randint(BINS, (n,), device="cuda", dtype=torch.int32)
    out = torch.zeros(BINS, device="cuda", dtype=torch.int32)
    grid = (8 * cj.device("cuda").target.processors,), (CUBE,)
    rivals = {OURS: partial(histogram[grid], x, out), "CUDA C++": peer("histogram", *grid, x, out, n)}
    return out, torch.bincount(x).int(), rivals


F32, BF16, U8 = torch.float32, torch.bfloat16, torch.uint8
WORKLOADS = {
    "GELU, 2^27 f32": lambda: gelu_on(F32),
    "GELU, 2^27 bf16": lambda: gelu_on(BF16),
    "a*x+y, 2^27 bf16": lambda: axpy_on((1 << 27,), BF16),
    "a*x+y, 2^27 bf16, [1:]": lambda: axpy_on((1 << 27,), BF16, lambda x: x[1:]),
    "a*x+y, 2^26 f32, [1:]": lambda: axpy_on((1 << 26,), F32, lambda x: x[1:]),
    "a*x+y, 2^24 x 3 f32": lambda: axpy_on((1 << 24, 3), F32),
    "a*x+y, 3 x 2^24 f32": lambda: axpy_on((3, 1 << 24), F32),
    "a*x+y, 8191 x 8191 f32": lambda: axpy_on((8191, 8191), F32),
    "a*x+y, 300001 x 201 f32": lambda: axpy_on((300001, 201), F32),
    "a*x+y, 64 x 96 x 100 x 104 bf16": lambda: axpy_on((64, 96, 100, 104), BF16),
    "copy, 2^27 bf16 to f32": lambda: copy_of((1 << 27,), BF16, F32),
    "copy, 2^27 f32 to bf16": lambda: copy_of((1 << 27,), F32, BF16),
    "copy, 2^28 u8": lambda: copy_of((1 << 28,), U8, U8),
    "copy, 2^27 f32, from [1:]": lambda: copy_of((1 << 27,), F32, F32, lambda x: x[1:]),
    "copy, 2^27 bf16, from [1:]": lambda: copy_of((1 << 27,), BF16, BF16, lambda x: x[1:]),
    "copy, 2^27 f32, from [::2]": lambda: copy_of((1 << 27,), F32, F32, lambda x: x[::2]),
    "copy, 8192 x 8192 f32, from .T": lambda: copy_of((8192, 8192), F32, F32, lambda x: x.T),
    "gather, 2^26 from 2^14": lambda: gather_from(1 << 14),
    "stencil, 8192 x 8192": lambda: stencil_on(8192, 8192),
    "stencil, 10001 x 5003": lambda: stencil_on(10001, 5003),
    "naive matmul, 2048": lambda: matmul_of(2048),
    "naive matmul, 256": lambda: matmul_of(256),
    "examples/hopper_matmul.py, 4096": lambda: hopper_example_of(4096),
    "transpose, 8192 x 8192": lambda: transpose_of(8192, 8192),
    "warp sums, 2^26": lambda: warp_sums_of(1 << 26),
    "row sums, 2^16 x 1024": lambda: row_sums_of(1 << 16, 1024),
    "row sums, 2^19 x 128": lambda: row_sums_of(1 << 19, 128),
    "row sums, 2^21 x 32": lambda: row_sums_of(1 << 21, 32),
    "histogram, 2^27": lambda: histogram_of(1 << 27),
}


def median_times(rivals, rounds=9, calls=5):
    """Seconds per call on the GPU's clock. The rivals take turns."""
    events = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, launch in rivals.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            launch()  # keeps the GPU busy while the timed ones are queued
            start.record()
            for _ in range(calls):
                launch()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) / 1e3 / calls
        for name, pairs in events.items()
    }


def measure(workload):
    out, expected, rivals = workload()
    tolerance = 2e-2 if out.dtype is BF16 else 1e-4
    for launch in rivals.values():
        out.zero_()
        launch()
        torch.testing.assert_close(out, expected, rtol=tolerance, atol=tolerance)
    return median_times(rivals)


if __name__ == "__main__":
    chosen = [name for name in WORKLOADS if any(part in name for part in sys.argv[1:] or [""])]
    print_ratios(torch.cuda.get_device_name(), {name: measure(WORKLOADS[name]) for name in chosen})
