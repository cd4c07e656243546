"""Streams, events and graphs mean the same on every device."""

import gc

import numpy as np
import pytest
import torch
from lenders import Lender

import cubejit as cj

N = 96


@cj.kernel
def axpy(a, x, out):
    i = cj.ABSOLUTE_POS
    out[i] += a * x[i]


@cj.kernel
def copy(x, out):
    out[cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS]


@cj.autotune([32, 96])
def add_to(x, total, config):
    axpy[N // config, config](1.0, x, total)


@cj.host_function()
def doubled(x):
    total, result = x.device.zeros(N), cj.new_result(N)
    add_to(x, total)
    add_to(x, total)
    copy.over(N)(total, result)
    return result


def ramp(device):
    return device.array(np.arange(N, dtype=np.float32))


def test_streams_hand_work_on_through_events(device):
    first, second = cj.Stream(), cj.Stream(device)
    x, middle, out = ramp(device), device.zeros(N), device.zeros(N)
    with cj.device("cpu"), first:
        assert (cj.device(), cj.Stream.current().handle) == (device, first.handle)
        start = first.record()
        axpy.over(N)(2.0, x, middle)
        with second:
            second.wait(first)
            axpy.over(N)(3.0, middle, out)
            end = cj.Stream.current().record()
        assert cj.Stream.current().handle == first.handle
    assert (cj.device(), cj.Stream.current().handle) == (device, 0)
    cj.Stream("cpu").wait(end)
    assert end.is_done() and 0 < end.seconds_since(start) < 60
    assert out.numpy().tolist() == [6 * i for i in range(N)]
    with pytest.raises(TypeError, match="not a int"):
        first.wait(0)


def test_waiting_for_a_stream_raises_its_failure(device):
    with cj.Stream() as stream, pytest.raises(cj.BoundsError):
        copy.over(N + 1)(ramp(device), device.zeros(N))
        stream.sync()


def test_a_graph_runs_only_when_it_is_replayed(device):
    x, total = ramp(device), device.zeros(N)
    with cj.Graph() as graph:
        for a in (1.0, 2.0):
            axpy.over(N)(a, x, total)
    assert not total.numpy().any()
    graph.replay()
    copy.over(N)(device.array(np.ones(N, np.float32)), x)
    with cj.Stream():
        graph.replay()
        graph.replay()
    assert total.numpy().tolist() == [3 * i + 6 for i in range(N)]


@pytest.mark.parametrize("warm", [0, 3])
def test_a_graph_keeps_and_clears_its_scratch_memory(device, warm):
    x = ramp(device)
    for _ in range(warm):
        doubled(x)
    with cj.Graph() as graph:
        result = doubled(doubled(x))
    gc.collect(1)
    bystanders = [device.zeros(N) for _ in range(8)]
    for _ in range(3):
        graph.replay()
    assert result.numpy().tolist() == [4 * i for i in range(N)]
    assert not any(each.numpy().any() for each in bystanders)


def test_a_graph_reads_a_cube_count_at_each_replay(device):
    count, x, total = device.zeros(1, cj.i32), device.array(np.ones(N, np.float32)), device.zeros(N)
    with cj.Graph() as graph:
        axpy[count, 32](1.0, x, total)
    for cubes in (1, 3, 0):
        copy.over(1)(device.array(np.array([cubes], np.int32)), count)
        graph.replay()
    assert total.numpy().tolist() == [2] * 32 + [1] * 64


def test_a_replay_reports_a_failure(device):
    x, out = ramp(device), device.zeros(N)
    with cj.Graph() as graph:
        copy.over(N + 1)(x, out)
    with pytest.raises(cj.BoundsError):
        graph.replay()
        device.sync()


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_graph_on_tensors(place):
    x = torch.ones(2, N, device=place)
    with cj.Graph() as graph:
        result = doubled(doubled(x[1]))
    version = result._version
    x.fill_(2)
    graph.replay()
    graph.replay()
    assert (result.unique().tolist(), result._version, x._version) == ([8], version + 2, 1)
    x.untyped_storage().resize_(0)
    with pytest.raises(cj.LaunchError, match="resized, freed"):
        graph.replay()


def test_a_graph_does_not_read_memory_that_a_tensor_has_left():
    weight = torch.ones(N)
    with cj.Graph() as graph:
        doubled(weight)
    weight.data = weight.data + 1
    with pytest.raises(cj.LaunchError, match="given other memory"):
        graph.replay()


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda x: x.numpy(), "have not run"),
        (lambda x: torch.zeros(3), "not PyTorch's aten::zeros"),
        (lambda x: doubled(Lender(x)), "this kind of array"),
        (lambda x: cj.Graph().__enter__(), "inside another"),
        (lambda x: cj.device("sim").zeros(3), "one device"),
        (lambda x: copy.over(2)(np.ones(9, np.uint8)[1:].view(np.float32), x), "not aligned"),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(mistake, reason):
    x = ramp(cj.device("cpu"))
    with pytest.raises(cj.LaunchError, match=reason), cj.Graph() as graph:
        axpy.over(N)(1.0, x, x)
        mistake(x)
    with pytest.raises(cj.LaunchError, match="not recorded"):
        graph.replay()
    with pytest.raises(cj.LaunchError, match="records once"), graph:
        pass
    assert x.numpy()[1] == 1


def test_a_graph_on_a_gpu_refuses_host_arrays(webgpu):
    x = np.ones(N, np.float32)
    for work in (lambda: copy.over(N)(x, x), lambda: doubled(x)):
        with pytest.raises(cj.LaunchError, match="argument x is on the host"), cj.Graph():
            work()
