"""`cubejit bench`."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import cubejit as cj
from cubejit.benchmarking import plan, tables
from cubejit.benchmarking.chart import draw
from cubejit.benchmarking.crew import Crew
from cubejit.benchmarking.results import Result, Run
from cubejit.cli.common import DeviceName, errors_as_messages

_MOST_PROCESSES = 12
_MEMORY_PER_PROCESS = 6 << 30  # for the arrays of the largest rows


def bench(
    families: Annotated[list[str] | None, typer.Argument(help="matmul, conv, ... By default, all.")] = None,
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
    load: Annotated[Path | None, typer.Option(help="Run nothing, and show these saved results.")] = None,
) -> None:
    """Time the library beside the peers that are installed, and check that the results agree."""
    with errors_as_messages():
        if load:
            saved = Run.load(load)
            _report(run := Run(saved.hardware, saved.versions), saved.results, plain, json)
        else:
            chosen = cj.device(device) if device else cj.best_device()
            if chosen.name.startswith("sim"):
                raise cj.Error("the simulator's times say nothing; choose another device")
            peers = plan.choose_peers(peer or (), chosen)
            large = plan.torch_runs_on(chosen) and peers != ["numpy"]
            jobs = plan.choose_jobs(families or (), table or (), random, seed, word or (), large)
            with Crew(jobs, chosen, peers, processes or _processes(chosen, large)) as crew:
                run = Run(
                    f"{chosen.hardware().model}, {chosen.target.processors} processors", crew.versions()
                )
                _report(run, _measured(crew, len(jobs), plain), plain, json)
        if chart:
            chart.write_text(draw(run), encoding="utf-8")
        if failed := sum(bool(result.error) for result in run.results):
            raise cj.Error(f"{failed} of {len(run.results)} rows failed")


def _processes(device: cj.Device, large: bool) -> int:
    fitting = (device.hardware().memory or 0) // _MEMORY_PER_PROCESS if large else _MOST_PROCESSES
    return max(1, min(os.cpu_count() or 1, fitting, _MOST_PROCESSES))


def _measured(crew: Crew, count: int, plain: bool) -> Iterator[Result]:
    console, start = Console(stderr=True), time.perf_counter()
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    # It is drawn only between rows, since a thread that draws it would disturb the timing.
    hidden = plain or not console.is_terminal
    with Progress(*columns, console=console, transient=True, auto_refresh=False, disable=hidden) as progress:
        for _ in progress.track(crew.compile(), count, description="Compiling"):
            pass
        middle = time.perf_counter()
        yield from progress.track(crew.measure(), count, description="Timing")
    timing = time.perf_counter() - middle
    typer.echo(f"{middle - start:.0f} s of compiling, {timing:.0f} s of tuning and timing", err=True)


def _report(run: Run, results: Iterable[Result], plain: bool, json: Path | None) -> None:
    """Adds the results to the run as they come."""
    if json:
        run.save(json)  # a bad path is to fail now
    if plain:
        typer.echo(f"{tables.setting(run)}\n{tables.PLAIN_HEADING}")
    for result in results:
        before = run.results[-1] if run.results else None
        run.results.append(result)
        if json:
            run.save(json)
        if plain:
            if not before or (before.table, before.family) != (result.table, result.family):
                typer.echo(f"# {result.table}, {result.family}")
            typer.echo(tables.plain_row(result))
    if plain:
        typer.echo("\n".join(tables.plain_means(run)))
    else:
        console = Console(width=None if sys.stdout.isatty() else 160)
        for table in tables.tables(run):
            console.print(table)
