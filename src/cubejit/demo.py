"""The kernels of `cubejit demo`, each beside the NumPy that computes the same."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cubejit as cj


@dataclass(frozen=True)
class Case:
    """A launch, which takes `inputs` and then an output, and NumPy's function of the same inputs."""

    launch: Callable[..., None]
    inputs: tuple[NDArray[Any], ...]
    reference: Callable[..., NDArray[Any]]


@dataclass(frozen=True)
class Result:
    """Times are in seconds."""

    size: str
    first_call: float
    ours: float
    numpy: float


Workload = Callable[[np.random.Generator, int], Case]  # makes a case of about side * side elements


def gelu(x: Any) -> Any:
    """One function for both: it takes an array from NumPy and a number in a kernel."""
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@cj.kernel
def apply(function: Callable[[Any], Any], x: Any, out: Any) -> None:
    out[cj.ABSOLUTE_POS] = function(x[cj.ABSOLUTE_POS])


def _gelu(rng: np.random.Generator, side: int) -> Case:
    x = rng.standard_normal(side * side, np.float32)
    return Case(lambda x, out: apply.over(len(x))(gelu, x, out), (x,), gelu)


@cj.kernel
def laplacian(u: Any, out: Any) -> None:
    i, j = cj.position()
    out[i, j] = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2] - 4 * u[i + 1, j + 1]


def _stencil(rng: np.random.Generator, side: int) -> Case:
    def reference(u: Any) -> Any:
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]

    return Case(laplacian.over((side - 2, side - 2)), (rng.random((side, side), np.float32),), reference)


@cj.kernel
def collatz(starts: Any, out: Any) -> None:
    n, steps = starts[cj.ABSOLUTE_POS], 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    out[cj.ABSOLUTE_POS] = steps


def _collatz(rng: np.random.Generator, side: int) -> Case:
    def reference(n: Any) -> Any:
        steps, running = np.zeros(len(n), np.int32), np.arange(len(n))
        while (unfinished := n != 1).any():
            n, running = n[unfinished], running[unfinished]
            n = np.where(n & 1, 3 * n + 1, n >> 1)
            steps[running] += 1
        return steps

    starts = rng.integers(1, 10**6, side * side // 64)
    return Case(collatz.over(len(starts)), (starts,), reference)


@cj.kernel
def softmax(x: Any, out: Any) -> None:
    """A cube takes a row, and its units share the columns."""
    row, columns = x[cj.CUBE_POS], range(cj.UNIT_POS, x.shape[1], cj.CUBE_DIM)
    peak, total = -math.inf, 0.0
    for j in columns:
        peak = max(peak, row[j])
    peak = cj.cube.max(peak)
    for j in columns:
        total += cj.exp(row[j] - peak)
    scale = 1 / cj.cube.sum(total)
    for j in columns:
        out[cj.CUBE_POS, j] = cj.exp(row[j] - peak) * scale


def _softmax(rng: np.random.Generator, side: int) -> Case:
    def reference(x: Any) -> Any:
        weights = np.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    return Case(softmax[side, 64], (rng.standard_normal((side, side), np.float32),), reference)


WORKLOADS: dict[str, Workload] = {
    "GELU": _gelu,
    "2-D stencil": _stencil,
    "Collatz steps": _collatz,
    "Row softmax": _softmax,
}


def measure(name: str, workload: Workload, device: cj.Device) -> Result:
    """Times a workload on arrays that are already on the device. A wrong result is a KernelError."""
    case = workload(np.random.default_rng(0), 128 if device.name.startswith("sim") else 2048)
    expected = case.reference(*case.inputs)
    arrays = [*map(device.array, case.inputs), device.zeros(expected.shape, expected.dtype)]

    start = time.perf_counter()
    case.launch(*arrays)
    device.sync()
    first_call = time.perf_counter() - start

    if wrong := np.count_nonzero(~np.isclose(arrays[-1].numpy(), expected, rtol=1e-4, atol=1e-6)):
        raise cj.KernelError(
            f"{name} on {device.name} differs from NumPy in {wrong} of {expected.size} results"
        )
    return Result(
        size=" x ".join(f"{size:,}" for size in case.inputs[0].shape),
        first_call=first_call,
        ours=cj.bench(lambda: case.launch(*arrays), device),
        numpy=cj.bench(lambda: case.reference(*case.inputs), "cpu"),
    )
