"""How a kernel that was not waited for gets the host's attention: it sets a word that every call reads."""

import ctypes
from collections.abc import Callable

from cubejit.device.tape import Tape

_SILENT = ctypes.c_int64(0)
# Launches that were recorded before any GPU was opened find the word through this pointer.
_word = ctypes.pointer(_SILENT)
_listeners: list[Callable[[], None]] = []


def install(address: int, listener: Callable[[], None]) -> None:
    """Makes the word at `address` the alarm. Once it is set, `listener` delivers what was reported."""
    _word.contents = ctypes.c_int64.from_address(address)
    _listeners.append(listener)


def ring() -> None:
    _word[0] = 1


def poll() -> None:
    if _word[0]:
        _word[0] = 0
        for listener in _listeners:
            listener()


def record_poll(tape: Tape) -> None:
    """Polls, and leaves a guard that sends a later launch here if the alarm is set."""
    poll()
    tape.replayable &= not int(tape.load(tape.load(ctypes.addressof(_word))))
