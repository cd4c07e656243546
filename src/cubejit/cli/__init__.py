"""The `cubejit` command."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import cubejit as cj
from cubejit.cli import cache
from cubejit.cli.bench import bench
from cubejit.cli.common import DeviceName, errors_as_messages, size
from cubejit.demo import WORKLOADS, measure

app = typer.Typer(add_completion=False, no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"cubejit {cj.__version__}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Write a kernel once, as a Python function, and run it at hardware speed on GPUs and CPUs."""


@app.command()
def demo(device: DeviceName = None) -> None:
    """Run a few kernels, check them against NumPy, and time both."""
    console = Console()
    with errors_as_messages():
        chosen = cj.device(device) if device else cj.best_device()
        figures = (Column(name, justify="right") for name in ("First call", "cubejit", "NumPy", "Speed-up"))
        table = Table(
            "Kernel",
            "Size",
            *figures,
            title=f"cubejit on {chosen.name} ({chosen.target.processors} processors)",
            caption="Every result matches NumPy's. The first call includes compiling.",
        )
        for name, workload in WORKLOADS.items():
            with console.status(name):
                result = measure(name, workload, chosen)
            times = (f"{_figure(time * 1e3)} ms" for time in (result.first_call, result.ours, result.numpy))
            table.add_row(name, result.size, *times, f"{_figure(result.numpy / result.ours)}x")
    console.print(table)


@app.command()
def devices() -> None:
    """List the devices, best first, and what the missing ones need."""
    table = Table("Device", "Target", "Status")
    with errors_as_messages():
        for name, found in cj.devices().items():
            if isinstance(found, cj.Error):
                table.add_row(name, "", Text(str(found), style="yellow"))
            else:
                target, hardware = found.target, found.hardware()
                limits = f"{target.processors} processors, {target.shared_bytes >> 10} KiB shared per cube"
                status = Text(f"ready: {limits}", style="green")
                memory = f"{size(hardware.memory)} of memory" if hardware.memory else "memory not reported"
                status.append(f"\n{hardware.model}; {memory}")
                for what, limit in hardware.limits.items():
                    status.append(f"\nat most {limit:,} {what}")
                status.append(f"\n{target.max_cube_units} units per cube, {target.plane_dim} per plane")
                status.append(f"\n{', '.join(sorted(target.features))}", style="dim")
                table.add_row(name, target.name, status)
    Console().print(table)


app.command()(bench)
app.add_typer(cache.app, name="cache")


def _figure(number: float) -> str:
    return f"{number:,.{3 if number < 1 else 1}f}"
