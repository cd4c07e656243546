"""The CUDA device among other frameworks: streams, graphs, memory and late failures."""

import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import cubejit as cj

pytestmark = pytest.mark.gpu

N = 1 << 16
SLOW = 100_000_000  # clock cycles


@cj.kernel
def axpy(a, x, out):
    i = cj.ABSOLUTE_POS
    out[i] += a * x[i]


class Interface:
    def __init__(self, tensor, stream):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"version": 3, "stream": stream}


@pytest.fixture
def gpu():
    """The device, with `axpy` compiled and warm so that no compilation hides a race."""
    device = cj.device("cuda")
    for _ in range(3):
        axpy.over(N)(1.0, torch.ones(N, device="cuda"), torch.ones(N, device="cuda"))
    device.sync()
    yield device
    device.sync()


def late_ones(stream):
    """Ones, which `stream` writes only after a long wait."""
    x = torch.zeros(N, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW)
        x.fill_(1)
    return x


def test_pytorchs_current_stream_is_used_and_not_waited_for(gpu):
    side = torch.cuda.Stream()
    for _ in range(3):
        out, x = torch.zeros(N, device="cuda"), late_ones(side)
        with torch.cuda.stream(side):
            axpy.over(N)(2.0, x, out)
            assert not side.query()
            assert out.sum().item() == 2 * N


@pytest.mark.parametrize("cold", [False, True])
def test_a_graph_captures_launches(gpu, cold):
    kernel = cj.kernel(axpy.function) if cold else axpy
    x, own, out = torch.ones(N, device="cuda"), gpu.zeros(N), gpu.zeros(N)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(3):
            kernel.over(N)(1.0, x, own)
        kernel.over(N)(1.0, own, out)
        with pytest.raises(cj.LaunchError, match="captured"):
            gpu.empty(4)
    assert not own.numpy().any()
    graph.replay()
    graph.replay()
    assert (set(own.numpy()), set(out.numpy())) == ({6}, {9})


