"""A GPU's report, and the word in the host's memory through which its kernels raise the alarm."""

import ctypes
import threading
from functools import cache

import numpy as np

from cubejit.backends.streams.context import Context, Driver
from cubejit.device import alarm, reports
from cubejit.device.mailbox import Mailbox
from cubejit.device.memory import address_of
from cubejit.errors import KernelError


class StreamMailbox(Mailbox):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._driver = driver = context.driver
        self._lock = threading.RLock()
        with context.current():
            self.report = int(driver.allocate(8 * (reports.LOG + reports.LOG_WORDS)))
            self.flag = int(driver.map_host(_alarm_word(driver)))
            # A stream of its own, since the default one cannot be used while a graph is captured.
            self._stream = driver.new_stream()
            self.clear(0, reports.LOG + reports.LOG_WORDS)
        super().__init__()

    def empty(self) -> KernelError | None:
        if self._context.is_capturing(self._context.stream()):
            alarm.ring()  # waiting would end the capture, so leave it to a later call
            return None
        with self._lock, self._context.current():
            self._driver.wait_for_all()
            return super().empty()

    def close(self) -> None:
        self._context.call(self._driver.wait_for_all)

    def read(self, start: int, count: int) -> list[int]:
        words = np.empty(count, np.uint64)
        self._driver.copy(address_of(words), self.report + 8 * start, words.nbytes, self._stream)
        self._driver.wait_for_stream(self._stream)
        numbers: list[int] = words.tolist()
        return numbers

    def clear(self, start: int, count: int) -> None:
        self._driver.fill(self.report + 8 * start, 0, 8 * count, self._stream)
        self._driver.wait_for_stream(self._stream)


@cache
def _alarm_word(driver: Driver) -> int:
    """Host memory that every GPU of a driver can write."""
    word = int(driver.new_host_word())
    ctypes.memset(word, 0, 8)
    alarm.install(word)
    return word
