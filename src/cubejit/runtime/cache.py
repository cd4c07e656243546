"""What is kept in memory, such as the binaries that were used last."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from cubejit.device import forks, store
from cubejit.device.backend import Compiler, Source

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


def binary_for(compiler: Compiler, source: Source) -> bytes:
    key = store.digest(compiler.target.name, source.options, source.text, *source.labels)
    if (binary := _binaries.get(key)) is None:
        binary = _binaries.put(key, store.binary(key, lambda: compiler.assemble(source)))
    return binary
