"""Which rows a run has, and beside which peers."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

import cubejit as cj
from cubejit import workloads
from cubejit.benchmarking.results import Result
from cubejit.workloads import Room, Row

# The package that each needs.
PEERS = {"torch": "torch", "compile": "torch", "numpy": "numpy"}
RANDOM = "random"

_LARGE = Room(elements=1 << 28, flops=1 << 39, floats=(cj.bf16, cj.bf16, cj.f16, cj.f32))
_MODEST = Room(elements=1 << 23, flops=1 << 32, floats=(cj.f32,))

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Job:
    table: str
    family: str
    row: Row


def torch_runs_on(device: cj.Device) -> bool:
    """Whether this is a GPU that PyTorch has a build for."""
    return device.name.startswith(("cuda", "hip"))


def choose_peers(names: Sequence[str], device: cj.Device) -> list[str]:
    """By default, those that are installed and quick to start. Beside a GPU, NumPy is the last resort."""
    _check("peer", names, [*PEERS])
    for name in names:
        if not importlib.util.find_spec(PEERS[name]):
            raise cj.Error(f"the peer {name!r} needs the package {PEERS[name]}, which is not installed")
    if names:
        return [name for name in PEERS if name in names]
    if not importlib.util.find_spec("torch"):
        return ["numpy"]
    return ["torch"] if torch_runs_on(device) else ["torch", "numpy"]


def choose_jobs(
    families: Sequence[str], tables: Sequence[str], random: int, seed: int, words: Sequence[str], large: bool
) -> list[Job]:
    """The tables' rows and `random` more, if their labels have one of the words. `large` suits a GPU."""
    _check("family", families, workloads.families())
    chosen = {name: workloads.family(name) for name in families or workloads.families()}
    _check("table", tables, sorted({table for family in chosen.values() for table in family.TABLES}))
    jobs = [
        Job(table, name, row)
        for table in dict.fromkeys(tables or [workloads.HEADLINE if large else workloads.CPU] * (not random))
        for name, family in chosen.items()
        for row in family.TABLES.get(table, ())
    ]
    for place, (name, family) in enumerate(chosen.items()):
        rng, room = Random(f"{name} {seed}"), _LARGE if large else _MODEST
        jobs += (Job(RANDOM, name, family.random_row(rng, room)) for _ in range(place, random, len(chosen)))
    return _some([job for job in jobs if _has_any(words, str(job.row))])


def choose_results(
    results: Sequence[Result], families: Sequence[str], tables: Sequence[str], words: Sequence[str]
) -> list[Result]:
    """The same choice among the rows of a saved run. By default, all."""
    _check("family", families, sorted({row.family for row in results}))
    _check("table", tables, sorted({row.table for row in results}))
    results = [row for row in results if not families or row.family in families]
    return _some(
        [row for row in results if (not tables or row.table in tables) and _has_any(words, row.label)]
    )


def _has_any(words: Sequence[str], label: str) -> bool:
    return not words or any(word in label for word in words)


def _some(rows: list[_Row]) -> list[_Row]:
    if not rows:
        raise cj.Error("no row is in those families and tables, and has such a label")
    return rows


def _check(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise cj.Error(f"there is no {kind} {name!r}; choose from: {', '.join(known)}")
