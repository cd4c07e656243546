"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import cubejit as cj

DeviceName = Annotated[
    str | None,
    typer.Option(envvar="CUBEJIT_DEVICE", help="cpu, cuda, cuda:1, wgpu, ... By default, the best one."),
]


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, and typer ends quietly
    except (cj.Error, MemoryError, OSError) as error:
        typer.echo(f"cubejit: {error}", err=True)
        raise typer.Exit(1) from error


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{nbytes / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"
