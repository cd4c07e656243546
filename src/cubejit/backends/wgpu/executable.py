"""A kernel loaded on an adapter: its pipelines, the bindings of its arguments, and its launches."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cubejit.backends.wgpu.adapter import translated
from cubejit.backends.wgpu.compiler import WgslSource, bindings
from cubejit.backends.wgpu.lowering.records import REPORT
from cubejit.backends.wgpu.memory import OFFSET_BITS, OFFSET_MASK
from cubejit.backends.wgpu.native import Native
from cubejit.backends.wgpu.printer import print_shader
from cubejit.device.backend import Executable, words_of
from cubejit.device.tape import Int, Tape
from cubejit.errors import CompileError, LaunchError
from cubejit.ir import Buffer, Parameter, Program, dtypes

if TYPE_CHECKING:
    from cubejit.backends.wgpu.device import WgpuDevice

_GROUPS_KEPT = 4096  # on a device
_CUBES_AT_ONCE = 1024  # that take turns at a grid whose size only the device knows


class _Pipeline(NamedTuple):
    pipeline: Any
    layout: Any


class WgpuExecutable(Executable):
    def __init__(self, device: WgpuDevice, source: WgslSource, number: int) -> None:
        self._device, self._shader, self._number = device, source.shader, number
        self._name = source.program.name
        limits = device.gpu.limits
        self._largest, self._most_bindings = device.largest_binding, device.most_bindings
        self._words_bytes = -(-self._shader.word_count // 2) * 16
        padding = -8 * self._shader.word_count % max(limits["min-uniform-buffer-offset-alignment"], 16)
        self._count = self._shader.word_count - 2
        self._pack = partial(struct.Struct(f"<8xq{self._count}q{padding}x").pack, number)
        places = self._shader.arguments.values()
        self._addresses: Callable[[Any], Any] = operator.itemgetter(*places) if places else len
        self._pipelines: dict[tuple[int, ...], _Pipeline] = {}
        if max((usual := bindings(self._shader, {})).values(), default=0) <= self._most_bindings:
            self._pipelines[tuple(usual.values())] = self._compile(usual, source.text)

    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        program = self._shader.program
        self.record(Tape(), program, grid, words_of(program, args), stream)

    def resident_cubes(self) -> int:
        return _CUBES_AT_ONCE

    def record(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> None:
        self.prepare(tape, program, grid, words, stream)()

    def prepare(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> Callable[[], None]:
        counts, grid_words = self._shader.grid.arrange(grid)
        values = [
            tape.word(word).single()
            if isinstance(param, Parameter) and param.value.dtype is dtypes.f32
            else word
            for param, word in zip(program.params, words, strict=True)
        ]
        return partial(tape.perform, self._enqueue, *counts, *values, *grid_words)

    def _enqueue(self, x: int, y: int, z: int, *words: int) -> None:
        device, key = self._device, (self._number, self._addresses(words))
        if bound := device.groups.get(key):
            device.queue.launch(bound[0], bound[1], self._pack(*words), x, y, z)
            return
        with device.queue.lock, translated(LaunchError, f"WebGPU refused the arguments of {self._name}"):
            allocations = {b: words[place] >> OFFSET_BITS for b, place in self._shader.arguments.items()}
            numbers = bindings(self._shader, allocations)
            if max(numbers.values(), default=0) > self._most_bindings:
                self._launch_gathered(words, allocations, (x, y, z))
                return
            pipeline, group, moved = self._bind(words, numbers)
            if moved == words:  # whole buffers are bound, so the addresses say it all
                if len(device.groups) >= _GROUPS_KEPT:
                    device.groups.clear()
                device.groups[key] = pipeline, group
            device.queue.launch(pipeline, group, self._pack(*moved), x, y, z)

    def _launch_gathered(
        self, words: Sequence[int], allocations: dict[Buffer, int], counts: Sequence[int]
    ) -> None:
        """With more arrays than there are bindings, the kernel works on copies in one allocation."""
        device, moved = self._device, list(words)
        held = {number: device.pool.buffers[number] for number in allocations.values()}
        *starts, nbytes = itertools.accumulate((buffer.size for buffer in held.values()), initial=0)
        if nbytes > self._largest:
            raise LaunchError(
                f"{self._name} takes {len(allocations)} arrays, but a kernel on this WebGPU adapter has only "
                f"{self._most_bindings} bindings, and can share one among at most {self._largest:,} bytes; "
                "pass fewer arrays"
            )
        _alive, address = device.allocate(nbytes)
        whole, start_of = device.pool.buffers[address >> OFFSET_BITS], dict(zip(held, starts, strict=True))
        for buffer, place in self._shader.arguments.items():
            moved[place] = address + start_of[allocations[buffer]] + (words[place] & OFFSET_MASK)
        pipeline, group, bound = self._bind(moved, bindings(self._shader, {}, gathered=True))
        with device.queue.commands() as encoder:
            for number, source in held.items():
                encoder.copy_buffer_to_buffer(source, 0, whole, start_of[number], source.size)
        device.queue.launch(pipeline, group, self._pack(*bound), *counts)
        with device.queue.commands() as encoder:
            for number, source in held.items():
                encoder.copy_buffer_to_buffer(whole, start_of[number], source, 0, source.size)

    def _bind(self, words: Sequence[int], numbers: dict[Buffer, int]) -> tuple[Any, Any, tuple[int, ...]]:
        """The pipeline and its bindings. In the words, an address now counts from its binding's start."""
        device, places, moved = self._device, self._shader.arguments, list(words)
        if (key := tuple(numbers.values())) not in self._pipelines:
            self._pipelines[key] = self._compile(numbers, print_shader(self._shader, numbers))
        resources = {0: {"buffer": device.queue.words, "size": self._words_bytes}}
        for buffer, number in numbers.items():
            if buffer is REPORT:
                resources[number] = {"buffer": device.mailbox.report}
                continue
            address = words[places[buffer]]
            held = device.pool.buffers[address >> OFFSET_BITS]
            start, size = 0, held.size
            if size > self._largest:
                start, size = self._part([b for b in places if numbers[b] == number], words)
                moved[places[buffer]] = (address & OFFSET_MASK) - start
            resources[number] = {"buffer": held, "offset": start, "size": size}
        pipeline, layout = self._pipelines[key]
        entries = [{"binding": number, "resource": resource} for number, resource in resources.items()]
        return pipeline, device.gpu.create_bind_group(layout=layout, entries=entries), tuple(moved)

    def _part(self, buffers: Sequence[Buffer], words: Sequence[int]) -> tuple[int, int]:
        """The start and the size of the part of a large allocation that holds these arguments."""
        params = self._shader.program.params
        numbers: dict[object, int] = dict(zip(params, words, strict=False))
        ends = []
        for buffer in buffers:
            array = params[self._shader.arguments[buffer]]
            assert isinstance(array, Buffer)
            shape, strides = (
                [numbers[n] if isinstance(n, Parameter) else n for n in each]
                for each in (array.shape, array.strides)
            )
            reaches = [(n - 1) * step * array.dtype.size for n, step in zip(shape, strides, strict=True) if n]
            first = numbers[array] & OFFSET_MASK
            ends.append(first + sum(reach for reach in reaches if reach < 0))
            ends.append(first + sum(reach for reach in reaches if reach > 0) + array.dtype.size)
        alignment = max(self._device.gpu.limits["min-storage-buffer-offset-alignment"], 16)
        start, end = min(ends) & -alignment, max(ends) + 15 & -16
        if end - start > self._largest:
            names = " with ".join(buffer.name for buffer in buffers)
            raise LaunchError(
                f"argument {names} spans {max(ends) - min(ends):,} bytes, which take {end - start:,} once "
                f"aligned, but a kernel on this WebGPU adapter can bind at most {self._largest:,}; "
                "launch it on slices"
            )
        return start, end - start

    def _compile(self, numbers: dict[Buffer, int], text: str) -> _Pipeline:
        gpu, count = self._device.gpu, max(numbers.values(), default=0)
        # All are writable, since WebGPU forbids binding one allocation both ways.
        kinds = [{"type": "uniform", "has_dynamic_offset": True}, *[{"type": "storage"}] * count]
        entries = [{"binding": k, "visibility": "COMPUTE", "buffer": kind} for k, kind in enumerate(kinds)]
        with translated(CompileError, f"WebGPU could not compile `{self._name}`"):
            layout = gpu.create_bind_group_layout(entries=entries)
            stage = {"module": Native(gpu).module(text), "entry_point": "main"}
            whole = gpu.create_pipeline_layout(bind_group_layouts=[layout])
            return _Pipeline(gpu.create_compute_pipeline(layout=whole, compute=stage), layout)
