"""Times rivals in turn, in seconds per call."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import cubejit as cj

_Name = TypeVar("_Name")

# Timing on a GPU ends once it has had this many rounds and seconds.
_ENOUGH = ((9, 0.04), (3, 0.3))


def best_times(
    rivals: Mapping[_Name, Callable[[], object]], rounds: int = 9, turn: float = 0.02, rest: float = 0.0
) -> dict[_Name, float]:
    """The least time of each, on the host's clock.

    In each round, each is called for about `turn` seconds, after a pause of `rest` in which the threads of
    the rival before it can go to sleep. Short calls are timed in batches.
    """
    host, batches = cj.device("cpu"), {}
    for name, function in rivals.items():
        function()  # compiles
        batches[name] = math.ceil(2e-4 / min(host.time(function, 1) for _ in range(2)))
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for name, function in rivals.items():
            time.sleep(rest)
            deadline = time.perf_counter() + turn
            while time.perf_counter() < deadline:
                best[name] = min(best[name], host.time(function, batches[name]) / batches[name])
    return best


def cold_times(rivals: Mapping[_Name, Callable[[], object]], gpu: cj.Device) -> dict[_Name, float]:
    """The median time of each, on a GPU's clock and with its cache emptied."""
    samples: dict[_Name, list[float]] = {name: [] for name in rivals}
    start, rounds = time.perf_counter(), 0
    while not any(rounds >= least and time.perf_counter() - start >= seconds for least, seconds in _ENOUGH):
        for name, function in rivals.items():
            samples[name].append(gpu.time_cold(function, reset=lambda: None))
        rounds += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def duration(seconds: float) -> str:
    unit, scale = next((pair for pair in (("s", 1.0), ("ms", 1e-3)) if seconds >= pair[1]), ("us", 1e-6))
    return f"{seconds / scale:.4g} {unit}"
