"""Ctrl-C ends a launch on the CPU, whichever loop it is in."""

import numpy as np
import pytest
from processes import printed_by

import cubejit as cj

SCRIPT = """
import os, resource, signal, numpy as np, cubejit as cj

@cj.kernel
def spin(out, n, loop: cj.Const):
    i, total = cj.ABSOLUTE_POS, 1
    if loop == "nested":
        for _ in range(n):
            for k in range(n):
                total = total * 3 + k
    elif loop == "early exit":
        for k in range(n):
            total = total * 3 + k
            if k == out[i] - 1:
                break
    else:
        for k in range(*loop(i, n)):
            total = total * 3 + k
    out[i] = total

loops = [lambda i, n: (n,), lambda i, n: (n, 0, -3), lambda i, n: (i, n, 64), lambda i, n: (n + i,)]
launches = [(spin.over(40), 2**60, loop) for loop in [*loops, "nested", "early exit"]]
launches.append((spin.over(2**20), 2**30, loops[0]))
signal.signal(signal.SIGPROF, signal.default_int_handler)

for launch, n, loop in launches:
    launch(np.zeros(2**20, np.int64), -n, loop)

for launch, n, loop in launches:
    if not os.fork():  # all at once, since each takes up to a second
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        try:
            signal.setitimer(signal.ITIMER_PROF, 0.1)  # CPU time, so that a busy machine too is in the loop
            launch(np.zeros(2**20, np.int64), n, loop)
        except KeyboardInterrupt:
            spin.over(1)(out := np.zeros(1, np.int64), 2, loops[0])
            os._exit(out[0])
for _ in launches:
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_ctrl_c_ends_every_kind_of_counted_loop(tmp_path):
    assert printed_by(SCRIPT, tmp_path).split() == ["10"] * 7


@pytest.mark.parametrize("step", [1, 3, -1, -7, 2**20, 2**52])
def test_a_loop_of_many_strips_makes_each_trip_once(step):
    @cj.kernel
    def count(bounds, out, spread: cj.Const[int]):
        trips = total = 0
        for k in range(bounds[0] + spread * cj.ABSOLUTE_POS, bounds[1], step):
            trips, total = trips + 1, total ^ k
        out[cj.ABSOLUTE_POS, 0], out[cj.ABSOLUTE_POS, 1] = trips, total

    out = np.zeros((37, 2), np.int64)
    for trips in (0, 1, 4095, 4096, 4097, 8192, 13_000) if step < 2**50 else (1500,):
        for start in (-5, 2**63 - 2**53 - max(0, trips * step)):
            for spread in 0, 1:
                stop = start + trips * step
                count.over(len(out))(np.array([start, stop]), out, spread)
                walks = [range(start + spread * i, stop, step) for i in range(len(out))]
                assert out.tolist() == [
                    [len(walk), np.bitwise_xor.reduce(walk.start + step * np.arange(len(walk)))]
                    for walk in walks
                ]
