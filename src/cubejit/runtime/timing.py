"""Timing on a device's own clock."""

from collections.abc import Callable

from cubejit.device.device import Device
from cubejit.runtime import catalog

_SAMPLES = 7


def bench(work: Callable[[], object], device: str | Device | None = None, *, seconds: float = 0.1) -> float:
    """The median time of one call of `work`, in seconds, over runs that take about `seconds` in all.

    The first call, which compiles, is not counted. The clock is that of `device`; by default, of a GPU that
    this process has used, or else of the current device.
    """
    work()
    clock = catalog.device(device) if device else catalog.last_gpu() or catalog.device()
    repeats = 1
    while (taken := clock.time(work, repeats)) < seconds / _SAMPLES / 2:
        repeats *= 2
    samples = [taken] + [clock.time(work, repeats) for _ in range(_SAMPLES - 1 if taken < seconds else 2)]
    return sorted(samples)[len(samples) // 2] / repeats
