"""Timing on an NVIDIA GPU: medians of CUDA-event timings with the L2 cache flushed, rivals taking turns."""

import statistics
import time

import torch
from timing import OURS


def cold_times(rivals, seconds=0.06):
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
