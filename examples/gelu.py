"""GELU on every element: a scalar kernel, which the compiler turns into vector code."""

import math

import numpy as np

import cubejit as cj


@cj.func
def gelu(x):
    return x * (1 + cj.erf(x / math.sqrt(2))) / 2


@cj.kernel
def apply(x: cj.Tensor, out: cj.Tensor):
    i = cj.ABSOLUTE_POS
    out[i] = gelu(x[i])


def main(n=1_000_003):
    x = np.linspace(-3, 3, n, dtype=np.float32)
    out = np.empty_like(x)
    apply.over(n)(x, out)

    erf = np.vectorize(math.erf)
    np.testing.assert_allclose(out, x * (1 + erf(x / math.sqrt(2))) / 2, atol=1e-6)
    print(f"GELU of {n:,} numbers on {cj.device().name} matches NumPy.")


if __name__ == "__main__":
    main()
