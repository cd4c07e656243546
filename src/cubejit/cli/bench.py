"""`cubejit bench`."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import cubejit as cj
from cubejit import workloads
from cubejit.benchmarking import plan, tables
from cubejit.benchmarking.chart import draw
from cubejit.benchmarking.crew import Crew
from cubejit.benchmarking.results import Result, Run
from cubejit.cli.common import DeviceName, errors_as_messages
from cubejit.device import files

_MOST_PROCESSES = 12
_MEMORY_PER_PROCESS = 6 << 30  # for the arrays of the largest rows
_QUIET_SECONDS = 15

_Row = TypeVar("_Row")


def bench(
    families: Annotated[
        list[str] | None, typer.Argument(help=f"{', '.join(workloads.families())}. By default, all.")
    ] = None,
    table: Annotated[
        list[str] | None,
        typer.Option("--table", "-t", help="headline (a GPU's default), cpu, small, ... May be repeated."),
    ] = None,
    random: Annotated[int, typer.Option(min=0, help="How many rows of random shapes to run.")] = 0,
    seed: Annotated[int, typer.Option(help="Of the random shapes.")] = 0,
    word: Annotated[
        list[str] | None, typer.Option("--word", "-k", help="Only rows with this in their label.")
    ] = None,
    device: DeviceName = None,
    peer: Annotated[
        list[str] | None, typer.Option(help="torch, numpy, or compile for torch.compile. May be repeated.")
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="How many compile at once.")] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Print a line for each row, as it ends.")] = False,
    json: Annotated[Path | None, typer.Option(help="Save the results here, after each row.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw the first table here, as SVG.")] = None,
    load: Annotated[
        Path | None, typer.Option(help="Run nothing, and show the chosen rows of this saved run.")
    ] = None,
) -> None:
    """Time the library beside the peers that are installed, and check that the results agree."""
    with errors_as_messages():
        _check_outputs(json, chart)
        if load:
            if random or peer or json:
                raise cj.Error("--load runs nothing, so it takes no --random, --peer or --json")
            saved = Run.load(load)
            results = plan.choose_results(saved.results, families or (), table or (), word or ())
            _report(run := Run(saved.hardware, saved.versions), results, plain, None)
        else:
            chosen = cj.device(device) if device else cj.best_device()
            if chosen.name.startswith("sim"):
                raise cj.Error("the simulator's times say nothing; choose another device")
            peers = plan.choose_peers(peer or (), chosen)
            large = plan.torch_runs_on(chosen) and peers != ["numpy"]
            jobs = plan.choose_jobs(families or (), table or (), random, seed, word or (), large)
            if not large:
                _warn_if_busy()
            with Crew(jobs, chosen, peers, processes or _processes(chosen, large)) as crew:
                run = Run(
                    f"{chosen.hardware().model}, {chosen.target.processors} processors", crew.versions()
                )
                _report(run, _measured(crew, len(jobs)), plain, json)
        _conclude(run, chart)


def _check_outputs(json: Path | None, chart: Path | None) -> None:
    """A mistake is to show before minutes of work, and a mistyped name is to destroy no other file."""
    for option, path, suffix in ("--json", json, ".json"), ("--chart", chart, ".svg"):
        if path:
            files.destination(path)
            if path.suffix.lower() != suffix:
                raise cj.Error(
                    f"{option} writes {suffix[1:].upper()}, so give it a name that ends in {suffix}"
                )


def _conclude(run: Run, chart: Path | None) -> None:
    if alone := sum(result.has_no_peer for result in run.results):
        words = f"{alone} of {len(run.results)} rows are left out, since only PyTorch computes them"
        if alone == len(run.results):
            raise cj.Error(words)
        typer.echo(words, err=True)
    if chart:
        with files.saving(chart) as partial:
            partial.write_text(draw(run), encoding="utf-8")
    if failed := sum(bool(result.error) for result in run.results):
        raise cj.Error(f"{failed} of {len(run.results)} rows failed")


def _warn_if_busy() -> None:
    """OpenMP waits for a thread that has lost its core, which has shown leads of a thousand."""
    load, cores = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0, os.cpu_count() or 1
    if load > max(1, cores / 2):
        typer.echo(
            f"The machine is busy (load {load:.1f} on {cores} cores), so the leads may be far off.", err=True
        )


def _processes(device: cj.Device, large: bool) -> int:
    fitting = (device.hardware().memory or 0) // _MEMORY_PER_PROCESS if large else _MOST_PROCESSES
    return max(1, min(os.cpu_count() or 1, fitting, _MOST_PROCESSES))


def _measured(crew: Crew, count: int) -> Iterator[Result]:
    start = time.perf_counter()
    for _ in _with_progress(crew.compile(), count, "Compiling"):
        pass
    middle = time.perf_counter()
    yield from _with_progress(crew.measure(), count, "Timing")
    timing = time.perf_counter() - middle
    typer.echo(f"{middle - start:.0f} s of compiling, {timing:.0f} s of tuning and timing", err=True)


def _with_progress(rows: Iterable[_Row], count: int, title: str) -> Iterator[_Row]:
    """A bar on a terminal, and in a log a line now and then."""
    console, told = Console(stderr=True), time.monotonic()
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    # It is drawn only between rows, since a thread that draws it would disturb the timing.
    with Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),  # then its lines go above the bar
        disable=not console.is_terminal,
    ) as progress:
        for done, row in enumerate(progress.track(rows, count, description=title), 1):
            yield row
            if progress.disable and time.monotonic() - told >= _QUIET_SECONDS:
                typer.echo(f"{title}: {done} of {count}", err=True)
                told = time.monotonic()


def _report(run: Run, results: Iterable[Result], plain: bool, json: Path | None) -> None:
    """Adds the results to the run as they come."""
    if plain:
        print(f"{tables.setting(run)}\n{tables.PLAIN_HEADING}", flush=True)
    try:
        for result in results:
            before = run.results[-1] if run.results else None
            run.results.append(result)
            if json:
                run.save(json)
            if plain:
                if not before or (before.table, before.family) != (result.table, result.family):
                    print(f"# {result.table}, {result.family}")
                print(tables.plain_row(result), flush=True)
    finally:  # after Ctrl-C too, for the rows that have ended
        console = Console(width=None if sys.stdout.isatty() else 160, markup=False, highlight=False)
        for part in tables.plain_means(run) if plain else tables.tables(run):
            console.print(part)
