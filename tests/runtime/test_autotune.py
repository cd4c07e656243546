"""`cj.autotune`. A made-up clock decides the races, except in the one test on every device."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cubejit as cj
from cubejit.runtime import tuning


@cj.kernel
def add_up(x, total, extra: cj.Const[int] = 0):
    if len(x) > cj.ABSOLUTE_POS:
        cj.atomic.add(total, 0, x[cj.ABSOLUTE_POS] + extra)


def summer(configs, extra=lambda config: 0, **options):
    @cj.autotune(configs, **options)
    def total(x, out, note=None, *, config):
        add_up[-(-len(x) // config), config](x, out, extra(config))
        return config

    return total


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path))


@pytest.fixture
def timed(monkeypatch):
    """The configs that were timed. The one nearest 64 is the fastest."""
    configs = []

    def time_cold(work, reset):
        reset()
        configs.append(work())
        return 1 + abs(configs[-1] - 64)

    monkeypatch.setattr(cj.device("cpu"), "time_cold", time_cold)
    return configs


def ones(n=200, dtype=np.float32):
    return np.ones(n, dtype), np.zeros(1, dtype)


@pytest.mark.parametrize("kind", ["numpy", "torch", "own"])
def test_trials_leave_the_arguments_alone(device, kind):
    x, out = map({"numpy": np.array, "torch": torch.tensor, "own": device.array}[kind], ones())
    assert summer([2048, 32, 64])(x, out) in (32, 64)
    assert (out if kind == "numpy" else out.numpy()) == 200


def test_the_fastest_wins_once_for_each_bucket(timed):
    total = summer([32, 64, 128])
    assert total(*ones(200)) == 64
    assert set(timed) == {32, 64, 128}
    for arguments, is_tuned in [
        (ones(256), False),
        (ones(129), False),
        (ones(257), True),
        (ones(200, int), True),
    ]:
        timed.clear()
        assert (total(*arguments), bool(timed)) == (64, is_tuned)
        assert arguments[1] == len(arguments[0])
    assert total(*ones(), config=32) == 32


@pytest.mark.parametrize(
    "key",
    [lambda x, out, note: note > 4, lambda x, out, note: [note > 4], ["note"]],
    ids=["function", "unhashable", "names"],
)
def test_a_key_says_what_matters(timed, key):
    total = summer([32, 64], key=key)
    for size, note, is_tuned in [(10, 3, True), (900, 4, False), (10, 5, True), (10, 3, False)]:
        timed.clear()
        total(*ones(size), note)
        assert bool(timed) == is_tuned


def test_configs_may_depend_on_the_arguments_and_one_is_not_tuned(timed):
    total = summer(lambda x, out: [len(x)] if len(x) % 2 else [len(x), 64])
    assert [total(*ones(n)) for n in (101, 103, 101, 103)] == [101, 103, 101, 103]
    assert not timed
    assert total(*ones(102)) == 64


def test_the_winner_is_kept_on_disk_until_its_code_changes(timed):
    for extra, is_tuned in [(0, True), (0, False), (1, True), (1, False)]:
        timed.clear()
        x, out = ones()
        assert summer([32, 64], lambda config: extra)(x, out) == 64
        assert (bool(timed), out) == (is_tuned, 200 + 200 * extra)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_config_that_disagrees_is_an_error(timed, dtype):
    x, out = ones(dtype=dtype)
    with pytest.raises(cj.Error, match=r"configs 32 and 64 .* disagree: out differs"):
        summer([32, 64], lambda config: config // 64)(x, out)
    assert out == 0


@pytest.mark.parametrize(
    ("second", "agrees"), [([np.nan, 1.0001], True), ([1, 1], False), ([np.nan, np.inf], False)]
)
def test_returned_arrays_are_compared_too(second, agrees):
    results = [np.array([np.nan, 1], np.float32), np.array(second, np.float32)]
    tuned = cj.autotune([0, 1])(lambda config: results[config])
    if agrees:
        assert np.isnan(tuned()[0])
    else:
        with pytest.raises(cj.Error, match="the result differs"):
            tuned()


def test_if_no_config_fits_the_limit_is_named():
    with pytest.raises(cj.LaunchError, match="at most 1024"):
        summer([2048, 4096])(*ones())


def test_with_no_room_for_trials_the_first_config_runs():
    def too_large(x, out):
        return x, cj.device().empty(2**61, cj.u8)

    x, out = ones()
    with pytest.warns(UserWarning, match="no memory"):
        assert summer([32, 64], sample=too_large)(x, out) == 32
    assert out == 200


def test_threads_share_a_tuner(timed):
    total = summer([32, 64])

    def work(n):
        x, out = ones(n)
        return total(x, out), out[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200, 204))) == [(64, n) for n in range(200, 204)]
    assert timed.count(32) == 3


def test_candidates_compile_at_the_same_time(timed, monkeypatch):
    compiler, together = cj.device("cpu").compiler, threading.Barrier(2, timeout=20)
    assemble = compiler.assemble

    def assemble_with_another(source):
        if source.program.name == "add_up":
            together.wait()
        return assemble(source)

    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr(compiler, "assemble", assemble_with_another)
    assert summer([61, 62], lambda config: 7)(*ones()) == 62


@pytest.mark.parametrize("is_terminal", [False, True])
def test_long_tuning_shows_progress_on_a_terminal(timed, is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    summer([32, 64])(*ones())
    assert ("tuning total: timing 64" in capsys.readouterr().err) == is_terminal


def test_arrays_that_are_no_arguments_are_put_back(device):
    class Sum:
        def __init__(self):
            self.total = np.full(1, 5, np.float32)

        @cj.autotune([32, 64])
        def add(self, x, config):
            scratch = np.zeros(1, np.float32)
            add_up[-(-len(x) // config), config](x, scratch)
            add_up[1, 1](scratch, self.total)

    summed = Sum()
    summed.add(np.ones(200, np.float32))
    assert summed.total == 205


def test_every_trial_starts_from_the_callers_values(device):
    @cj.kernel
    def append(count, out):
        out[cj.atomic.add(count, 0, 1)] = 7

    @cj.autotune([2, 4])
    def fill(count, out, config):
        append[4 // config, config](count, out)

    count, out = device.zeros(1, cj.i32), device.zeros(4)
    fill(count, out)
    assert (count.numpy().tolist(), out.numpy().tolist()) == ([4], [7] * 4)


def test_a_small_mistake_beside_large_values_is_an_error(device):
    @cj.kernel
    def double(x, out, mistake):
        out[cj.ABSOLUTE_POS] = 2 * x[cj.ABSOLUTE_POS] + mistake

    def run(x, out, config):
        double.over(len(x))(x, out, config)

    x = np.arange(4096, dtype=np.float32)
    with pytest.raises(cj.Error, match="out differs by 1, "):
        cj.autotune([0, 1])(run)(x, np.zeros_like(x))
    cj.autotune([0, 1], tolerance=1e-3)(run)(x, np.zeros_like(x))
    cj.autotune([0, 10**6], tolerance=np.inf)(run)(x, np.zeros_like(x))


def test_returned_numbers_are_compared():
    with pytest.raises(cj.Error, match="the result's numbers"):
        cj.autotune([100, 200])(lambda x, config: x[:config].sum())(np.ones(200))


def test_the_fields_of_a_packed_record_can_be_tuned_on():
    records = np.zeros(200, [("tag", "u1"), ("x", "f4"), ("total", "f4")])
    records["x"] = 1
    summer([32, 64])(records["x"], records["total"][:1])
    assert records["total"][:2].tolist() == [200, 0]


def test_configs_that_are_made_anew_are_tuned_once_and_never_stale(timed):
    @cj.autotune(lambda x, tag: [lambda: (32, tag), lambda: (64, tag)], key=["x"])
    def pick(x, tag, config):
        seen.append(config()[1])
        return config()[0]

    seen = []
    assert pick(np.ones(4), 0) == 64
    timed.clear()
    seen.clear()
    assert [pick(np.ones(4), tag) for tag in range(5)] == [64] * 5
    assert (seen, timed) == ([*range(5)], [])


def test_an_edited_function_is_tuned_again(timed):
    for function in (lambda config: config, lambda config: 96 - config):
        timed.clear()
        assert (cj.autotune([32, 64])(function)(), bool(timed)) == (64, True)


def test_progress_shows_during_one_long_stage(monkeypatch):
    shown = threading.Event()
    terminal = SimpleNamespace(isatty=lambda: True, write=lambda text: shown.set(), flush=lambda: None)
    monkeypatch.setattr(tuning, "_QUIET_SECONDS", 0.05)
    monkeypatch.setattr("sys.stderr", terminal)
    assert cj.autotune([1, 2])(lambda config: shown.wait(10) or 1 / 0)()


def test_compiling_ahead_leaves_only_the_timing_for_later(timed, monkeypatch):
    total, (x, out) = summer([4096, 32, 64, 96]), ones()
    with tuning.compiling_ahead():
        assert [total(x, out) for _ in range(3)] == [32] * 3
    assert (timed, out[0]) == ([], 600)
    monkeypatch.setattr(cj.device("cpu"), "load", None)
    assert (total(x, out), out[0]) == (64, 800)
    assert {*timed} == {32, 64, 96}
