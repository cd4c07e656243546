"""`cj.profile`."""

import itertools
import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import cubejit as cj
from cubejit.device.events import Event, Span
from cubejit.runtime import profiling


@cj.kernel
def bump(x, by):
    x[cj.ABSOLUTE_POS] += by


@cj.kernel
def churn(x, turns):
    value = x[cj.ABSOLUTE_POS]
    for turn in range(turns):
        value = (value ^ value >> 3) * 5 + cj.i32(turn)
    x[cj.ABSOLUTE_POS] = value


def counts(profile):
    return {kernel.name: kernel.launches for kernel in profile.kernels()}


def test_launches_are_seen_inside_the_block_only_and_run_once_each(device):
    x = device.zeros(8, cj.i32)
    for _ in range(2):  # the second time, there are tapes for both states
        for by in range(4):
            bump.over(8)(x, by)
        with cj.profile() as profile:
            for size in range(1, 6):
                bump.over(size)(x, 100)
        bump.over(8)(x, 1)
        assert counts(profile) == {"bump": 5}
    assert x.numpy().tolist() == [1014, 814, 614, 414, 214, 14, 14, 14]
    (kernel,) = profile.kernels()
    assert (kernel.device, kernel.line.file) == (device.name, __file__)
    assert 0 < kernel.least <= kernel.seconds / 5 <= kernel.most


def test_a_host_function_is_still_replayed_and_its_launches_are_seen(device):
    calls = itertools.count()

    @cj.host_function(writes="x", forwards="by")
    def twice(x, by):
        next(calls)
        bump.over(4)(x, by)
        bump.over(2)(x, by)

    x = device.zeros(4)
    for _ in range(3):
        twice(x, 0.5)
    before = next(calls)
    with cj.profile() as profile:
        for by in range(5):
            twice(x, by / 4)
    assert counts(profile) == {"bump": 10}
    assert x.numpy().tolist() == [8, 8, 4, 4]
    assert next(calls) - before - 1 == (5 if device.name.startswith("sim") else 1)


def test_a_graph_is_seen_when_it_is_replayed(device):
    x = device.zeros(4)
    with cj.profile() as profile:
        with cj.Graph() as graph:
            bump.over(4)(x, 1)
            bump.over(4)(x, 2)
        assert not profile.launches()
        graph.replay()
        graph.replay()
    graph.replay()
    assert counts(profile) == {"bump": 4}
    assert x.numpy().tolist() == [9] * 4


def test_the_hosts_time_between_launches_is_no_kernels(device):
    x, turns = device.zeros(64, cj.i32), 300 if device.name.startswith("sim") else 60_000
    churn.over(64)(x, 1)
    with cj.profile() as profile:
        for _ in range(3):
            churn.over(64)(x, 1)
            time.sleep(0.02)
            churn.over(64)(x, turns)
    launches = profile.launches()
    short, long = (min(launch.seconds for launch in launches[first::2]) for first in (0, 1))
    assert short < min(long, 0.02)
    assert launches[1].start - launches[0].start > 0.019


def test_other_threads_and_outer_profiles_count_and_a_tuners_trials_do_not(monkeypatch):
    monkeypatch.setattr(profiling, "_MOST_PENDING", 2)
    x = np.zeros(4, np.int32)

    @cj.autotune([1, 2])
    def tuned(x, config):
        churn.over(4)(x, 0 * config)

    with cj.profile() as outer:
        tuned(x)
        with cj.profile() as inner:
            thread = threading.Thread(target=lambda: [bump.over(4)(x, 1) for _ in range(7)])
            thread.start()
            thread.join()
    assert (counts(outer), counts(inner)) == ({"churn": 1, "bump": 7}, {"bump": 7})


def test_a_failure_reaches_the_caller_and_closes_the_profile(device):
    x = device.zeros(4)
    with pytest.raises(cj.BoundsError), cj.profile() as profile:
        bump.over(5)(x, 1)
    seen = counts(profile)
    bump.over(4)(x, 1)
    assert counts(profile) == seen
    assert x.numpy().tolist() == [2] * 4


def test_the_table_and_the_trace(tmp_path):
    x, on_simulator = np.zeros(4, np.int32), cj.device("sim").zeros(4)
    with cj.profile() as profile:
        bump.over(4)(x, 1)
        bump.over(4)(x, 1)
        bump.over(4)(on_simulator, 1)
    heading, *rows = (line.split() for line in str(profile).splitlines())
    assert heading[:3] == ["Share", "Total", "us"]
    place = f"(test_profile.py:{bump.function.__code__.co_firstlineno})"
    assert sorted((row[2], *row[-3:]) for row in rows) == [
        ("1", "sim:sm_90", "bump", place),
        ("2", "cpu", "bump", place),
    ]
    assert sum(float(row[0].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.11)

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {
        event["tid"]: event["args"]["name"].split()[0] for event in events if event["name"] == "thread_name"
    }
    first, second, _ = slices = [event for event in events if event["ph"] == "X"]
    assert [tracks[event["tid"]] for event in slices] == ["cpu", "cpu", "sim:sm_90"]
    assert 0 <= first["ts"] < first["ts"] + first["dur"] <= second["ts"]
    assert first["dur"] == pytest.approx(profile.launches()[0].seconds * 1e6, abs=1e-3)


def test_the_trace_spells_names_out_since_perfetto_decodes_no_escapes(tmp_path):
    @cj.kernel
    def größe(x):
        x[0] = 1

    with cj.profile() as profile:
        größe.over(1)(np.zeros(1))
    profile.save_trace(tmp_path / "trace.json")
    assert '"größe"'.encode() in (tmp_path / "trace.json").read_bytes()


def test_launches_that_overlap_get_separate_tracks():
    site = profiling.Site("bump", None, "cpu")
    launches = [profiling.TimedLaunch(site, 0, start, 3) for start in (2, 0, 3, 5, 6)]
    assert [[launch.start for launch in track] for track in profiling._tracks(launches)] == [
        [0, 3, 6],
        [2, 5],
    ]


def test_late_launches_keep_their_microseconds_on_a_clock_that_answers_in_f32():
    class Coarse(Event):
        def __init__(self, seconds):
            self._seconds = seconds

        def _since(self, start):
            return float(np.float32(super()._since(start)))

    class Gpu:
        name, event = "gpu", staticmethod(lambda stream: Coarse(0))

    profile = cj.Profile()
    variant = SimpleNamespace(device=Gpu(), program=SimpleNamespace(name="bump"), line=None)
    for number in range(9):
        profile._add(variant, 0, Span(Coarse(600 + 5e-6 * number), lambda: 4e-6))
    assert np.diff([launch.start for launch in profile.launches()]) == pytest.approx([5e-6] * 8, rel=1e-3)


@pytest.mark.gpu
def test_streams_have_their_own_tracks_and_a_captured_launch_is_not_timed():
    torch = pytest.importorskip("torch")
    x, side, graph = torch.zeros(4, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with cj.profile() as profile:
        bump.over(4)(x, 1)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            bump.over(4)(x, 1)
        with torch.cuda.graph(graph):
            bump.over(4)(x, 1)
        graph.replay()
    assert [launch.stream for launch in profile.launches()] == [0, side.cuda_stream]
    assert x.tolist() == [3] * 4
