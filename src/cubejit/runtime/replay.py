"""Keeps a kernel's tapes, and replays them natively: the whole of a warm launch.

Two tapes agree up to the first guard that came out differently, so together they form a tree. A guard that
fails jumps to the same place in the next tape that branches off there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.device import forks
from cubejit.device.memory import address_of
from cubejit.device.tape import Code, Ref, Tape
from cubejit.runtime import interpreter

_SPARE_STEPS = 1024  # for the longer tapes that may join the first
_MEANING = [name for name in interpreter.STEP.names or () if name != "otherwise"]


class _Branch:
    def __init__(self, tape: Tape) -> None:
        self.steps = np.array(
            [(step.number, 0, step.code, *step[2:]) for step in tape.steps], interpreter.STEP
        )
        self.kept = tape.kept
        self.forks: dict[tuple[int, int], _Branch] = {}  # by a guard's place, and the number that it expects


class Replays:
    """Past `limit` tapes, it starts anew."""

    def __init__(self, limit: int) -> None:
        # Takes a tape's inputs and gives its result, or else MISSED, and then nothing has run.
        self.run: Callable[..., Any] = _never
        self._root: _Branch | None = None
        self._limit = limit
        self._count = self._capacity = 0
        self._lock = forks.new_lock()

    def add(self, tape: Tape, result: Ref | None = None) -> None:
        if not tape.replayable or len(tape.steps) >= interpreter.MOST_STEPS:
            return
        tape.add(Code.END, 0, (result or tape.constant(None)).register)
        new = _Branch(tape)
        with self._lock:
            if self._root and self._count < self._limit and len(new.steps) < self._capacity:
                self._count += _graft(self._root, new)
            else:  # a replay in progress holds its function, and so the old tree
                self._root, self._count = new, 1
                self._capacity = max(self._capacity, _SPARE_STEPS + len(new.steps))
                self.run = interpreter.bind(address_of(new.steps), self._capacity, new)


def _graft(branch: _Branch, new: _Branch) -> bool:
    common = min(len(branch.steps), len(new.steps))
    differs = branch.steps[_MEANING][:common] != new.steps[_MEANING][:common]
    place = int(differs.argmax())
    old, step = branch.steps[place], new.steps[place]
    if not (differs[place] and old["code"] == step["code"] == Code.GUARD and old["a"] == step["a"]):
        return False  # it is there already, or something unguarded chose the path and such launches stay slow
    fork = branch.forks.setdefault((place, int(step["number"])), new)
    if fork is not new:
        return _graft(fork, new)
    step["otherwise"] = old["otherwise"]
    old["otherwise"] = address_of(new.steps[place:])
    return True


def _never(*inputs: Any) -> object:
    return interpreter.MISSED
