"""Checks and times one row at a time, in this process."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.benchmarking import arrays
from cubejit.benchmarking.clocks import best_times, cold_times
from cubejit.benchmarking.plan import Job, torch_runs_on
from cubejit.benchmarking.results import Duel, Result
from cubejit.device.device import HostDevice
from cubejit.runtime.tuning import compiling_ahead
from cubejit.workloads import SMALL, Case

# FLOP/s of one processor, by the target and the operands' size: what an H100 SXM sustains, over its 132.
_ARITHMETIC = {"cuda:sm_90": {1: 1600e12 / 132, 2: 800e12 / 132, 4: 67e12 / 132}}
_CALLS_UNTIL_WARM = 3
_SPINNING = 0.12  # seconds for which OpenBLAS's threads stay busy after a call


class _Pair:
    """Two calls on the same kind of arrays."""

    def __init__(self, ours: Callable[[], Any], peer: Callable[..., Any], inputs: Sequence[Any]) -> None:
        self.ours, self.theirs = ours, functools.partial(peer, *inputs)
        self.theirs_in_f32: Callable[[], Any] = lambda: peer(*map(arrays.widened, inputs))


@cj.kernel
def _copy(x: cj.Tensor, out: cj.Tensor) -> None:
    out[cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS]


def _checked(case: Case, pair: _Pair) -> tuple[str | None, int]:
    """How our results differ from the peer's, if they do, and the bytes of one.

    A warm call, which is what is timed, takes another path than the first. All results are held, since
    a new one could otherwise lie in memory that has the right values already.
    """
    results = [pair.ours() for _ in range(_CALLS_UNTIL_WARM)]
    theirs = pair.theirs()
    expected = case.compared(pair.theirs_in_f32() if case.is_checked_in_f32 else theirs)
    for ours in results[0], results[-1]:
        if wrong := arrays.difference(case.compared(arrays.readable(ours)), expected, case.tolerance):
            break
    return wrong, _nbytes(arrays.parts(results[0]))


def _nbytes(values: Sequence[Any]) -> int:
    return sum(getattr(x, "nbytes", 0) for x in values)


class Bench:
    def __init__(self, device: str, peers: Sequence[str]) -> None:
        self._device, self._peers = cj.device(device), peers
        self._is_host = isinstance(self._device, HostDevice)
        self._torch: Any = importlib.import_module("torch") if {*peers} - {"numpy"} else None
        self._place = "cpu"  # of PyTorch's tensors
        if self._torch and torch_runs_on(self._device):
            if not self._torch.cuda.is_available():
                raise cj.Error(f"this PyTorch cannot use {device}; install one that can, or say --peer numpy")
            self._place = f"cuda:{self._device.dlpack_device[1]}"
            self._torch.cuda.set_device(self._place)

    def versions(self) -> dict[str, str]:
        found = {"cubejit": cj.__version__, "NumPy": np.__version__}
        if self._torch:
            found["PyTorch"] = str(self._torch.__version__)
        if self._place != "cpu":
            name, base = ("MIOpen", 1000) if self._torch.version.hip else ("cuDNN", 100)
            number = self._torch.backends.cudnn.version()
            found[name] = f"{number // base**2}.{number // base % base}"
        return found

    def bandwidth(self) -> float:
        """The bytes per second that a large copy reads and writes."""
        size = 1 << (27 if torch_runs_on(self._device) else 24)
        x, out = self._device.zeros(size), self._device.zeros(size)
        copy = functools.partial(_copy.over(size), x, out)
        return 2 * x.nbytes / self._times([copy], on_device=True)[copy]

    def compile(self, job: Job) -> None:
        """Does all that can be done while other processes keep the device busy."""
        with self._device, self._settings(timed=False), compiling_ahead():
            for peer, pair in self._pairs(self._case(job)).items():
                pair.ours()
                if peer == "PyTorch" and self._place != "cpu":  # it loads and compiles kernels too
                    pair.theirs()
        self._release()

    def measure(self, job: Job, bandwidth: float) -> Result:
        with self._device, self._settings(timed=True):
            result = self._measure(job, self._case(job), bandwidth)
        self._release()
        return result

    def _measure(self, job: Job, case: Case, bandwidth: float) -> Result:
        named, pairs, nbytes = (job.table, job.family, str(job.row)), self._pairs(case), 0
        for peer, pair in pairs.items():
            wrong, written = _checked(case, pair)
            if wrong:
                return Result(*named, error=f"differs from {peer}: {wrong}")
            nbytes = case.nbytes or _nbytes(case.inputs) + written
        calls = {call: None for pair in pairs.values() for call in (pair.ours, pair.theirs)}
        if job.table == SMALL:
            times = best_times({call: call for call in calls}, rounds=5, turn=0.004)
        else:
            on_host = [
                pair.theirs
                for peer, pair in pairs.items()
                if not self._is_host and (peer == "NumPy" or self._place == "cpu")
            ]
            times = self._times([call for call in calls if call not in on_host], on_device=True)
            times |= self._times(on_host, on_device=False)
        duels = {peer: Duel(times[pair.ours], times[pair.theirs]) for peer, pair in pairs.items()}
        has_floor = duels and job.table != SMALL
        return Result(*named, duels, self._floor(case, nbytes / bandwidth) if has_floor else None)

    def _case(self, job: Job) -> Case:
        return job.row.case(arrays.Inputs(self._torch, self._place))

    def _pairs(self, case: Case) -> dict[str, _Pair]:
        def ours(inputs: Sequence[Any], are_there: bool) -> Callable[[], Any]:
            moved = inputs if are_there else [arrays.on_device(x, self._device) for x in inputs]
            return functools.partial(case.ours, *moved)

        pairs = {}
        if self._torch and case.torch:
            on_tensors = ours(case.inputs, self._is_host or self._place != "cpu")
            eager = functools.partial(case.torch, self._torch)
            if "torch" in self._peers:
                pairs["PyTorch"] = _Pair(on_tensors, eager, case.inputs)
            if "compile" in self._peers:
                self._torch.compiler.reset()  # or the rows of a family would count as recompilations
                compiled = self._torch.compile(eager, mode="max-autotune-no-cudagraphs", dynamic=False)
                pairs["torch.compile"] = _Pair(on_tensors, compiled, case.inputs)
        if "numpy" in self._peers and case.numpy:
            inputs = [*map(arrays.as_numpy, case.inputs)]
            pairs["NumPy"] = _Pair(ours(inputs, self._is_host), case.numpy, inputs)
        return pairs

    def _times(self, calls: Sequence[Callable[[], Any]], on_device: bool) -> dict[Callable[[], Any], float]:
        rivals = {call: call for call in calls}
        if rivals and on_device and not self._is_host:
            return cold_times(rivals, self._device)
        has_threads = cj.device("cpu").target.processors > 1
        return best_times(rivals, rounds=3, turn=0.04, rest=_SPINNING * has_threads)

    def _floor(self, case: Case, of_memory: float) -> float | None:
        if not case.flops:
            return of_memory
        target = self._device.target
        rate = _ARITHMETIC.get(target.name, {}).get(case.inputs[0].itemsize)
        return rate and max(of_memory, case.flops / rate / target.processors)

    def _settings(self, timed: bool) -> Any:
        """cuDNN tries its kernels only when it is timed. It remembers `deterministic` choices apart."""
        if self._place == "cpu":
            return contextlib.nullcontext()
        return self._torch.backends.cudnn.flags(
            True, benchmark=timed, deterministic=not timed, allow_tf32=False
        )

    def _release(self) -> None:
        self._device.sync()
        if self._place != "cpu":
            self._torch.cuda.empty_cache()
