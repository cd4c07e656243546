"""Timing that the benchmarks share: rivals take turns, and the best run of each counts."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from statistics import geometric_mean

from rich.console import Console
from rich.table import Table

OURS = "cubejit"


def best_times(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 9, turn: float = 0.02, rest: float = 0.0
) -> dict[str, float]:
    """The least seconds per call of each function.

    In each round, each is called for about `turn` seconds, after a pause of `rest` in which the threads of
    the rival before it can go to sleep. Short calls are timed in batches.
    """
    batches = {}
    for name, function in rivals.items():
        function()  # compiles
        batches[name] = math.ceil(2e-4 / min(_seconds(function, 1) for _ in range(2)))
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for name, function in rivals.items():
            time.sleep(rest)
            deadline = time.perf_counter() + turn
            while time.perf_counter() < deadline:
                best[name] = min(best[name], _seconds(function, batches[name]))
    return best


def _seconds(function: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def duration(seconds: float) -> str:
    unit, scale = next((pair for pair in (("s", 1.0), ("ms", 1e-3)) if seconds >= pair[1]), ("us", 1e-6))
    return f"{seconds / scale:.4g} {unit}"


def print_ratios(title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    """A table of each workload's times. Beside a peer's is its ratio to that of OURS: above 1, we lead."""
    peers = list(dict.fromkeys(name for times in rows.values() for name in times if name != OURS))
    table = Table("", OURS, *peers, title=title)
    for workload, times in rows.items():
        cells = [f"{duration(times[p])} ({times[p] / times[OURS]:.2f}x)" if p in times else "" for p in peers]
        table.add_row(workload, duration(times[OURS]), *cells)
    if len(rows) > 1:
        table.add_section()
        table.add_row("geometric mean", "", *(f"{_mean_ratio(rows.values(), peer):.2f}x" for peer in peers))
    Console(width=140).print(table)


def _mean_ratio(rows: Iterable[Mapping[str, float]], peer: str) -> float:
    return geometric_mean(times[peer] / times[OURS] for times in rows if peer in times)
