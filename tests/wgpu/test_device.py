"""The WebGPU device: its memory, its batches, its limits, and how reports arrive."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj
from cubejit.backends.wgpu import memory, printer
from cubejit.ir import ops
from cubejit.runtime import catalog


@cj.kernel
def add(x, amount):
    x[cj.ABSOLUTE_POS] += amount


def test_batches_keep_their_order_and_each_launchs_numbers(webgpu):
    @cj.kernel
    def step(x, k):
        x[cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS] * 3 + k

    x, expected = webgpu.zeros(5, cj.u32), 0
    for k in range(3000):
        step.over(5)(x, k)
        expected = (expected * 3 + k) % 2**32
    assert x.numpy().tolist() == [expected] * 5


@pytest.mark.parametrize("spare_bytes", [0, 1 << 20])
def test_a_buffer_is_reused_or_freed_only_after_the_launches_that_need_it(webgpu, monkeypatch, spare_bytes):
    monkeypatch.setattr(memory, "_SPARE_BYTES", spare_bytes)

    @cj.kernel
    def collect(x, out, k):
        out[k] = x[0]

    out = webgpu.zeros(40, cj.i32)
    for k in range(40):
        collect[1, 1](webgpu.zeros(3, cj.i32) if k % 3 == 0 else webgpu.array(np.int32([k] * 3)), out, k)
    assert out.numpy().tolist() == [k if k % 3 else 0 for k in range(40)]


@pytest.mark.parametrize(("start", "source", "count"), [(1, 13, 10), (0, 12, 8), (2, 13, 7), (1, 13, 2)])
def test_copies_within_the_device(webgpu, start, source, count):
    expected = np.arange(24, dtype=np.uint8)
    x, y = webgpu.array(expected), webgpu.array(expected)
    x.memory.write(x.address + start, y.address + source, count)
    expected[start : start + count] = range(source, source + count)
    np.testing.assert_array_equal(x.numpy(), expected)


def test_threads_share_the_device(webgpu):
    def work(amount):
        x = webgpu.zeros(7, cj.i32)
        for _ in range(200):
            add.over(7)(x, amount)
        return x.numpy().tolist()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(work, [1, 2, 3])) == [[200 * amount] * 7 for amount in (1, 2, 3)]


@pytest.mark.parametrize(("start", "count"), [(0, 3), (1, 2), (3, 6), (4, 4), (9, 2)])
def test_copies_of_a_few_bytes_leave_their_neighbours(webgpu, start, count):
    expected, new = np.arange(11, dtype=np.uint8), np.full(count, 99, np.uint8)
    x = webgpu.array(expected)
    x.memory.write(x.address + start, new.ctypes.data, count)
    expected[start : start + count] = 99
    np.testing.assert_array_equal(x[1:].numpy(), expected[1:])
    x.memory.clear(x.address + start, count)
    np.testing.assert_array_equal(x.numpy(), np.where(expected == 99, 0, expected))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16])
def test_neighbouring_units_and_arguments_store_into_one_word(webgpu, dtype):
    @cj.kernel
    def interleave(x, even, odd):
        i = cj.ABSOLUTE_POS
        even[i], odd[i] = x[0, i], x[1, i]

    x = np.random.default_rng(0).integers(0, 2 if dtype is np.bool_ else 99, (2, 5001)).astype(dtype)
    out = webgpu.array(np.ones(10_004, dtype))
    interleave.over(5001)(webgpu.array(x), out[1:-1:2], out[2:-1:2][::-1])
    np.testing.assert_array_equal(out.numpy(), [1, *np.stack([x[0], x[1, ::-1]], 1).ravel(), 1])


def test_two_pairs_of_arguments_overlap_in_different_allocations(webgpu):
    @cj.kernel
    def relay(a, same_a, b, same_b):
        i = cj.ABSOLUTE_POS
        a[i] = i
        b[i] = same_a[i] + 10
        a[i] = same_b[i] * 2

    x, y = webgpu.zeros(9, cj.i32), webgpu.zeros((2, 9), cj.i32)
    for a, b in (x, y[0]), (y[0], y[1]), (y[1], x):
        relay.over(9)(a, a, b, b)
        assert (a.numpy().tolist(), b.numpy().tolist()) == ([*range(20, 38, 2)], [*range(10, 19)])


def test_more_arrays_than_bindings(webgpu):
    @cj.kernel
    def chain(arrays):
        for before, after in zip(arrays, arrays[1:], strict=False):  # noqa: RUF007
            after[cj.ABSOLUTE_POS] = before[cj.ABSOLUTE_POS] + 1

    arrays = [webgpu.zeros(3, [cj.i32, cj.i8][k % 2])[::-1] for k in range(50)]
    chain.over(2)(arrays)
    assert [x.numpy().tolist() for x in arrays] == [[k, k, 0] for k in range(50)]


def test_a_grid_past_65535_cubes_on_an_axis(webgpu):
    @cj.kernel
    def place(out):
        cj.atomic.add(out, (cj.CUBE_POS_Y, cj.CUBE_POS_X), cj.CUBE_POS + 1)

    for counts in (65537, 2), (1, 70001):
        out = np.zeros(counts[::-1], np.int32)
        place[counts, 1](out)
        np.testing.assert_array_equal(out.ravel(), np.arange(out.size) + 1)
    with pytest.raises(cj.LaunchError, match="the most on wgpu is 65535"):
        place[(2**25, 2**25), 1](out)


def test_the_limits_of_buffers_and_bindings_are_named(webgpu):
    with pytest.raises(MemoryError, match="holds at most"):
        webgpu.empty(1 << 41, cj.u8)
    large, x = webgpu.zeros(4096, cj.i32), cj.kernel(add.function)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(webgpu.gpu.limits, "max-storage-buffer-binding-size", 1024)
        x.over(100)(large[3001:2801:-2], 7)
        with pytest.raises(cj.LaunchError, match=r"argument x spans 1,588 bytes.* at most 1,024"):
            x.over(100)(large[399::-4], 1)
        with pytest.raises(cj.LaunchError, match="spans 1,024 bytes, which take 1,040 once aligned"):
            x.over(100)(large[1:257], 1)
        for start in range(0, 64, 4):
            x.over(256)(exactly := np.zeros(512, np.int32)[start : start + 256], 1)
            assert exactly.all()
    np.testing.assert_array_equal(np.flatnonzero(large.numpy() == 7), range(2803, 3002, 2))


def test_what_does_not_validate_is_an_exception(webgpu):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(printer._TEMPLATES, ops.ADD, "no_such_function({0}, {1})")
        with pytest.raises(cj.CompileError, match=r"(?s)could not compile `add`.*no_such_function"):
            cj.kernel(add.function).over(1)(np.zeros(1, np.float32), 1)


def test_no_loop_ends_early_in_silence(webgpu):
    @cj.kernel
    def iterate(x, turns):
        state = x[0]
        for _ in range(3):
            for k in range(turns):
                state = state * 5 + k
        x[0] = state

    def run(turns):
        x, expected = np.zeros(1, np.uint32), 0
        iterate[1, 1](x, turns)
        for k in [*range(turns)] * 3:
            expected = (expected * 5 + k) % 2**32
        assert x[0] == expected

    run(21_000)
    if webgpu.target.has("long_loops"):
        run(30_000)
    else:
        with complaint(cj.KernelError, "ended this one early", at="for k in range(turns)"):
            run(30_000)


def test_a_quotient_with_a_constant_zero_is_that_with_any_zero(webgpu):
    @cj.kernel
    def divide(x, out):
        i = cj.ABSOLUTE_POS
        out[i] = x[i] / 0.0, x[i] / -0.0, 0.0 / x[i]

    x, out = np.float32([3, -3, 0]), np.zeros((3, 3), np.float32)
    divide.over(3)(x, out)
    np.testing.assert_array_equal(out, [[np.inf, -np.inf, 0], [-np.inf, np.inf, 0], [np.nan] * 3])


def test_a_failure_arrives_without_waiting_for_it(webgpu):
    x, deadline = webgpu.zeros(3), time.monotonic() + 30
    add.over(4)(x, 1)
    with complaint(cj.BoundsError, "3", at="x[cj.ABSOLUTE_POS] += amount"):
        while time.monotonic() < deadline:
            webgpu.empty(1)
            time.sleep(0.001)
    assert x.numpy().tolist() == [1, 1, 1]


def test_a_failure_that_nobody_saw_fails_the_process(webgpu, tmp_path):
    (script := tmp_path / "stray.py").write_text(
        "import cubejit as cj\n@cj.kernel\ndef stray(x):\n    x[cj.ABSOLUTE_POS] = 1\n"
        "stray.over(9)(cj.device('wgpu').zeros(8))\n"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "BoundsError" in result.stderr


def test_an_array_is_not_lent(webgpu):
    with pytest.raises(BufferError, match=r"\.numpy\(\) copies it"):
        webgpu.zeros(3).__dlpack__()


def test_a_missing_package_or_driver_says_what_to_install(webgpu, monkeypatch):
    import wgpu

    def no_adapter(**options):
        raise RuntimeError("Request adapter failed")

    monkeypatch.delitem(catalog._opened, "wgpu")
    monkeypatch.setattr(wgpu.gpu, "request_adapter_sync", no_adapter)
    assert "mesa-vulkan-drivers" in str(cj.devices()["wgpu"])
    monkeypatch.setitem(sys.modules, "wgpu", None)
    assert "pip install 'cubejit[wgpu]'" in str(cj.devices()["wgpu"])


def test_a_software_adapter_is_not_the_best_device(webgpu):
    assert not cj.best_device().target.has("software")


def test_a_unit_keeps_what_it_left_a_loop_with_while_others_go_on(webgpu):
    @cj.kernel(checked=False)
    def first_above(x, counter, out):
        i, k = cj.ABSOLUTE_POS, 0
        while True:
            seen, ticket = x[k], cj.atomic.add(counter, i, 1)
            if seen > i:
                break
            k += 1
        out[i] = seen, ticket

    out = np.zeros((16, 2), np.int32)
    first_above.over(16)(np.arange(0, 30, 3, dtype=np.int32), np.zeros(16, np.int32), out)
    assert out.tolist() == [[i // 3 * 3 + 3, i // 3 + 1] for i in range(16)]


def test_bench_finds_the_adapter_and_its_clock_agrees_with_the_hosts(webgpu):
    x = webgpu.zeros(1 << 20)
    add.over(len(x))(x, 1)
    webgpu.sync()
    start = time.perf_counter()
    inside = webgpu.time(lambda: add.over(len(x))(x, 1), 3)
    assert 0 < inside <= time.perf_counter() - start
    with cj.device("cpu"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(webgpu, "time", lambda work, repeats: 7.0 * repeats)
        assert cj.bench(lambda: add.over(len(x))(x, 1)) == 7
