"""Files that appear in one step, so that they are whole whenever a process ends."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cubejit.errors import Error


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A new file, which takes the place of `path` if the block succeeds."""
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    partial.touch(mode, exist_ok=False)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def destination(path: Path) -> Path:
    """The file that a user means by `path`, once it is clear that it can be replaced."""
    real = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise Error(f"{path} is a folder, a pipe or a device; name a file")
    if not real.parent.is_dir():
        raise Error(f"there is no folder {real.parent}")
    for place in real.parent, real:
        if place.exists() and not os.access(place, os.W_OK):
            raise Error(f"{place} is read-only")
    return real


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """`replacing`, for a file that a user has named. It keeps its permissions, and a link to it stays."""
    with replacing(real := destination(path)) as partial:
        if real.exists():
            shutil.copymode(real, partial)
        yield partial
