"""`cj.Graph`: launches that are recorded once, and replayed as one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from cubejit.device import alarm, scope
from cubejit.device.device import Device, HostDevice
from cubejit.device.memory import Memory
from cubejit.device.tape import Tape, peek
from cubejit.errors import LaunchError
from cubejit.runtime import frameworks, stopwatch
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.grids import Grid
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.operands import Operand, OwnArray, TorchTensor, is_traced_by_fx
from cubejit.runtime.replay import Replays
from cubejit.runtime.variants import Variant, holding, watcher


class Graph:
    """Records the launches of a `with` block instead of running them. Each `replay()` then runs them all.

    They keep the numbers and the arrays that they were given, and the graph keeps those arrays alive, with
    the results and scratch memory of library calls. On CUDA and HIP it becomes one of the driver's graphs.
    """

    def __init__(self) -> None:
        self._recording = Recording()
        self._block: ExitStack | None = None
        self._launch: Callable[[int], None] | None = None
        self._stream = 0  # of the last replay

    def __enter__(self) -> Self:
        if self._block:
            raise LaunchError("a graph records once; make a new cj.Graph")
        if scope.recording.get() or scope.current.get():
            raise LaunchError("a graph cannot be recorded inside another, or inside a host function")
        self._block = ExitStack()
        self._block.enter_context(holding(scope.recording, self._recording))
        self._block.enter_context(holding(watcher, self._recording))
        self._block.enter_context(frameworks.without_torch_work())
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        assert self._block
        self._block.close()
        if not failure:
            self._launch = self._recording.finish()

    def replay(self) -> None:
        """Queues the launches on their device's current stream, in the order in which they were recorded."""
        if not self._launch:
            raise LaunchError("this graph is not recorded: its `with` block has not run to the end")
        if scope.recording.get():
            raise LaunchError("a graph cannot be replayed while another is recorded")
        scope.spoil()
        alarm.poll()
        if device := self._recording.device:
            self._stream = device.current_stream()
            self._recording.before_replay(self._stream)
            # A profile cannot see into the driver's graph.
            (self._recording.run if stopwatch.is_running() else self._launch)(self._stream)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._recording.device and not is_finalizing():
            self._recording.device.hold(self._recording, self._stream)


class Recording:
    """The steps of a graph, and the arrays that they need."""

    def __init__(self) -> None:
        self.device: Device | None = None
        self._steps: list[Callable[[int], None]] = []  # each takes the stream
        self._kept: list[object] = []
        self._memories: set[Memory] = set()
        self._tensors: dict[int, tuple[Any, int]] = {}  # PyTorch's, by id: each with its address
        self._written: dict[int, Any] = {}

    def sees(self, tape: Tape, variant: Variant, grid: Grid, arguments: Arguments) -> bool:
        self._claim(variant.device)
        operands = arguments.operands
        if scope.current.get():  # a host function has named its caller's arrays, and the rest are scratch
            self._kept += (operand.ref.value for operand in operands)
        else:
            for place, operand in enumerate(operands):
                self.uses(variant.device, operand, place in variant.written)
        words = arguments.words([operand.address for operand in operands])
        self._steps.append(_Launch(variant, [*map(peek, variant.counts(grid))], [*map(peek, words)]))
        return False

    def uses(self, device: Device, operand: Operand, written: bool) -> None:
        if operand.original is not operand:
            raise operand.refusal("is not aligned to the size of its elements, so a graph cannot use it")
        if not (operand.device or isinstance(device, HostDevice)):
            raise operand.refusal(f"is on the host, but a graph on {device.name} makes no copies; move it")
        array = operand.ref.value
        self._kept += array, operand.keeper()
        if isinstance(operand, OwnArray):
            self._memories.add(array.memory)
        elif isinstance(operand, TorchTensor):
            self._tensors.setdefault(id(array), (array, array.data_ptr()))
            if written:
                self._written[id(array)] = array

    def clears(self, device: Device, memory: Memory, address: int, nbytes: int) -> None:
        self._claim(device)
        self._steps.append(lambda stream: memory.clear(address, nbytes))

    def finish(self) -> Callable[[int], None]:
        work = partial(_run, self._steps)
        if not self.device:
            return work
        self.device.sync()  # so that a replay on any stream finds its inputs ready, and its scratch free
        return self.device.graph_of(work)

    def run(self, stream: int) -> None:
        _run(self._steps, stream)

    def before_replay(self, stream: int) -> None:
        for memory in self._memories:
            memory.use_on(stream)
        for tensor, address in self._tensors.values():
            if tensor.data_ptr() != address:
                raise LaunchError(
                    "a tensor of this graph was resized, freed or given other memory; record the graph again"
                )
        if self._tensors and (sys.modules["torch"]._C._is_tracing() or is_traced_by_fx()):
            raise LaunchError("PyTorch is tracing, and cannot record the replay of a cj.Graph")
        if self._written:
            sys.modules["torch"].autograd.graph.increment_version(self._written.values())

    def _claim(self, device: Device) -> None:
        if self.device not in (None, device):
            raise LaunchError(f"a graph has one device, but this work is on {device} after {self.device}")
        self.device = device


class _Launch:
    def __init__(self, variant: Variant, counts: list[int], words: list[int]) -> None:
        variant.load()  # now, since a driver that captures cannot
        self._variant, self._counts, self._words = variant, counts, words
        self._replays = Replays(1)

    def __call__(self, stream: int) -> None:
        if self._replays.run(stream) is MISSED:
            tape = Tape()
            given = tape.input(0, stream).integer()
            self._variant.prepare(tape, self._counts, self._words, given)()
            self._replays.add(tape)


def _run(steps: list[Callable[[int], None]], stream: int) -> None:
    for step in steps:
        step(stream)
