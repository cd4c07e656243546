"""Times every math function on one CPU thread, beside NumPy and PyTorch, on arrays that fit the cache.

Usage: python benchmarks/math_functions.py [NAME ...]
"""

import os
import sys
from functools import partial

import numpy as np
import torch
from timing import OURS, print_ratios

import cubejit as cj
from cubejit.benchmarking.clocks import best_times

SIZE = 1 << 15
RANGES = {
    **dict.fromkeys(["sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh"], ((-10, 10),)),
    **dict.fromkeys(["exp", "exp2", "expm1", "erf"], ((-5, 5),)),
    **dict.fromkeys(["asin", "acos", "atanh"], ((-1, 1),)),
    **dict.fromkeys(["acosh", "log", "log2", "log1p", "sqrt", "rsqrt"], ((1, 100),)),
    **dict.fromkeys(["atan2", "hypot", "fmod"], ((-100, 100), (-10, 10))),
    "pow": ((0, 100), (-10, 10)),
}


@cj.kernel
def elementwise(function, out: cj.Tensor, operands):
    i = cj.ABSOLUTE_POS
    out[i] = function(*[operand[i] for operand in operands])


def measure(name: str, dtype: torch.dtype) -> dict[str, float]:
    tensors = [torch.empty(SIZE, dtype=dtype).uniform_(*bounds) for bounds in RANGES[name]]
    result = torch.empty(SIZE, dtype=dtype)
    arrays, out = tuple(tensor.numpy() for tensor in tensors), result.numpy()
    rivals = {
        OURS: partial(elementwise.over(SIZE), getattr(cj, name), out, arrays),
        "PyTorch": partial(getattr(torch, name), *tensors, out=result),
    }
    if hasattr(np, name):
        rivals["NumPy"] = partial(getattr(np, name), *arrays, out=out)
    times = best_times(rivals, rounds=5, turn=0.005)
    rivals[OURS]()
    torch.testing.assert_close(result, getattr(torch, name)(*tensors))
    return times


def main() -> None:
    os.environ["CUBEJIT_THREADS"] = "1"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float64):
        rows = {name: measure(name, dtype) for name in sys.argv[1:] or RANGES}
        print_ratios(f"{SIZE} elements of {dtype}, one thread", rows)


if __name__ == "__main__":
    main()
