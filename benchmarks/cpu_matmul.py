"""`ops.matmul` on the CPU beside NumPy, or PyTorch for the types that NumPy's BLAS lacks.

python benchmarks/cpu_matmul.py [a word of a row's name ...]
"""

import os
import sys

# OpenBLAS gets the kernels that it picks for this processor, and as many threads as cubejit.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
if threads := os.environ.get("CUBEJIT_THREADS"):
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = threads

import numpy as np
import torch
from timing import OURS, best_times, print_ratios

import cubejit as cj

# Batch, m, n, k, the orders of a and b, and the type.
ROWS = [
    *((1, n, n, n, "CC", "float32") for n in (16, 64, 200, 1024, 2048)),
    *((1, 1024, 1024, 1024, orders, "float32") for orders in ("CF", "FC", "FF")),
    (1, 1023, 1025, 1027, "CC", "float32"),
    *((1, 1024, 1024, 1024, "CC", dtype) for dtype in ("float64", "bfloat16", "float16", "int8")),
    *((1, m, 4096, 4096, orders, "float32") for m in (1, 8, 48) for orders in ("CC", "CF")),
    *((1, 4096, n, 4096, orders, "float32") for n in (1, 10) for orders in ("CC", "FC")),
    (1, 1, 1, 10_000_000, "CC", "float32"),
    (1, 64, 64, 100_000, "CC", "float32"),
    (1, 2048, 2048, 4, "CC", "float32"),
    (1, 1_000_000, 3, 3, "CC", "float32"),
    (1, 200_000, 1, 10, "CC", "float32"),
    (1, 20_000, 40, 70, "CC", "float32"),
    (1_000_000, 3, 3, 3, "CC", "float32"),
    (1_000_000, 4, 4, 4, "CC", "float32"),
    (1_000_000, 4, 1, 4, "CC", "float32"),
    (20_000, 16, 16, 16, "CC", "float32"),
    (20_000, 16, 16, 16, "CF", "float32"),
    (64, 100, 100, 100, "CC", "float32"),
]


def operand(batch, rows, columns, order, dtype):
    """Small whole numbers, so that every rival's sums are exact."""
    shape = (rows, columns) if order == "C" else (columns, rows)
    x = torch.randint(-1, 2, (batch, *shape) if batch > 1 else shape).to(getattr(torch, dtype))
    return x if order == "C" else x.mT


def rivals(batch, m, n, k, orders, dtype):
    a, b = operand(batch, m, k, orders[0], dtype), operand(batch, k, n, orders[1], dtype)
    if dtype in ("float32", "float64"):
        a, b, peer, multiply = a.numpy(), b.numpy(), "NumPy", np.matmul
    else:
        peer, multiply = "PyTorch", torch._int_mm if dtype == "int8" else torch.matmul
    ours, theirs = cj.ops.matmul(a, b), multiply(a, b)
    assert (ours == theirs).all()
    return {OURS: lambda: cj.ops.matmul(a, b, out=ours), peer: lambda: multiply(a, b, out=theirs)}


def main(words):
    torch.manual_seed(0)
    rows = {}
    for row in ROWS:
        batch, m, n, k, orders, dtype = row
        name = f"{batch} of " * (batch > 1) + f"{m}x{n}x{k} {orders} {dtype}"
        if not words or any(word in name for word in words):
            # OpenBLAS's threads spin for about a tenth of a second after a call.
            rows[name] = best_times(rivals(*row), rounds=3, turn=0.06, rest=0.12)
    print_ratios(f"m x n x k, {cj.device('cpu').target.processors} threads", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