def test_a_graph_reads_the_cube_count_at_each_replay(gpu):
    @cj.kernel
    def reverse_in_cubes(out):
        tile = cj.shared(64, cj.i32)
        tile[cj.UNIT_POS] = cj.ABSOLUTE_POS
        cj.sync_cube()
        out[cj.ABSOLUTE_POS] = tile[63 - cj.UNIT_POS]

    count = torch.zeros(1, dtype=torch.int32, device="cuda")
    out = torch.zeros(64 * 50_000, dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        reverse_in_cubes[count, 64](out)
    for cubes in (0, 3, 50_000):
        count.fill_(cubes)
        graph.replay()
        assert torch.equal(
            out[: 64 * cubes].cpu(), torch.arange(64 * cubes).view(-1, 64).flip(1).ravel().int()
        )
        assert not out[64 * cubes :].any()


def test_cupy_arrays_run_on_cupys_stream(gpu):
    cupy = pytest.importorskip("cupy")
    side = torch.cuda.Stream()
    for _ in range(3):
        out, x = cupy.zeros(N, cupy.float32), late_ones(side)
        with cupy.cuda.Stream.from_external(side):
            axpy.over(N)(2.0, cupy.asarray(x), out[::-1])
            assert set(out.get()) == {2}


def test_two_frameworks_streams_are_joined(gpu):
    side, other = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(3):
        out, x = torch.zeros(N, device="cuda"), late_ones(side)
        axpy.over(N)(2.0, Interface(x, side.cuda_stream), out)
        axpy.over(N)(1.0, out, Interface(x, other.cuda_stream))
        assert out.sum().item() == 2 * N
        with torch.cuda.stream(other):
            assert x.sum().item() == 3 * N


def test_jax_arrays_are_read_and_never_written(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    out = gpu.zeros(N)
    for _ in range(3):
        axpy.over(N)(2.0, jnp.ones(N), out)
    assert float(jnp.from_dlpack(out).sum()) == 6 * N
    with pytest.raises(cj.LaunchError, match="argument out is read-only"):
        axpy.over(N)(2.0, out, jnp.ones(N))


@pytest.mark.parametrize("lend", [False, True])
def test_memory_is_not_reused_while_another_stream_needs_it(gpu, lend):
    side, out, x = torch.cuda.Stream(), torch.zeros(N, device="cuda"), gpu.array(np.ones(N, np.float32))
    with torch.cuda.stream(side):
        x = torch.from_dlpack(x) if lend else x
        torch.cuda._sleep(SLOW)
        axpy.over(N)(1.0, x, out)
    del x
    others = [gpu.zeros(N) for _ in range(4)]
    gpu.sync()
    assert out.sum().item() == N
    assert not any(other.numpy().any() for other in others)


def test_dlpack_in_both_directions(gpu):
    tensor = torch.arange(8, device="cuda").bfloat16()
    array = cj.from_dlpack(tensor[::2])
    assert (array.device, array.dtype, cj.device_of(tensor)) == (gpu, cj.bf16, gpu)
    torch.from_dlpack(array[1:]).zero_()
    assert tensor.tolist() == [0, 1, 0, 3, 0, 5, 0, 7]
    del tensor
    gc.collect()
    assert array.numpy().tolist() == [0] * 4


def test_dropped_arrays_make_room(gpu):
    for _ in range(100):
        assert torch.from_dlpack(gpu.empty(2**31, cj.u8)).numel() == 2**31
    with pytest.raises(MemoryError, match="no room"):
        gpu.empty(2**42, cj.u8)


def test_more_than_two_to_the_31_elements(gpu):
    x = torch.ones(2**31 + 1024, dtype=torch.int8, device="cuda")
    axpy.over(len(x))(np.int8(2), x, x)
    assert (x.min().item(), x.max().item()) == (3, 3)


def test_any_thread_may_launch(gpu):
    x, outs = gpu.array(np.ones(N, np.float32)), [gpu.zeros(N) for _ in range(4)]

    def work(out):
        for _ in range(100):
            axpy.over(N)(1.0, x, out)
        return set(out.numpy())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, outs)) == [{100}] * 4


def test_host_and_device_arrays_do_not_mix(gpu):
    with pytest.raises(cj.LaunchError, match="argument x is on the host, but out is on cuda:0"):
        axpy.over(N)(1.0, torch.ones(N), torch.ones(N, device="cuda"))


@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_the_first_call_after_a_failure_raises_it(gpu, place):
    x, out = torch.ones(N, device=place), torch.zeros(N, device=place)
    for _ in range(3):
        axpy.over(N)(1.0, x, out)
    axpy.over(N + 1)(1.0, torch.ones(N, device="cuda"), torch.ones(N, device="cuda"))
    torch.cuda.synchronize()
    with pytest.raises(cj.BoundsError, match=str(N)):
        axpy.over(N)(1.0, x, out)
    axpy.over(N)(1.0, x, out)
    assert out.sum().item() == 4 * N


def test_kernels_that_are_dropped_are_unloaded_after_their_reports(gpu, capsys):
    def say(number):
        print(number)

    for number in range(70):
        with gpu:
            cj.kernel(say).over(1)(number)
        gc.collect(1)
    gpu.sync()
    assert capsys.readouterr().out.split() == [str(number) for number in range(70)]


def test_a_failure_that_nobody_saw_fails_the_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import cubejit as cj\n"
        "@cj.kernel\n"
        "def stray(out):\n"
        "    print('length', len(out))\n"
        "    out[cj.ABSOLUTE_POS + 4] = 1\n"
        "out = cj.device().zeros(4)\n"
        "stray.over(1)(out)\n"
    )
    environment = os.environ | {"CUBEJIT_DEVICE": "cuda"}
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (run.returncode, run.stdout) == (1, "length 4\n")
    assert "BoundsError" in run.stderr
    assert "line 5" in run.stderr


def test_bench_uses_the_gpus_clock(gpu):
    short, long = (cj.bench(lambda n=n: torch.cuda._sleep(n * 1_000_000)) for n in (1, 8))
    assert long > 2 * short > 2e-4


