"""Checks and prints."""

from cubejit.backends.sim.batch import Batch, Data, Units, spread
from cubejit.device import reports
from cubejit.errors import KernelError
from cubejit.ir import Op

# A stray read gives 0, so a search that has left its array may never end.
_MOST_FAILURES = 1 << 14


class Checks:
    """Those of one batch."""

    def __init__(self, batch: Batch, failures: list[KernelError]) -> None:
        self._batch, self._failures, self._count = batch, failures, 0

    def check(self, op: Op, units: Units, ok: Data, *shown: Data) -> None:
        if ok.all():
            return
        if not self._failures:
            item = int(ok.argmin())
            self._failures.append(reports.failure(op, [_words(data, units)[item] for data in shown]))
            self._failures[0].add_note(f"In {self._batch.describe(units[item])}.")
        self._count += 1
        if self._count == _MOST_FAILURES:
            self._failures[0].add_note(f"The launch was stopped after {_MOST_FAILURES} failed checks.")
            raise self._failures[0]


def show(op: Op, units: Units, *shown: Data) -> None:
    columns = [_words(data, units) for data in shown]
    for item in range(len(units)):
        print(reports.render(op, [column[item] for column in columns]), end="")


def _words(data: Data, units: Units) -> Data:
    return spread(data, units).view(f"u{data.itemsize}")
