"""Mistakes that would never end are reported after a few seconds, and a long wait is no mistake."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubejit as cj


@cj.kernel
def wait_for_the_last(flags):
    cj.atomic.store(flags, cj.CUBE_POS, 1)
    while cj.atomic.load(flags, len(flags) - 1) == 0:  # waits
        pass


@cj.kernel
def search(x, out):
    i = cj.ABSOLUTE_POS
    while x[i] != 7:
        i += 1
    out[0] = i


@cj.kernel
def wait_for_work(flags):
    if cj.UNIT_POS == 0:
        while cj.atomic.load(flags, 0) == 0:
            pass
    if cj.UNIT_POS == 32:
        while cj.atomic.load(flags, 1) == 0:
            flags[2] += 1
        cj.atomic.store(flags, 0, 1)


def test_endless_launches_stop_and_a_slow_one_goes_on(threaded):
    def launch(kernel, *args):
        with threaded:
            kernel(*args)

    flags = np.zeros(3, np.int32)
    with ThreadPoolExecutor(3) as threads:  # at once, since each takes seconds
        slow = threads.submit(launch, wait_for_work[1, 64], flags)
        try:
            waiting = threads.submit(launch, wait_for_the_last[1000, 64], np.zeros(1000, np.int32))
            searching = threads.submit(launch, search.over(5), np.zeros(9, np.int32), np.zeros(1, int))
            with pytest.raises(cj.DeadlockError, match="# waits"):
                waiting.result()
            with pytest.raises(cj.BoundsError):
                searching.result()
            with pytest.raises(TimeoutError):
                slow.result(timeout=1.5)
        finally:
            flags[1] = 1
        slow.result()


def test_a_look_at_the_watcher_leaves_every_register_alone(cpu):
    @cj.kernel
    def churn(x, trips):
        values = [x[k, cj.UNIT_POS] for k in range(12)]
        flag = values[0] & 1 == 1
        for _ in range(trips):
            values = [value + 2 * k + 1 for k, value in enumerate(values)]
        for k in cj.unroll(range(12)):
            x[k, cj.UNIT_POS] = values[k] if flag else -values[k]

    trips, x = 5_000_000, np.random.default_rng(0).integers(1000, size=(12, 32), dtype=np.int32)
    expected = (x + trips * np.arange(1, 24, 2)[:, None]) * np.where(x[0] & 1, 1, -1)
    churn[1, 32](x, trips)
    assert (x == expected).all()
