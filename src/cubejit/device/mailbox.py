"""Brings the failures and prints of kernels that were not waited for to the host."""

import atexit
import ctypes
import itertools
import os
import sys
import traceback
from abc import ABC, abstractmethod

from cubejit.device import alarm, forks, reports
from cubejit.errors import Error, KernelError
from cubejit.ir import Op

SITE_BITS = 32
_mailboxes: list["Mailbox"] = []
forks.in_child(_mailboxes.clear)


class Mailbox(ABC):
    """One GPU's report, which all its kernels share. A record's first word names the kernel and the site."""

    def __init__(self) -> None:
        self._sites: dict[int, list[Op]] = {}
        self._numbers = itertools.count(1)
        if not _mailboxes:
            alarm.listen(_deliver)
        _mailboxes.append(self)
        # Anew, so that it runs before the exit handlers of this GPU's library.
        atexit.unregister(_deliver_at_exit)
        atexit.register(_deliver_at_exit)

    @abstractmethod
    def read(self, start: int, count: int) -> list[int]: ...

    @abstractmethod
    def clear(self, start: int, count: int) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Waits for the GPU as Python ends, after which the alarm is set if there is a report."""

    def register(self, sites: list[Op]) -> int:
        """The number that a kernel with these sites adds to theirs."""
        number = next(self._numbers)
        self._sites[number] = sites
        return number << SITE_BITS

    def forget(self, first_site: int) -> None:
        del self._sites[first_site >> SITE_BITS]

    def empty(self) -> KernelError | None:
        """Prints the log and gives the failure. A subclass waits for its GPU first."""
        head = self.read(0, reports.LOG)
        if used := head[reports.LOG_USED]:
            log = self.read(reports.LOG, min(used, reports.LOG_WORDS))
            self.clear(reports.LOG, len(log))
            self.clear(reports.LOG_USED, 1)
            self._print(log, is_complete=used <= reports.LOG_WORDS)
        if not head[reports.CLAIMED]:
            return None
        self.clear(reports.CLAIMED, 1)
        return reports.failure(self._site(head[reports.FAILURE]), head[reports.FAILURE + 1 :])

    def _print(self, log: list[int], is_complete: bool) -> None:
        words = iter(log)
        for first in itertools.takewhile(bool, words):  # a record that did not fit left zeros
            site = self._site(first)
            sys.stdout.write(reports.render(site, [*itertools.islice(words, len(reports.shown_types(site)))]))
        if not is_complete:
            print("cubejit: the GPU's log was full, so later prints are missing", file=sys.stderr)

    def _site(self, word: int) -> Op:
        kernel, site = divmod(word, 1 << SITE_BITS)
        return self._sites[kernel][site]


def _deliver() -> None:
    for mailbox in _mailboxes:
        if failure := mailbox.empty():
            if mailbox is not _mailboxes[-1]:
                alarm.ring()  # the other GPUs are yet to be asked
            raise failure


def _deliver_at_exit() -> None:
    try:
        for mailbox in _mailboxes:
            mailbox.close()
        alarm.poll()
    except Error as failure:
        traceback.print_exception(failure.with_traceback(None))
        _fail_at_exit()


def _fail_at_exit() -> None:
    """An exit handler has no say in the status, so the C library sets it once Python has finished."""
    if sys.platform == "win32":
        sys.stdout.flush()
        os._exit(1)
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)
