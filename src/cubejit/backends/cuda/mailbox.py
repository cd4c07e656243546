"""Brings the failures and prints of kernels that were not waited for to the host."""

import atexit
import ctypes
import itertools
import os
import sys
import threading
import traceback
from functools import cache

import numpy as np

from cubejit.backends.cuda import driver
from cubejit.backends.cuda.driver import Context
from cubejit.device import alarm, reports
from cubejit.device.memory import address_of
from cubejit.errors import Error, KernelError
from cubejit.ir import Op

_SITE_BITS = 32
_mailboxes: list["Mailbox"] = []


class Mailbox:
    """One GPU's report, which all its kernels share. A record's first word names the kernel and the site."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._sites: dict[int, list[Op]] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        with context.current():
            self.report = int(driver.call("cuMemAlloc", 8 * (reports.LOG + reports.LOG_WORDS)))
            self.flag = int(driver.call("cuMemHostGetDevicePointer", _alarm_word(), 0))
            # A stream of its own, since the default one cannot be used while a graph is captured.
            self._stream = driver.call(
                "cuStreamCreate", int(driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING)
            )
            self._clear(0, reports.LOG + reports.LOG_WORDS)
        _mailboxes.append(self)

    def register(self, sites: list[Op]) -> int:
        """The number that a kernel with these sites adds to theirs."""
        number = next(self._numbers)
        self._sites[number] = sites
        return number << _SITE_BITS

    def forget(self, first_site: int) -> None:
        del self._sites[first_site >> _SITE_BITS]

    def empty(self) -> KernelError | None:
        """Waits for the GPU, prints its log and gives its failure."""
        if self._context.is_capturing(self._context.stream()):
            alarm.ring()  # waiting would end the capture, so leave it to a later call
            return None
        with self._lock, self._context.current():
            driver.call("cuCtxSynchronize")
            head = self._read(0, reports.LOG)
            if used := head[reports.LOG_USED]:
                log = self._read(reports.LOG, min(used, reports.LOG_WORDS))
                self._clear(reports.LOG, len(log))
                self._clear(reports.LOG_USED, 1)
                self._print(log, is_complete=used <= reports.LOG_WORDS)
            if not head[reports.CLAIMED]:
                return None
            self._clear(reports.CLAIMED, 1)
            return reports.failure(self._site(head[reports.FAILURE]), head[reports.FAILURE + 1 :])

    def wait(self) -> None:
        self._context.call("cuCtxSynchronize")

    def _print(self, log: list[int], is_complete: bool) -> None:
        words = iter(log)
        for first in itertools.takewhile(bool, words):  # a record that did not fit left zeros
            site = self._site(first)
            sys.stdout.write(reports.render(site, [*itertools.islice(words, len(reports.shown_types(site)))]))
        if not is_complete:
            print("cubejit: the GPU's log was full, so later prints are missing", file=sys.stderr)

    def _site(self, word: int) -> Op:
        kernel, site = divmod(word, 1 << _SITE_BITS)
        return self._sites[kernel][site]

    def _read(self, start: int, count: int) -> list[int]:
        words = np.empty(count, np.uint64)
        driver.call("cuMemcpyAsync", address_of(words), self.report + 8 * start, words.nbytes, self._stream)
        driver.call("cuStreamSynchronize", self._stream)
        numbers: list[int] = words.tolist()
        return numbers

    def _clear(self, start: int, count: int) -> None:
        driver.call("cuMemsetD8Async", self.report + 8 * start, 0, 8 * count, self._stream)
        driver.call("cuStreamSynchronize", self._stream)


@cache
def _alarm_word() -> int:
    """Host memory that every GPU can write."""
    cuda = driver.api()
    word = int(
        driver.call("cuMemHostAlloc", 8, cuda.CU_MEMHOSTALLOC_PORTABLE | cuda.CU_MEMHOSTALLOC_DEVICEMAP)
    )
    ctypes.memset(word, 0, 8)
    alarm.install(word, _deliver)
    atexit.register(_deliver_at_exit, os.getpid())
    return word


def _deliver() -> None:
    for mailbox in _mailboxes:
        if failure := mailbox.empty():
            if mailbox is not _mailboxes[-1]:
                alarm.ring()  # the other GPUs are yet to be asked
            raise failure


def _deliver_at_exit(process: int) -> None:
    if os.getpid() != process:  # a forked child has no GPU
        return
    try:
        for mailbox in _mailboxes:
            mailbox.wait()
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
