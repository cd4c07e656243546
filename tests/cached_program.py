"""A program that fills a cache: it tunes, runs on several threads, is replayed, and compiles for a GPU."""

PROGRAM = """
import sys
sys.dont_write_bytecode = True
import numpy as np, cubejit as cj
from cubejit.backends.cpu import jit
from cubejit.backends.cuda.compiler import CudaCompiler
from cubejit.runtime.trials import Trial

work = []

def count(owner, name, word):
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: work.append(word) or real(*args, **options))

count(jit, "assemble", "llvm"), count(CudaCompiler, "assemble", "nvrtc"), count(Trial, "race", "tuning")

@cj.kernel
def scale(x, out, parts: cj.Const[int]):
    i, j = cj.position()
    out[i, j] = x[i, j] * (6 // parts) * parts

@cj.autotune([1, 2, 3])
def tuned(x, out, config):
    scale.over(tuple(size for size in x.shape))(x, out, config)

def run(with_cuda=False):
    x = np.arange(300_000, dtype=np.float32).reshape(-1, 3)
    for _ in range(3):
        tuned(x, out := np.zeros_like(x))
        assert (out == 6 * x).all()
    if with_cuda:
        assert scale.over(x.shape).compile(x, out, 1, target="cuda:sm_90").binary.startswith(b"\\x7fELF")
    return " ".join(sorted(set(work))) or "warm"
"""
