"""Eight threads compile, tune and launch the same functions at once."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubejit as cj

THREADS = 8


@pytest.fixture
def hurried():
    """Python switches between threads as often as it can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_every_result_is_right(device, hurried):
    @cj.kernel
    def accumulate(x, out, factor: cj.Const[int]):
        if len(x) > cj.ABSOLUTE_POS:
            out[cj.ABSOLUTE_POS] += factor * x[cj.ABSOLUTE_POS]

    @cj.autotune([32, 64])
    def tuned(x, out, factor, *, config):
        accumulate[cj.div_ceil(len(x), config), config](x, out, factor)

    @cj.host_function(writes="out")
    def twice(x, out, factor):
        tuned(x, scratch := device.zeros(len(x), cj.i32), factor)
        tuned(scratch, out, factor)

    def work(number):
        x, factor = np.arange(50 * (1 + number % 3), dtype=np.int32) + number, 2 + number % 2
        total = np.zeros_like(x)
        start.wait()
        with device:
            on_device, out = device.array(x), device.array(total)
            for _ in range(5):
                tuned(x, total, factor)
                twice(on_device, out, factor)
        assert (out.numpy() == 5 * factor**2 * x).all()
        assert (total == 5 * factor * x).all()

    start, settings = threading.Barrier(THREADS), (sys.getrecursionlimit(), gc.isenabled())
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(work, range(THREADS)))
    assert (sys.getrecursionlimit(), gc.isenabled()) == settings
