"""`cubejit cache`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from cubejit.cli.common import errors_as_messages, size
from cubejit.device import store
from cubejit.runtime.cache_files import export_cache, import_cache

app = typer.Typer(help="Show, clear, export or import the compiled kernels and tuning results.")

_KINDS = {store.KERNEL: "kernel", store.TUNING: "tuning result", store.UNSORTED: "older file"}


@app.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        show()


@app.command()
def show() -> None:
    """Say where the cache is, and what it holds. This is the default."""
    with errors_as_messages():
        entries = store.entries()
        typer.echo(
            f"Folder: {store.cache_folder()}\nLimit: {size(store.limit())}\nHolds: {_counted(entries)}"
        )
        if damaged := sum(store.load(entry.name) is None for entry in entries):
            typer.echo(f"Damaged: {damaged}, which will be made again when they are needed")


@app.command()
def clear() -> None:
    """Remove every entry. Other files in the folder stay."""
    with errors_as_messages():
        typer.echo(f"Removed: {_counted(store.clear())}")


@app.command()
def export(file: Annotated[Path, typer.Argument(help="The zip archive to write.", dir_okay=False)]) -> None:
    """Write every entry to one file."""
    with errors_as_messages():
        typer.echo(f"Exported to {file}: {_counted(export_cache(file))}")


@app.command("import")
def import_(file: Annotated[Path, typer.Argument(help="From `cubejit cache export`.")]) -> None:
    """Add a file's entries to the cache. It holds code that will run, so you must trust it."""
    with errors_as_messages():
        count, new = import_cache(file)
        typer.echo(f"Imported into {store.cache_folder()}: {new:,} new, of {count:,} in the file")


def _counted(entries: Sequence[store.Entry]) -> str:
    counts = {words: sum(entry.kind == kind for entry in entries) for kind, words in _KINDS.items()}
    listed = ", ".join(f"{count:,} {words}{'s' * (count > 1)}" for words, count in counts.items() if count)
    return f"{listed}, in {size(sum(entry.nbytes for entry in entries))}" if entries else "nothing"
