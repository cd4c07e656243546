"""Times each launch while a profile is open.

Every tape has a guard on whether one is, so a launch that is replayed natively is timed too, in any thread.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

from cubejit.device import forks
from cubejit.device.events import Span
from cubejit.device.tape import Int, Tape
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.replay import Replays

if TYPE_CHECKING:
    from cubejit.runtime.variants import Variant

_TAPES_KEPT = 64  # for each variant

Listener = Callable[["Variant", int, Span], None]  # is told of a launch, and its stream, once it is queued

is_paused: ContextVar[bool] = ContextVar("is_paused", default=False)
_listeners: list[Listener] = []
_is_running = ctypes.c_int64(0)
_changing = forks.new_lock()


def is_running() -> bool:
    return bool(_is_running)


def attach(listener: Listener) -> None:
    with _changing:
        _listeners.append(listener)
        _is_running.value = 1


def detach(listener: Listener) -> None:
    with _changing:
        _listeners.remove(listener)
        _is_running.value = bool(_listeners)


class Stopwatch:
    """Launches one variant. It replays a tape of its own, so that no Python runs inside the timed span."""

    def __init__(self) -> None:
        self._replays = Replays(_TAPES_KEPT)

    def prepare(
        self, variant: Variant, tape: Tape, counts: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> Callable[[], None]:
        """`Executable.prepare`, for a launch that is timed if a profile is open."""
        executable = variant.load()
        if not int(tape.load(ctypes.addressof(_is_running))):
            return executable.prepare(tape, variant.program, counts, words, stream)
        tape.replayable &= executable.is_replayable
        return partial(tape.perform, partial(self._launch, variant, len(counts)), stream, *counts, *words)

    def _launch(self, variant: Variant, rank: int, *numbers: int) -> None:
        device, stream = variant.device, numbers[0]
        in_python = partial(_prepare, variant, Tape(), rank, numbers)
        if is_paused.get() or device.is_capturing():
            in_python()()
            return
        span = None
        if variant.load().is_replayable and not (span := self._replay(variant, numbers)):
            self._record(variant, rank, numbers)
            span = self._replay(variant, numbers)
        span = span or device.span(in_python(), stream)
        for listener in tuple(_listeners):
            listener(variant, stream, span)

    def _replay(self, variant: Variant, numbers: tuple[int, ...]) -> Span | None:
        run, results = self._replays.run, []
        span = variant.device.span(lambda: results.append(run(numbers)), numbers[0])
        return None if results[0] is MISSED else span

    def _record(self, variant: Variant, rank: int, numbers: tuple[int, ...]) -> None:
        tape = Tape()
        issue = _prepare(variant, tape, rank, [item.integer() for item in tape.input(0, numbers).items()])
        tape.is_dry = True
        issue()
        self._replays.add(tape)


def _prepare(variant: Variant, tape: Tape, rank: int, numbers: Sequence[Int]) -> Callable[[], None]:
    stream, *rest = numbers
    return variant.load().prepare(tape, variant.program, rest[:rank], rest[rank:], stream)
