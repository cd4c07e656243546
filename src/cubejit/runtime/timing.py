"""Timing on a device's own clock."""

from collections.abc import Callable
from dataclasses import dataclass

from cubejit.device.device import Device, HostDevice
from cubejit.device.tape import Tape
from cubejit.runtime import catalog
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.grids import Grid
from cubejit.runtime.variants import Variant, Watcher, holding, watcher

_SAMPLES = 7


@dataclass
class _Launches:
    outer: Watcher | None
    gpu: Device | None = None

    def sees(self, tape: Tape, variant: Variant, grid: Grid, arguments: Arguments) -> bool:
        if not isinstance(variant.device, HostDevice):
            self.gpu = variant.device
        return not self.outer or self.outer.sees(tape, variant, grid, arguments)


def bench(work: Callable[[], object], device: str | Device | None = None, *, seconds: float = 0.1) -> float:
    """The median time of one call of `work`, in seconds, over runs that take about `seconds` in all.

    The first call, which compiles, is not counted. The clock is that of `device`; by default, of the GPU
    that `work` launches on, or else of one that this process has used, or else of the current device.
    """
    launches = _Launches(watcher.get())
    with holding(watcher, launches):
        work()
    clock = catalog.device(device) if device else launches.gpu or catalog.last_gpu() or catalog.device()
    repeats = 1
    while (taken := clock.time(work, repeats)) < seconds / _SAMPLES / 2:
        repeats *= 2
    samples = [taken] + [clock.time(work, repeats) for _ in range(_SAMPLES - 1 if taken < seconds else 2)]
    return sorted(samples)[len(samples) // 2] / repeats
