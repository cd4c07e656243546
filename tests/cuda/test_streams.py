"""Our streams and graphs beside PyTorch's and CuPy's, and the library on each framework's arrays."""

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


@cj.kernel
def copy(x, out):
    out[cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS]


@cj.host_function()
def doubled(x):
    total, result = x.device.zeros(N), cj.new_result(N)
    axpy.over(N)(2.0, x, total)
    copy.over(N)(total, result)
    return result


@pytest.fixture
def gpu():
    """The device, with the kernels compiled so that no compilation hides a race."""
    device = cj.device("cuda")
    for _ in range(3):
        doubled(torch.ones(N, device="cuda"))
    device.sync()
    yield device
    device.sync()


def test_our_streams_run_side_by_side_and_wait_for_events(gpu):
    slow, quick = cj.Stream(gpu), cj.Stream(gpu)
    x, zeros, out = torch.zeros(3, N, device="cuda")
    gpu.sync()
    with slow:
        assert torch.cuda.current_stream().cuda_stream == slow.handle != 0
        start = slow.record()
        torch.cuda._sleep(10 * SLOW)
        x.fill_(1)
        filled = slow.record()
    with quick:
        axpy.over(N)(1.0, zeros, out)
        quick.sync()
        assert not filled.is_done()
        quick.wait(filled)
        axpy.over(N)(2.0, x, out)
    assert torch.cuda.current_stream().cuda_stream == 0
    cj.Stream.current(gpu).wait(quick)
    assert out.sum().item() == 2 * N
    assert filled.seconds_since(start) > 0.1


def test_cupy_follows_our_stream(gpu):
    cupy = pytest.importorskip("cupy")
    with cj.Stream(gpu) as side:
        assert cupy.cuda.get_current_stream().ptr == side.handle
        assert float(doubled(cupy.ones(N, cupy.float32)).sum()) == 2 * N
    assert cupy.cuda.get_current_stream().ptr == 0


def test_our_stream_forks_and_joins_in_pytorchs_graph(gpu):
    x, graph, side = torch.ones(N, device="cuda"), torch.cuda.CUDAGraph(), cj.Stream(gpu)
    with torch.cuda.graph(graph):
        main = cj.Stream.current(gpu)
        side.wait(main)
        with side:
            branch = doubled(x)
        trunk = doubled(doubled(x))
        main.wait(side)
        result = branch + trunk
    x.fill_(2)
    graph.replay()
    assert result.unique().tolist() == [12]


def test_our_graph_is_replayed_on_pytorchs_stream(gpu):
    x, side = torch.zeros(N, device="cuda"), torch.cuda.Stream()
    with cj.Graph() as graph:
        result = doubled(doubled(x))
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
        x.fill_(1)
        graph.replay()
    del graph  # its scratch memory must outlast the queued replay
    bystanders = [torch.zeros(N, device="cuda") for _ in range(8)]
    gpu.sync()
    assert result.unique().tolist() == [4]
    assert not any(each.any() for each in bystanders)


@pytest.mark.parametrize("owner", ["cupy", "cubejit"])
def test_a_graph_keeps_cupys_scratch_memory(gpu, owner):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(N, cupy.float32)
        for _ in range(3):
            doubled(doubled(x))
        if owner == "cupy":
            stream.begin_capture()
            result = doubled(doubled(x))
            replay = stream.end_capture().launch
        else:
            with cj.Graph() as graph:
                result = doubled(doubled(x))
            replay = graph.replay
        bystanders = [cupy.full(size, 7, cupy.uint8) for size in (4 * N, 4 * N + 256) * 4]
        replay()
        replay()
        assert set(result.get()) == {4}
        assert all(set(each.get()) == {7} for each in bystanders)


WITH_SCRATCH = {
    "split product": lambda x: cj.ops.matmul(x, x.T),
    "packed product": lambda x: cj.ops.matmul(x[:, 1:300], x[:, 1:300].T),
    "sum": lambda x: cj.ops.sum(x),
    "cumsum": lambda x: cj.ops.cumsum(x),
    "topk": lambda x: cj.ops.topk(x.view(-1), 5)[1],
    "softmax": lambda x: cj.ops.softmax(x.view(-1)),
    "weight's gradient": lambda x: cj.ops.rms_norm_grad(x, x, x[0])[1],
}


@pytest.mark.parametrize("call", WITH_SCRATCH.values(), ids=WITH_SCRATCH)
def test_library_calls_in_a_graph(call):
    x = torch.zeros(128, 8192, dtype=torch.float16, device="cuda")
    call(x)
    with cj.Graph() as ours:
        from_ours = call(x)
    with torch.cuda.graph(theirs := torch.cuda.CUDAGraph()):
        from_theirs = call(x)
    bystanders = [torch.zeros(1 << size, device="cuda") for size in range(6, 22)]
    for _ in range(3):
        expected = call(x.normal_())
        ours.replay()
        theirs.replay()
        assert torch.equal(from_ours, expected) and torch.equal(from_theirs, expected)
    assert not any(each.any() for each in bystanders)


@pytest.mark.parametrize("framework", ["cupy", "jax.numpy"])
def test_the_library_takes_and_gives_each_frameworks_arrays(gpu, framework, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(framework)
    host = np.random.default_rng(0).integers(-3, 4, (2, 8, 8, 8)).astype(np.float32)
    x, exact = module.asarray(host), torch.tensor(host)
    address = x.data.ptr if framework == "cupy" else x.unsafe_buffer_pointer()
    assert cj.from_dlpack(x).address == address
    for _ in range(3):
        for result, expected in [
            (cj.ops.matmul(x, x), exact @ exact),
            (cj.ops.matmul(x[0, 0, 0], x[0, 0, 1]), exact[0, 0, 0] @ exact[0, 0, 1]),
            (cj.ops.conv(x, x), torch.conv2d(exact, exact)),
            (cj.ops.topk(x, 2)[0], exact.topk(2).values),
            (cj.ops.max(x.transpose(3, 1, 2, 0), 1), exact.permute(3, 1, 2, 0).amax(1)),
        ]:
            assert (type(result), result.tolist()) == (type(x), expected.tolist())
    if framework != "cupy":
        with pytest.raises(cj.LaunchError, match="argument out is read-only"):
            cj.ops.matmul(x, x, out=x)
