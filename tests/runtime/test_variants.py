"""When a kernel is traced again, when a launch is replayed, and that neither changes its meaning."""

from __future__ import annotations

import copy
import enum
import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import cubejit as cj
from cubejit.runtime import kernels

OFFSET = 1


@pytest.fixture
def counts(monkeypatch):
    """How many traces there have been, and how many launches that were not replayed."""
    counted = {"_trace": 0, "_launch": 0}

    def count(name, method):
        def counting(*args):
            counted[name] += 1
            return method(*args)

        monkeypatch.setattr(cj.Kernel, name, counting)

    for name in counted:
        count(name, getattr(cj.Kernel, name))
    return counted


def new_axpy():
    @cj.kernel
    def axpy(a, x, out):
        """Adds a multiple."""
        i = cj.ABSOLUTE_POS
        out[i] += a * x[i]

    return axpy


def test_a_kernel_keeps_its_name_and_docstring():
    assert (new_axpy().__name__, new_axpy().__doc__) == ("axpy", "Adds a multiple.")


@cj.kernel
def named(out):
    out[0] = 1


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(named)) is copy.deepcopy(named) is named


def test_new_sizes_numbers_and_addresses_are_replayed(counts):
    axpy, cpu = new_axpy(), cj.device("cpu")
    makers = [cpu.array, lambda x: torch.from_dlpack(cpu.array(x)), lambda x: np.from_dlpack(cpu.array(x))]
    for n in range(2, 40):
        for make in makers:
            for dtype in (np.float32, np.float64):
                x, out = make(np.arange(n, dtype=dtype)), make(np.ones(n, dtype))
                axpy.over(n)(n / 2, x, out=out)
                np.testing.assert_array_equal(np.from_dlpack(out), 1 + n / 2 * np.arange(n))
    assert counts == {"_trace": 2, "_launch": 7}


def test_a_changed_global_is_seen_and_its_old_variant_is_kept(counts, monkeypatch):
    @cj.kernel
    def store(out):
        out[0] = OFFSET

    out = np.zeros(1, np.int32)
    for value in (1, 1, 1, 2, 2, 1, 2):
        monkeypatch.setitem(globals(), "OFFSET", value)
        store.over(1)(out)
        assert out[0] == value
    assert counts["_trace"] == 2


def test_a_trace_that_changes_what_it_read_is_not_repeated():
    seen = []

    @cj.kernel
    def note(out):
        seen.append(out.dtype)
        out[0] = 1

    for _ in range(4):
        note.over(1)(np.zeros(1, np.int32))
        note.over(1)(np.zeros(1, np.int64))
    assert seen == [cj.i32, cj.i64]


def test_compile_time_values_differ_by_type_and_bits(counts):
    class Mode(enum.IntEnum):
        ON = 1

    @cj.kernel
    def measure(out, value: cj.Const[object]):
        out[0] = len(repr(value))

    out = np.zeros(1, np.int32)
    values = [1, 1.0, True, 0.0, -0.0, "1", None, Mode.ON, (1,), (1.0,), [1, 2], 2**70, cj.f32, np.float32(1)]
    for value in values * 3:
        measure.over(1)(out, value)
        assert out[0] == len(repr(value))
    assert counts["_trace"] == len(values)


def test_a_lambda_made_again_is_the_same_value(counts):
    @cj.kernel
    def apply(function, out):
        out[0] = function(out[0])

    out = np.zeros(1, np.int32)
    for step in (1, 1, 1, 10, 1, 10):
        apply.over(1)(lambda x: x + step, out)
    assert (out[0], counts["_trace"]) == (24, 2)


def test_a_postponed_annotation_may_name_a_local():
    small = cj.f16

    @cj.kernel
    def store(out, value: small, ignored: Missing = None):  # noqa: F821
        out[0] = value

    out = np.zeros(1, np.float32)
    store.over(1)(out, 0.1)
    assert out[0] == np.float16(0.1)
    with pytest.raises(cj.LaunchError, match="Missing"):
        store.over(1)(out, 0.1, 5)


