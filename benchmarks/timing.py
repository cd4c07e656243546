"""The table of times that the benchmarks share."""

from collections.abc import Iterable, Mapping
from statistics import geometric_mean

from rich.console import Console
from rich.table import Table

from cubejit.benchmarking.clocks import duration

OURS = "cubejit"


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
