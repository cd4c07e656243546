"""Timing on an NVIDIA GPU: medians of CUDA-event timings with the L2 cache flushed, rivals taking turns."""

import multiprocessing
import os
import statistics
import time
import traceback
from contextlib import ExitStack, suppress
from threading import BrokenBarrierError
from unittest import mock

import torch
from timing import OURS

import cubejit as cj
from cubejit.ops.convolutions import choice as convolution_choice
from cubejit.ops.products import choice as product_choice

PROCESSES = 12  # each holds a context and a workload's arrays on the GPU


def cold_times(rivals, seconds=0.025):
    """Seconds per call, about 5 us of which are the timer's own."""
    flush = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
    events = {name: [] for name in rivals}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(events[OURS]) < 10:
        for _ in range(5):
            for name, call in rivals.items():
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                flush.zero_()
                flush.zero_()  # long enough for the host to get ahead
                start.record()
                call()
                end.record()
                events[name].append((start, end))
        torch.cuda.synchronize()
    return {
        name: statistics.median(a.elapsed_time(b) for a, b in each) / 1e3 for name, each in events.items()
    }


def measure(rivals):
    """`cold_times` of two rivals, whose results must agree."""
    ours, theirs = (call().float() for call in rivals.values())
    error = torch.linalg.norm(ours - theirs) / torch.linalg.norm(theirs)
    assert error < 1e-2, error
    return cold_times(rivals)


def compare(tables, prepare=lambda: None):
    """Measures and prints {title: {label: a function that makes two rivals}}. Gives the number that failed.

    Several processes `prepare` and compile at once, and then take turns on the GPU. They are forked, so this
    must be the first use of CUDA.
    """
    jobs = [(title, label, make) for title, rows in tables.items() for label, make in rows.items()]
    count, processes = min(len(jobs), os.cpu_count(), PROCESSES), multiprocessing.get_context("fork")
    start = time.perf_counter()
    with processes.Manager() as manager:
        places, results = manager.Queue(), manager.dict()
        for place in (*range(len(jobs)), *[None] * count):
            places.put(place)
        compiled, turn = processes.Barrier(count + 1), processes.Lock()
        shared = jobs, prepare, places, compiled, turn, results
        workers = [processes.Process(target=_work, args=shared) for _ in range(count)]
        for worker in workers:
            worker.start()
        with suppress(BrokenBarrierError):
            compiled.wait()
        middle = time.perf_counter()
        for worker in workers:
            worker.join()
        results = dict(results)
    for title, rows in tables.items():
        _print_table(title, {label: results[title, label] for label in rows if (title, label) in results})
    print(f"{middle - start:.0f} s of compiling, {time.perf_counter() - middle:.0f} s of tuning and timing")
    return len(jobs) - len(results)


def _work(jobs, prepare, places, compiled, turn, results):
    def attempt(label, step):
        try:
            torch.cuda.empty_cache()
            return step()
        except Exception:
            print(f"{label} failed: ...{traceback.format_exc()[-400:]}", flush=True)
            return None

    attempt("Preparing", prepare)
    paths = {}
    for place in iter(places.get, None):
        _, label, make = jobs[place]
        paths[place] = attempt(label, lambda make=make: _compile(make()[OURS]))
        if not attempt(label, lambda: torch.cuda.synchronize() or True):
            break  # the context is lost, so the other processes take the rest
    with suppress(BrokenBarrierError):  # another process has died
        compiled.wait(timeout=30)
    with turn:
        for place, path in paths.items():
            title, label, make = jobs[place]
            if path and (times := attempt(label, lambda make=make: measure(make()))):
                results[title, label] = path, *times.values()


def _compile(call):
    """Compiles all that tuning a call needs, and names its paths.

    The GPU is busy, so a stand-in does this tuning, whose winners the library's own tuner never sees.
    """
    paths = {}

    def stand_in(problem, config):
        paths[type(config).__module__.rpartition(".")[2]] = True
        config.run(problem)

    with ExitStack() as patches:
        for module in convolution_choice, product_choice:
            tuned = cj.autotune(module._candidates, sample=module._exact_sample)(stand_in)
            patches.enter_context(mock.patch.object(module, "run", tuned))
        call()
    return " ".join(paths)


def _print_table(title, rows):
    if rows:
        mean = statistics.geometric_mean(theirs / ours for _, ours, theirs in rows.values())
        print(f"{title}: {mean:.2f}x (lead, our us, PyTorch's us)")
    for label, (path, ours, theirs) in rows.items():
        print(f"{theirs / ours:5.2f}x {ours * 1e6:6.1f} {theirs * 1e6:6.1f} {label} [{path}]")
