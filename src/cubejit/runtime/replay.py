"""Keeps a kernel's tapes, and replays them natively: the whole of a warm launch.

Two tapes agree up to the first guard that came out differently, so together they form a tree. A guard that
fails jumps to the same place in the next tape that branches off there.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.device.memory import address_of
from cubejit.device.tape import Code, Ref, Tape
from cubejit.runtime import interpreter

TAPES_KEPT = 512
_SPARE_STEPS = 1024  # for the longer tapes that may join the first


class _Branch:
    def __init__(self, tape: Tape) -> None:
        self.steps = tape.steps
        self.encoded = np.array(
            [(step.number, 0, step.code, *step[2:]) for step in self.steps], interpreter.STEP
        )
        self.kept = tape.kept
        self.otherwise: dict[int, _Branch] = {}


class Replays:
    def __init__(self) -> None:
        # Takes a tape's inputs and gives its result, or else MISSED, and then nothing has run.
        self.run: Callable[..., Any] = _never
        self._root: _Branch | None = None
        self._count = self._capacity = 0
        self._lock = threading.RLock()

    def add(self, tape: Tape, result: Ref | None = None) -> None:
        if not tape.replayable or len(tape.steps) >= interpreter.MOST_STEPS:
            return
        tape.add(Code.END, 0, (result or tape.constant(None)).register)
        new = _Branch(tape)
        with self._lock:
            if self._root is None or self._count >= TAPES_KEPT or len(new.steps) >= self._capacity:
                # A replay in progress holds its function, and so the old tree.
                self._root, self._count, self._capacity = (
                    new,
                    1,
                    max(self._capacity, _SPARE_STEPS + len(new.steps)),
                )
                self.run = interpreter.bind(address_of(new.encoded), self._capacity, new)
            else:
                self._count += _graft(self._root, new)


def _graft(branch: _Branch, new: _Branch) -> bool:
    for place, step in enumerate(new.steps):
        while branch.steps[place] != step:
            if branch.steps[place]._replace(number=step.number) != step or step.code is not Code.GUARD:
                return False  # something unguarded chose the path; such launches stay in Python
            if place not in branch.otherwise:
                branch.otherwise[place] = new
                branch.encoded["otherwise"][place] = address_of(new.encoded[place:])
                return True
            branch = branch.otherwise[place]
    return False


def _never(*inputs: Any) -> object:
    return interpreter.MISSED