def test_a_struct_passed_twice_is_one_object():
    @cj.struct
    class Counter:
        n: int

    @cj.kernel
    def bump(a, b, out):
        a.n += 1
        out[0] = b.n

    first, out = Counter(1), np.zeros(1, np.int64)
    for second, expected in [(Counter(1), 1), (first, 2)] * 3:
        bump.over(1)(first, second, out)
        assert out[0] == expected


def test_the_current_device_is_seen_by_a_warm_kernel():
    @cj.kernel
    def on_cpu(out):
        out[0] = cj.target().name == "cpu"

    out = np.zeros(1, np.bool_)
    for _ in range(3):
        on_cpu.over(1)(out)
        assert out[0]
    with cj.device("sim"):
        with cj.device("cpu"):
            assert cj.device().name == "cpu"
        on_cpu.over(1)(out)
        assert not out[0]
    assert cj.device().name == "cpu"


def test_the_default_device_follows_the_environment(monkeypatch):
    @cj.kernel
    def on_cpu(out):
        out[0] = cj.target().name == "cpu"

    out = np.zeros(1, np.bool_)
    for name in ["", "", "", "sim", "cpu", "cpu", "cpu", "sim"]:
        monkeypatch.setenv("CUBEJIT_DEVICE", name)
        on_cpu.over(1)(out)
        assert out[0] == (name != "sim")


def test_threads_share_a_cold_kernel(counts):
    axpy = new_axpy()

    def work(seed):
        x, out = np.ones(100 + seed, np.float32), np.zeros(100 + seed, np.float32)
        for _ in range(200):
            axpy.over(len(x))(float(seed), x, out)
        return set(out.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{200 * seed} for seed in range(4)]
    assert counts["_trace"] == 1


def test_launches_keep_nothing():
    axpy, x, out = new_axpy(), np.ones(5000, np.float32), torch.zeros(5000)

    def launch_all():
        for n in range(1, 5000):
            axpy.over(n)(float(n), x[:n], out=out[:n])

    launch_all()
    tracemalloc.start()
    launch_all()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 5000
    references = weakref.ref(x), weakref.ref(out), weakref.ref(axpy)
    x = out = None
    gc.collect()
    assert [reference() for reference in references[:2]] == [None, None]
    axpy = None
    gc.collect()
    assert references[2]() is None


def test_variants_are_bounded(monkeypatch):
    monkeypatch.setattr(kernels, "VARIANTS_KEPT", 2)
    cpu, loaded = cj.device("cpu"), weakref.WeakSet()
    load = cpu.load
    monkeypatch.setattr(cpu, "load", lambda *args: loaded.add(executable := load(*args)) or executable)

    @cj.kernel
    def store(out, value: cj.Const[int]):
        out[0] = value

    out = np.zeros(1, np.int32)
    for value in [*range(8)] * 2:
        store.over(1)(out, value)
        assert out[0] == value
    gc.collect()
    assert len(loaded) <= 6


def test_an_array_of_more_than_two_to_the_31_elements():
    @cj.kernel
    def mark_last(x):
        x[len(x) - 1] = 7

    for size in (5, 6, 7, 2**31 + 1024):
        x = np.zeros(size, np.uint8)  # pages that are never touched take no memory
        mark_last.over(1)(x)
        assert x[-1] == 7


def test_positions_past_two_to_the_31_do_not_wrap():
    @cj.kernel
    def mark_end(x):
        i = cj.CUBE_POS * cj.CUBE_DIM + cj.UNIT_POS
        if i >= len(x) - 2:
            x[i] += 7

    for size in (1024, 1024, 1024, 2**31 + 1024):
        x = np.zeros(size, np.uint8)
        mark_end[size // 1024, 1024](x)
        assert x[-3:].tolist() == [0, 7, 7]


def test_every_public_name_loads():
    assert all(hasattr(cj, name) for name in dir(cj) if "_DIM" not in name)


def test_importing_is_light():
    heavy = "{'ml_dtypes', 'llvmlite', 'cuda', 'rich', 'torch', 'platformdirs'}"
    code = f"import sys, cubejit; sys.exit(str({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == "set()\n"
