"""`ops.matmul` on an NVIDIA GPU, beside eager PyTorch (cuBLAS).

    python benchmarks/matmul.py [table] [orders] [random] [example] [host]

Each time is the median of CUDA-event timings with the L2 cache flushed, the two sides taking turns. Every
result is compared with PyTorch's first.
"""

import math
import os
import random
import runpy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from gpu_timing import compare, measure
from timing import OURS, best_times, print_ratios

import cubejit as cj

BF16, F16, F32, I8, E4M3 = torch.bfloat16, torch.float16, torch.float32, torch.int8, torch.float8_e4m3fn
ORDERS = ("row x column", "row x row", "column x column", "column x row")

# batch, m, n, k, type, fused
TABLE = [
    *(((), n, n, n, BF16, False) for n in (1024, 2048, 4096, 8192)),
    ((), 4096, 14336, 4096, BF16, False),
    ((), 4095, 4095, 4095, BF16, False),
    ((), 8192, 50257, 768, BF16, False),
    ((), 3000, 3001, 3002, BF16, False),
    ((), 1, 14336, 4096, BF16, False),
    ((), 128, 14336, 4096, BF16, False),
    ((), 64, 64, 262144, BF16, False),
    ((), 1000000, 3, 3, BF16, False),
    ((1000000,), 4, 4, 4, F32, False),
    ((65536,), 16, 16, 16, BF16, False),
    ((512,), 256, 256, 256, BF16, False),
    *(((), 4096, 4096, 4096, dtype, False) for dtype in (F32, I8, E4M3)),
    ((), 16384, 3072, 768, BF16, True),
]


def gelu(x):
    return 0.5 * x * (1 + cj.erf(x * math.sqrt(0.5)))  # as PyTorch writes it


def matrix(batch, rows, columns, dtype, order):
    shape = (*batch, rows, columns) if order == "row" else (*batch, columns, rows)
    x = (torch.randn(shape, device="cuda") * (30 if dtype is I8 else 1)).to(dtype)
    return x if order == "row" else x.mT


def rivals_for(batch, m, n, k, dtype, fused, order=ORDERS[0]):
    left, right = order.split(" x ")
    a, b = matrix(batch, m, k, dtype, left), matrix(batch, k, n, dtype, right)
    if fused:
        bias = torch.randn(n, device="cuda", dtype=dtype)
        ours = partial(cj.ops.matmul, a, b, bias=bias, epilogue=gelu)
        return {OURS: ours, "PyTorch": lambda: torch.nn.functional.gelu(torch.addmm(bias, a, b))}
    if dtype in (I8, E4M3):
        one = torch.ones((), device="cuda")
        scaled = {"scale_a": one, "scale_b": one, "out_dtype": BF16} if dtype is E4M3 else {}
        peer = partial(torch._scaled_mm, **scaled) if scaled else torch._int_mm
        # cuBLAS has these types in one order only, so PyTorch must copy the others.
        return {
            OURS: partial(cj.ops.matmul, a, b, **scaled),
            "PyTorch": lambda: peer(a.contiguous(), b.mT.contiguous().mT),
        }
    return {OURS: partial(cj.ops.matmul, a, b), "PyTorch": partial(torch.matmul, a, b)}


def describe(batch, m, n, k, dtype, fused):
    sizes = f"{math.prod(batch)} of " * bool(batch) + f"{m} x {n} x {k}"
    return f"{sizes}, {str(dtype).removeprefix('torch.')}" + " + bias + GELU" * fused


def tables(orders):
    return {order: {describe(*row): partial(rivals_for, *row, order) for row in TABLE} for order in orders}


def random_shapes(count=30, seed=int(os.environ.get("SEED", 0))):  # noqa: B008
    generator, rows = random.Random(seed), {}
    while len(rows) < count:
        unit = generator.choice((1, 8, 64))
        m, n, k = (-(-int(2 ** generator.uniform(0, 14)) // unit) * unit for _ in range(3))
        batch = (int(2 ** generator.uniform(1, 10)),) * (generator.random() < 0.3)
        row = batch, m, n, k, generator.choice((BF16, BF16, F16, F32)), False
        order, batches = generator.choice(ORDERS), math.prod(batch)
        if batches * m * n * k < 1 << 38 and 1 << 16 < batches * (m * n + n * k + m * k) < 1 << 29:
            rows[f"{describe(*row)}, {order}"] = partial(rivals_for, *row, order)
    return {"Random shapes": rows}


def example():
    matmul = runpy.run_path(str(Path(__file__).parents[1] / "examples/hopper_matmul.py"))["matmul"]
    gpu = cj.device("cuda")

    def rivals(n):
        a, b, out = (matrix((), n, n, BF16, "row") for _ in range(3))
        return {OURS: lambda: matmul(a, b, out, gpu) or out, "PyTorch": lambda: a @ b.T}

    print_ratios("examples/hopper_matmul.py", {f"{n} cubed": measure(rivals(n)) for n in (2048, 4096, 8192)})


FIRST_CALL = """
import sys, time, torch, cubejit as cj
m, n, k = map(int, sys.argv[1:])
a, b = (torch.randn(size, k, device="cuda", dtype=torch.bfloat16) for size in (m, n))
torch.cuda.synchronize()
start = time.perf_counter()
cj.ops.matmul(a, b.T)
torch.cuda.synchronize()
print(f"First call on {m} x {n} x {k}, new process, empty cache: {time.perf_counter() - start:.2f} s")
"""


def host():
    rows = {
        describe(*row): best_times(rivals_for(*row)) for row in [((), n, n, n, BF16, False) for n in (8, 128)]
    }
    print_ratios("Host time of a warm call", rows)
    for shape in ((4096, 4096, 4096), (777, 5000, 1234)):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_CALL, *map(str, shape)]
            subprocess.run(command, env=os.environ | {"CUBEJIT_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    pooled = {"table": tables(ORDERS[:1]), "orders": tables(ORDERS[1:]), "random": random_shapes()}
    serial = {"example": example, "host": host}
    names = sys.argv[1:] or [*pooled, *serial]
    failures = compare(
        {title: rows for name in names if name not in serial for title, rows in pooled[name].items()}
    )
    for name in filter(serial.get, names):
        serial[name]()
    sys.exit(failures)
