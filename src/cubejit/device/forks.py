"""What a forked child needs: it has only the thread that forked, and none of its parent's GPUs."""

from __future__ import annotations

import os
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


in_child(_free_locks)
