"""Compares random kernels on plain Python, the simulator, the simulator after the passes, and a device.

python tests/fuzz/run.py --count 20000 --seed 0 --device cuda --jobs 8
"""

import argparse
import collections
import faulthandler
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz import trials

import cubejit as cj

SEEDS_PER_PROCESS = 100
SECONDS_PER_PROGRAM = 300  # shrinking included; after that a process is taken to hang


def try_seeds(seeds, device):
    """Prints the first fault of each kind, shrunk, and gives the seeds and kinds of all."""
    faulthandler.enable()
    devices = trials.simulators() | {device: cj.device(device)}
    faults = {}
    for seed in seeds:
        faulthandler.dump_traceback_later(SECONDS_PER_PROGRAM, exit=True)
        program, wanted = trials.generate(seed)
        if fault := trials.find_fault(program, wanted, devices):
            kind = f"{fault.where}: {fault.kind}"
            if kind not in faults.values():
                print(trials.describe(program, trials.shrunk(program, fault, devices)), flush=True)
            faults[seed] = kind
    return faults


def try_in_own_process(seeds, device):
    """A crash or a hang in generated code then costs only the rest of these seeds."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(try_seeds, seeds, device).result()
        except BrokenProcessPool:
            return {seeds[0]: f"a crash or a hang in one of the {len(seeds)} programs from this seed on"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=200, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="the first program's; the others count up")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes at once")
    options = parser.parse_args()

    seeds, start = range(options.seed, options.seed + options.count), time.perf_counter()
    shares = [seeds[first : first + SEEDS_PER_PROCESS] for first in range(0, len(seeds), SEEDS_PER_PROCESS)]
    by_kind = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as threads:
        os.environ["CUBEJIT_CACHE_DIR"] = cache
        for faults in threads.map(lambda share: try_in_own_process(share, options.device), shares):
            for seed, kind in faults.items():
                by_kind[kind].append(seed)
    for kind, failing in by_kind.items():
        print(f"{len(failing)} x {kind} (seeds {', '.join(map(str, failing[:12]))})")
    failed = sum(map(len, by_kind.values()))
    print(f"{len(seeds)} programs, {failed} failed, in {time.perf_counter() - start:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
