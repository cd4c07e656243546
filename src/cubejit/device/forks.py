"""What a forked child needs: it has only the thread that forked, and none of its parent's GPUs."""

from __future__ import annotations

import functools
import importlib._bootstrap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

ADVICE = (
    "A process that was forked after its parent used a GPU cannot use that GPU; "
    'start it with multiprocessing.get_context("spawn"), or fork before the first use'
)

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def in_child(function: Callable[[], object]) -> None:
    """Has every forked child call `function` first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def new_lock() -> threading.RLock:
    """A lock that a child gets back if another thread held it. What it guards must be whole at any moment."""
    _locks.add(lock := threading.RLock())
    return lock


def _free_locks() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


def _free_cached_properties() -> None:
    """In Python 3.11 each has one lock for all objects."""
    for name, module in [*sys.modules.items()]:
        for kind in vars(module).values() if name.startswith("cubejit.") else ():
            if isinstance(kind, type) and kind.__module__ == name:
                for member in vars(kind).values():
                    if type(member) is functools.cached_property:
                        vars(member)["lock"] = threading.RLock()


def _forget_unfinished_imports() -> None:
    """We load modules on first use. A child would wait for ever for one that another thread was loading."""
    locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    for name, reference in [*locks.items()]:
        if (lock := reference()) and lock.owner != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


in_child(_free_locks)
in_child(_forget_unfinished_imports)
if sys.version_info < (3, 12):
    in_child(_free_cached_properties)
