"""How a kernel that was not waited for gets the host's attention: it sets a word that every call reads."""

import ctypes
from collections.abc import Callable

from cubejit.device import forks
from cubejit.device.tape import Tape

_SILENT = ctypes.c_int64(0)
# Launches that were recorded before any GPU was opened find the word through this pointer.
_word = ctypes.pointer(_SILENT)
_earlier: list[ctypes.c_int64] = []  # the words of other drivers, which only `poll` reads
_listeners: list[Callable[[], None]] = []


def install(address: int) -> None:
    """Makes the word at `address` the alarm."""
    before, word = _word.contents, ctypes.c_int64.from_address(address)
    _word.contents = word
    word.value |= before.value
    if ctypes.addressof(before) != ctypes.addressof(_SILENT):
        _earlier.append(ctypes.c_int64.from_address(ctypes.addressof(before)))


def _uninstall() -> None:
    """A driver's memory is not mapped in a forked child."""
    _word.contents = _SILENT
    _SILENT.value = 0
    _earlier.clear()
    _listeners.clear()


forks.in_child(_uninstall)


def listen(listener: Callable[[], None]) -> None:
    """Once the alarm is set, `listener` delivers what was reported."""
    _listeners.append(listener)


def ring() -> None:
    _word[0] = 1


def poll() -> None:
    for word in _earlier:
        if word.value:
            word.value, _word[0] = 0, 1
    if _word[0]:
        _word[0] = 0
        for listener in _listeners:
            listener()


def record_poll(tape: Tape) -> None:
    """Polls, and leaves a guard that sends a later launch here if the alarm is set."""
    poll()
    tape.replayable &= not int(tape.load(tape.load(ctypes.addressof(_word))))
