"""What would never end, or never fit, is refused at the user's line."""

import functools
import itertools
import operator
import re
from pathlib import Path

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.cpu import compiler
from cubejit.backends.cuda.compiler import MANY_BRANCHES
from cubejit.frontend import kernels, scopes, trace


@cj.kernel
def run(x, work):
    work(x)


def naturals():
    k = 0
    while True:
        yield k
        k += 1


def plain_loop(x):
    while True:
        pass


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def deeper(x):
    deeper(x)


@cj.func
def helper_loop(x):
    while True:
        pass


@cj.func
def over_a_generator(x):
    for k in naturals():
        if k:
            continue


@cj.func
def loops_that_multiply(x):
    for _ in cj.unroll(range(5000)):
        for _ in cj.unroll(range(5000)):
            pass


@cj.func
def inside_run_time_loops(x):
    for _ in range(len(x)):
        for _ in range(len(x)):
            plain_loop(x)


@cj.func
def stores_for_ever(x):
    for k in itertools.count():
        x[0] += k


@cj.func
def run_time_recursion(x):
    if x[0] > 0:
        run_time_recursion(x)


def swallows_errors(x):
    while True:
        try:
            plain_loop(x)
        except Exception:
            pass


class Fibonacci:
    def __call__(self, n):
        return n if n < 2 else self(n - 1) + self(n - 2)


STEPS = "has not ended after 20,000 iterations and calls"
ENDLESS = {
    plain_loop: STEPS,
    helper_loop: STEPS,
    over_a_generator: STEPS,
    loops_that_multiply: STEPS,
    inside_run_time_loops: STEPS,
    swallows_errors: STEPS,
    lambda x: fibonacci(100): STEPS,
    lambda x: list(naturals()): STEPS,
    lambda x: [k for k in range(10**12) if k < 0]: STEPS,
    lambda x: sum(k for k in itertools.count()): STEPS,
    lambda x: Fibonacci()(100): STEPS,
    lambda x: list(itertools.count()): STEPS,
    lambda x: [*itertools.cycle("ab")]: STEPS,
    lambda x: 0 in itertools.repeat(1): STEPS,
    lambda x: sorted(itertools.permutations(range(20))): STEPS,
    lambda x: tuple(iter(int, 1)): STEPS,
    lambda x: sum(range(10**12)): STEPS,
    lambda x: max(range(10**12)): STEPS,
    lambda x: all(range(1, 10**12)): STEPS,
    lambda x: functools.reduce(operator.xor, range(10**12)): STEPS,
    stores_for_ever: "more than 5,000 operations",
    lambda x: list(cj.local(10**9, cj.f32)): "more than 5,000 operations",
    deeper: "Does a recursion never end",
    run_time_recursion: "nested more than 300 deep",
    lambda x: cj.Vector.fill(1.0, 10**9): "1 to 64 lanes",
}


@pytest.mark.parametrize("work", ENDLESS, ids=lambda work: work.__name__)
def test_endless_python_is_refused(work, monkeypatch):
    monkeypatch.setattr(trace, "MAX_STEPS", 20_000)
    monkeypatch.setattr(trace, "MAX_OPERATIONS", 5000)
    with pytest.raises(cj.CompileError, match=ENDLESS[work]) as refusal:
        run[1, 1](np.zeros(2), work)
    assert refusal.value.lines[0].file == __file__


def test_a_table_of_a_million_steps_is_no_endless_loop():
    @cj.kernel
    def store(x):
        x[0] = sum([k % 7 for k in range(1_000_000)])

    store[1, 1](x := np.zeros(1, np.int64))
    assert x[0] == (np.arange(1_000_000) % 7).sum()


def test_the_steps_in_a_loop_that_is_traced_again_count_once(monkeypatch):
    @cj.kernel
    def store(x):
        total = 0
        for _ in range(len(x)):
            for _ in range(len(x)):
                total += sum([k % 7 for k in range(15_000)]) / 2
        x[0] = total + sum(range(20_000))  # and a builtin has an allowance of its own

    monkeypatch.setattr(trace, "MAX_STEPS", 20_000)
    store[1, 1](x := np.zeros(2))
    assert x[0] == 2 * (np.arange(15_000) % 7).sum() + np.arange(20_000).sum()


@pytest.mark.parametrize("space", ["shared", "local"])
def test_an_array_past_the_targets_limit_is_refused(device, space):
    most = getattr(device.target, f"{space}_bytes")
    for shape in most // 4 + 1, (10**12, 10**12):
        with pytest.raises(cj.LaunchError, match=f"bytes of {space} memory per .*, but .* has"):
            run[1, 1](np.zeros(1, np.float32), lambda x: getattr(cj, space)(shape, cj.f32))


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*\d", page)}
    limits = trace.MAX_OPERATIONS, trace.MAX_STEPS, scopes.MAX_DEPTH, kernels.RECURSION_LIMIT
    assert {*limits, compiler.MOST_BLOCKS, MANY_BRANCHES} <= stated
