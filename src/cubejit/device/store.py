"""The cache on disk: a folder of entries, which any number of processes share without a lock.

An entry is named by its key and its kind, and begins with a seal over its key and its content. It appears in
one step, and one whose seal is broken counts as missing.
"""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cubejit.device.files import replacing
from cubejit.errors import Error

KERNEL, TUNING = "kernel", "tuning"
UNSORTED = ""  # the first release did not name the kind
LARGEST_ENTRY = 256 << 20
NAME = re.compile(rf"([0-9a-f]{{64}})(?:\.({KERNEL}|{TUNING}))?")

_FORMAT = 1
_SEAL_BYTES = 32
_BLOCK = 4096  # a file takes whole blocks
_LIMIT_VARIABLE, _DEFAULT_MIB = "CUBEJIT_CACHE_MIB", "1024"
# The folder is measured about once for each hundredth of the limit that is written, and then cut down to
# nine tenths. So no process keeps a count, and the chance that it passes the limit is about e^-10.
_CHECKS_PER_LIMIT, _KEPT_SHARE = 100, 0.9
_PARTIAL = re.compile(rf"{NAME.pattern}\.\w+\.partial")
_ABANDONED_SECONDS = 3600


class Entry(NamedTuple):
    used: float  # when it was last read or written
    name: str
    kind: str
    nbytes: int  # that it takes on the disk


def cache_folder() -> Path:
    """Where compiled kernels are kept: CUBEJIT_CACHE_DIR, or else the platform's cache folder."""
    if chosen := os.environ.get("CUBEJIT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))  # a Dockerfile or a .env file leaves the ~
    import platformdirs

    return platformdirs.user_cache_path("cubejit")


def limit() -> int:
    """The most bytes that the entries may take."""
    given = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_MIB
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", given):
        raise Error(f"{_LIMIT_VARIABLE} is {given!r}; set it to a number of MiB, such as {_DEFAULT_MIB}")
    return int(float(given) * 2**20)


def capacity() -> int:
    """The bytes up to which no entry is dropped."""
    return int(_KEPT_SHARE * limit())


def on_disk(nbytes: int) -> int:
    return nbytes + _BLOCK - 1 & -_BLOCK


def digest(*parts: object) -> bytes:
    return hashlib.sha256(repr((_FORMAT, *parts)).encode()).digest()


def binary(key: bytes, assemble: Callable[[], bytes]) -> bytes:
    """The one kept under `key`, or else a new one, which is then kept."""
    if (found := read(key, KERNEL)) is None:
        write(key, KERNEL, found := assemble())
    return found


def read(key: bytes, kind: str) -> bytes | None:
    for name in f"{key.hex()}.{kind}", key.hex():
        if (content := load(name)) is not None:
            with contextlib.suppress(OSError):  # the folder may be read-only
                os.utime(cache_folder() / name)
            return content
    return None


def write(key: bytes, kind: str, content: bytes) -> None:
    nbytes = on_disk(_SEAL_BYTES + len(content))
    if nbytes <= min(capacity(), LARGEST_ENTRY):
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            save(f"{key.hex()}.{kind}", content)
            if int.from_bytes(key[:4]) / 2**32 * limit() < _CHECKS_PER_LIMIT * nbytes:  # a key is random
                trim()


def sealed(name: str, content: bytes) -> bytes:
    """Ties content to its key, so that neither a damaged nor a misplaced entry is loaded."""
    return hashlib.sha256(bytes.fromhex(name.partition(".")[0]) + content).digest() + content


def unsealed(name: str, data: bytes) -> bytes | None:
    content = data[_SEAL_BYTES:]
    return content if data == sealed(name, content) else None


def load(name: str) -> bytes | None:
    """An entry's content, unless it is missing or damaged."""
    path = cache_folder() / name
    try:
        return unsealed(name, path.read_bytes()) if path.stat().st_size <= LARGEST_ENTRY else None
    except OSError:
        return None


def save(name: str, content: bytes) -> None:
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(folder / name, 0o600) as partial:
        partial.write_bytes(sealed(name, content))


def entries() -> list[Entry]:
    """The least recently used first. A bare digest may name another program's file, so its seal must hold."""
    return sorted(
        Entry(status.st_mtime, name, match[2] or UNSORTED, on_disk(status.st_size))
        for name, match, status in _files(NAME)
        if match[2] or load(name) is not None
    )


def trim() -> None:
    found = entries()
    excess = sum(entry.nbytes for entry in found) - capacity()
    for entry in found:
        if excess <= 0:
            break
        _remove(entry.name)
        excess -= entry.nbytes
    _remove_partial(before=time.time() - _ABANDONED_SECONDS)


def clear() -> list[Entry]:
    """Removes the entries and nothing else, and gives them."""
    found = entries()
    for entry in found:
        _remove(entry.name)
    _remove_partial(before=time.time())
    return found


def _remove_partial(before: float) -> None:
    """Those of processes that were killed."""
    for name, _, status in _files(_PARTIAL):
        if status.st_mtime <= before:
            _remove(name)


def _remove(name: str) -> None:
    (cache_folder() / name).unlink(missing_ok=True)


def _files(pattern: re.Pattern[str]) -> Iterator[tuple[str, re.Match[str], os.stat_result]]:
    with contextlib.suppress(FileNotFoundError), os.scandir(cache_folder()) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):  # another process has removed it
                if (match := pattern.fullmatch(file.name)) and file.is_file(follow_symlinks=False):
                    yield file.name, match, file.stat()
