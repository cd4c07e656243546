"""`cj.profile`: the time of each kernel, as a table and as a trace."""

from __future__ import annotations

import json
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cubejit.device import forks
from cubejit.device.device import Device
from cubejit.device.events import Event, Span
from cubejit.errors import Line
from cubejit.runtime import stopwatch
from cubejit.runtime.variants import Variant

_MOST_PENDING = 4096  # launches whose events are held; a driver's queue is shorter
_LONGEST_REACH = 1  # seconds from an origin; drivers give the time between events as an f32


class Site(NamedTuple):
    """A kernel on a device."""

    name: str
    line: Line
    device: str


@dataclass(frozen=True, slots=True)
class TimedLaunch:
    site: Site
    stream: int
    start: float  # in seconds since the profile was opened
    seconds: float


@dataclass(frozen=True)
class KernelTimes:
    name: str
    line: Line  # where it is defined
    device: str
    launches: int
    seconds: float  # of all launches together
    least: float
    most: float


@contextmanager
def profile() -> Iterator[Profile]:
    """Times every kernel that any thread launches inside the `with` block, on its device's clock.

    The block's end waits for them. Compiling and a tuner's trials are left out.
    """
    opened = Profile()
    stopwatch.attach(opened._add)
    try:
        yield opened
    finally:
        stopwatch.detach(opened._add)
    opened.launches()


class Profile:
    """What `cj.profile()` has measured. Printing it gives a table."""

    def __init__(self) -> None:
        self._opened = time.perf_counter()
        self._origins: dict[Device, tuple[Event, float]] = {}  # an event on each, and the host's time of it
        self._pending: deque[tuple[Site, Device, int, Span]] = deque()
        self._launches: list[TimedLaunch] = []
        self._sites: dict[Site, Site] = {}  # so that launches share them
        self._lock = forks.new_lock()

    def _add(self, variant: Variant, stream: int, span: Span) -> None:
        device = variant.device
        with self._lock:
            if device not in self._origins:
                origin = device.event(stream)
                origin.sync()
                self._origins[device] = origin, time.perf_counter() - self._opened
            site = Site(variant.program.name, variant.line, device.name)
            self._pending.append((self._sites.setdefault(site, site), device, stream, span))
            self._settle(leaving=_MOST_PENDING)

    def launches(self) -> list[TimedLaunch]:
        """Each launch so far, in the order in which they were queued. It waits for them."""
        with self._lock:
            self._settle(leaving=0)
            return [*self._launches]

    def kernels(self) -> list[KernelTimes]:
        """The times of each kernel, the greatest total first."""
        times: dict[Site, list[float]] = {}
        for launch in self.launches():
            times.setdefault(launch.site, []).append(launch.seconds)
        totals = [
            KernelTimes(*site, len(each), sum(each), min(each), max(each)) for site, each in times.items()
        ]
        return sorted(totals, key=lambda kernel: -kernel.seconds)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the launches as JSON that ui.perfetto.dev opens, with a track for each device and stream."""
        events: list[dict[str, object]] = [{"ph": "M", "name": "process_name", "args": {"name": "cubejit"}}]
        for tid, track in enumerate(_tracks(self.launches()), 1):
            name = f"{track[0].site.device} stream {track[0].stream:#x}"
            events.append({"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": name}})
            events += (
                {
                    "ph": "X",
                    "name": launch.site.name,
                    "tid": tid,
                    "ts": round(launch.start * 1e6, 3),
                    "dur": round(launch.seconds * 1e6, 3),
                    "args": {"file": launch.site.line.file, "line": launch.site.line.number},
                }
                for launch in track
            )
        trace = {"traceEvents": [event | {"pid": os.getpid()} for event in events]}
        # Perfetto shows an escaped letter as its escape.
        Path(path).write_text(json.dumps(trace, ensure_ascii=False), encoding="utf-8", errors="replace")

    def __str__(self) -> str:
        kernels = self.kernels()
        total = sum(kernel.seconds for kernel in kernels) or 1
        rows = [["Share", "Total us", "Launches", "Mean us", "Least us", "Most us", "Device", "Kernel"]]
        for each in kernels:
            times = each.seconds, each.seconds / each.launches, each.least, each.most
            whole, *figures = (f"{seconds * 1e6:,.1f}" for seconds in times)
            name = f"{each.name} ({Path(each.line.file).name}:{each.line.number})"
            share = f"{each.seconds / total:.1%}"
            rows.append([share, whole, f"{each.launches:,}", *figures, each.device, name])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)

    def _settle(self, leaving: int) -> None:
        while len(self._pending) > leaving:
            site, device, stream, span = self._pending[0]
            origin, offset = self._origins[device]
            start = offset + span.start.seconds_since(origin)
            if start - offset > _LONGEST_REACH:
                self._origins[device] = span.start, start
            self._launches.append(TimedLaunch(site, stream, start, span.seconds()))
            self._pending.popleft()


def _tracks(launches: list[TimedLaunch]) -> list[list[TimedLaunch]]:
    """One for each stream, and more where threads' launches overlap, which a track cannot show."""
    streams: dict[tuple[str, int], list[list[TimedLaunch]]] = {}
    for launch in sorted(launches, key=lambda launch: launch.start):
        tracks = streams.setdefault((launch.site.device, launch.stream), [])
        if free := next((each for each in tracks if each[-1].start + each[-1].seconds <= launch.start), None):
            free.append(launch)
        else:
            tracks.append([launch])
    return [track for tracks in streams.values() for track in tracks]
