"""Host time per warm launch, and the time to a first result: python benchmarks/launch.py [cpu | cuda]."""

import compileall
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from timing import OURS, print_ratios

import cubejit as cj
from cubejit.benchmarking.clocks import best_times, duration

N = 1024


@cj.kernel
def add(a, b, out):
    i = cj.ABSOLUTE_POS
    out[i] = a[i] + b[i]


@cj.kernel
def scale_rows(x, out, by, shift: cj.Const[int] = 0):
    i, j = cj.position()
    out[i, j] = x[i, j] * by + shift


TRITON = """
import triton, triton.language as tl
@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n) + SALT, mask=i < n)
add[(4,)](a, b, out, 1024, BLOCK=256)
"""
NUMBA = """
import numba
@numba.njit
def add(a, b, out):
    for i in range(len(out)):
        out[i] = a[i] + b[i] + SALT
add(a, b, out)
"""
CUBEJIT = """
import cubejit as cj
@cj.kernel
def add(a, b, out):
    i = cj.ABSOLUTE_POS
    out[i] = a[i] + b[i] + SALT
add.over(1024)(a, b, out)
"""
FIRST_PRODUCT = """
import sys, time, torch, cubejit as cj
m, n, k = map(int, sys.argv[1:])
a, b = (torch.randn(size, k, device="cuda", dtype=torch.bfloat16) for size in (m, n))
torch.cuda.synchronize()
start = time.perf_counter()
cj.ops.matmul(a, b.T)
torch.cuda.synchronize()
print(f"A first ops.matmul, {m} x {n} x {k}, in a new process: {time.perf_counter() - start:.2f} s")
"""
ARRAYS = {
    "cpu": "import numpy\na, b, out = numpy.ones((3, 1024), 'f')",
    "cuda": "import torch\na, b, out = torch.ones(3, 1024, device='cuda')\nout[0].item()",
}


def warm_launches(make, peers):
    """Times launches on the arrays that `make` gives for a NumPy array."""
    a, b, out, x, y = (make(np.ones(shape, np.float32)) for shape in (N, N, N, (8, 16), (8, 16)))
    wide = [make(np.ones(N)) for _ in range(3)]
    turns = itertools.cycle([(a, b, out), wide])
    sized = itertools.cycle([(n, a[:n], b[:n], out[:n]) for n in range(1, N)])

    def next_size():
        n, a, b, out = next(sized)
        add.over(n)(a, b, out)

    forms = {
        "k.over(n)(a, b, out)": lambda: add.over(N)(a, b, out),
        "k[4, 256](a, b, out)": lambda: add[4, 256](a, b, out),
        "a new size each time": next_size,
        "two types in turn": lambda: add.over(N)(*next(turns)),
        "2-D, a float and a keyword": lambda: scale_rows.over((8, 16))(x, y, 0.5, shift=1),
    }
    for launch in [*forms.values()] * 8:
        launch()
    times = best_times(forms | peers, rounds=5)
    return {form: {OURS: times[form], **{peer: times[peer] for peer in peers}} for form in forms}


def print_tuner_lookup(place):
    def plain(x, config=1):
        pass

    x, tuned = torch.ones(N, device=place), cj.autotune([1, 2])(plain)
    times = best_times({OURS: lambda: tuned(x), "no tuner": lambda: plain(x)}, rounds=5)
    print(f"A tuner's lookup adds {duration(times[OURS] - times['no tuner'])}")


def cold_times(place, program):
    """Seconds to the first result, the import included, and for each further kernel, with empty caches."""
    script = ["import time", ARRAYS[place]]
    for salt in range(4):
        script += ["start = time.perf_counter()", program.replace("SALT", str(salt))]
        script += [f"assert float(out[0]) == {2 + salt}", "print(time.perf_counter() - start)"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cold.py").write_text("\n".join(script))
        caches = {
            name: f"{folder}/{name}" for name in ("CUBEJIT_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        output = subprocess.check_output([sys.executable, f"{folder}/cold.py"], env=os.environ | caches)
    first, *further = map(float, output.split())
    return {"first result": first, "each further kernel": float(np.median(further))}


def print_cold(place, programs):
    compileall.compile_dir(Path(cj.__file__).parent, quiet=1)  # as an installation does, and the peers' did
    runs = {name: [cold_times(place, program) for _ in range(2)] for name, program in programs.items()}
    rows = {row: {name: min(run[row] for run in runs[name]) for name in runs} for row in runs[OURS][0]}
    print_ratios(f"A new process on {place}", rows)


def on_cpu():
    a, b, out = torch.ones(3, N)
    peers = {"torch.add(out=)": lambda: torch.add(a, b, out=out)}
    for name, make in {
        "NumPy": np.array,
        "PyTorch": torch.tensor,
        "cj.Array": cj.device("cpu").array,
    }.items():
        print_ratios(f"A warm launch on the CPU, {name}", warm_launches(make, peers))
    print_tuner_lookup("cpu")
    print_cold("cpu", {OURS: CUBEJIT, "Numba": NUMBA})


def on_cuda():
    import cupy
    import triton
    import triton.language as tl

    @triton.jit
    def triton_add(a, b, out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)

    a, b, out = torch.ones(3, N, device="cuda")
    peers = {
        "Triton": lambda: triton_add[(4,)](a, b, out, N, BLOCK=256),
        "torch.add(out=)": lambda: torch.add(a, b, out=out),
    }
    makers = {
        "PyTorch": lambda x: torch.tensor(x).cuda(),
        "CuPy": cupy.array,
        "cj.Array": cj.device("cuda").array,
    }
    for name, make in makers.items():
        print_ratios(f"A warm launch on CUDA, {name}", warm_launches(make, peers))
    print_tuner_lookup("cuda")
    print_cold("cuda", {OURS: CUBEJIT, "Triton": TRITON})
    for shape in (4096, 4096, 4096), (777, 5000, 1234):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_PRODUCT, *map(str, shape)]
            subprocess.run(command, env=os.environ | {"CUBEJIT_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    {"cpu": on_cpu, "cuda": on_cuda}[sys.argv[1] if sys.argv[1:] else "cpu"]()
