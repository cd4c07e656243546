"""Binaries, kept in memory and on disk under a digest of the generated code."""

import contextlib
import hashlib
import os
import tempfile
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path
from typing import Generic, TypeVar

from cubejit.device import forks
from cubejit.device.backend import Compiler, Source

_FORMAT = 1
_DIGEST_BYTES = 32

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A mapping that keeps the `limit` entries used last. Threads may share it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._lock = forks.new_lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            evicted = self._entries.popitem(last=False) if len(self._entries) > self._limit else None
        del evicted  # outside the lock, since it may run a finaliser
        return value


_binaries: Recent[bytes, bytes] = Recent(256)


def cache_folder() -> Path:
    """Where compiled kernels are kept: CUBEJIT_CACHE_DIR, or else the platform's cache folder."""
    if chosen := os.environ.get("CUBEJIT_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("cubejit")


def digest(*parts: object) -> bytes:
    return hashlib.sha256(repr((_FORMAT, *parts)).encode()).digest()


def binary_for(compiler: Compiler, source: Source) -> bytes:
    key = digest(compiler.target.name, source.options, source.text, *source.labels)
    binary = _binaries.get(key)
    if binary is None and (binary := read(key)) is None:
        binary = compiler.assemble(source)
        write(key, binary)
    return _binaries.put(key, binary)


def _seal(key: bytes, binary: bytes) -> bytes:
    """Ties a file's content to its key, so that neither a damaged nor a misplaced entry is loaded."""
    return hashlib.sha256(key + binary).digest()


def read(key: bytes) -> bytes | None:
    try:
        content = (cache_folder() / key.hex()).read_bytes()
    except OSError:
        return None
    seal, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return binary if seal == _seal(key, binary) else None


def write(key: bytes, content: bytes) -> None:
    path = cache_folder() / key.hex()
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(key, content) + content)
            os.replace(partial, path)
        except OSError:
            os.unlink(partial)