def test_a_replay_encodes_each_launchs_own_tensor_map(gpu):
    if not gpu.target.has("tma"):
        pytest.skip("this GPU has no copy engine")

    @cj.kernel
    def last_box(x, out):
        source = cj.TensorMap.tiled(x, (4, 16))
        tile, arrived = cj.shared_for(source), cj.Barrier(1)
        if cj.UNIT_POS == 0:
            arrived.arrive_and_expect_tx(source.box_bytes)
            arrived.tma_load(source, tile, (x.shape[0] - 4, x.shape[1] - 16))
        arrived.wait_parity(0)
        out.flat[cj.UNIT_POS] = tile.flat[cj.UNIT_POS]

    out = torch.empty(4, 16, device="cuda")
    for rows, columns in ((4, 16), (9, 32), (7, 48), (3000, 1024), (5, 20)):
        x = torch.randn(rows, columns, device="cuda")
        last_box[1, 64](x, out)
        assert torch.equal(out, x[-4:, -16:])
    with pytest.raises(cj.LaunchError, match="argument x cannot have a tensor map"):
        last_box[1, 64](torch.randn(8, 33, device="cuda"), out)


@cj.autotune([64, 256])
def add_to(x, total, config):
    axpy[len(x) // config, config](1.0, x, total)


@cj.host_function()
def tripled(x):
    total, result = x.device.zeros(len(x)), cj.new_result(len(x))
    for _ in range(3):
        add_to(x, total)
    copy.over(len(x))(total, result)
    return result


@cj.kernel
def copy(x, out):
    out[cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS]


def test_a_host_function_follows_streams_and_graphs(gpu):
    side = torch.cuda.Stream()
    for _ in range(4):
        x = late_ones(side)
        with torch.cuda.stream(side):
            assert tripled(x).sum().item() == 3 * N
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tripled(tripled(tripled(x)))
        untuned = tripled(x[:256])
    x.fill_(2)
    graph.replay()
    assert (result.sum().item(), untuned.sum().item()) == (54 * N, 6 * 256)


@pytest.mark.parametrize("framework", ["cupy", "jax.numpy"])
def test_a_host_function_returns_its_callers_kind(gpu, framework, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(framework)
    for n in range(4):
        x = module.full(N, n, "float32")
        result = tripled(x)
        assert (type(result), float(result.sum())) == (type(x), 3 * n * N)


def test_the_tuner_sees_past_the_hosts_time(gpu):
    @cj.autotune([200_000, 20_000])
    def wait(x, config):
        time.sleep(1e-3 if config == 20_000 else 0)
        torch.cuda._sleep(config)
        return config

    assert wait(torch.ones(1, device="cuda")) == 20_000


def test_the_tuner_puts_back_a_tensor_that_is_no_argument(gpu):
    x, total = torch.ones(N, device="cuda"), torch.full((N,), 5.0, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        cj.autotune([64, 256])(lambda x, config: add_to(x, total, config=config))(x)
        assert total.unique().tolist() == [6]


def test_the_tuner_takes_a_host_function_on_host_arrays(gpu):
    tuned = cj.autotune([1, 2])(lambda x, config: tripled(x))
    with gpu:
        assert set(tuned(np.ones(N, np.float32))) == {3}


def test_a_slice_of_a_freed_storage_is_refused(gpu):
    x = torch.ones(2 * N, device="cuda")[N:]
    x.untyped_storage().resize_(0)
    with pytest.raises(cj.LaunchError, match="argument x has no memory"):
        axpy.over(N)(1.0, x, torch.ones(N, device="cuda"))


def test_tensors_run_on_their_own_gpu(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    x, out = torch.ones(2, N, device="cuda:1")
    for _ in range(3):
        axpy.over(N)(1.0, x, out)
    assert out.sum().item() == 4 * N
    with pytest.raises(cj.LaunchError, match="argument out is on cuda:1, but x is on cuda:0"):
        axpy.over(N)(1.0, x.to("cuda:0"), out)
