"""A launch: batch after batch of cubes, on the arguments' own memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubejit import passes
from cubejit.backends.sim.batch import Grid
from cubejit.backends.sim.blocks import Flow, uniform
from cubejit.backends.sim.interpreter import Interpreter
from cubejit.backends.sim.layout import Layout
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.naming import name_declared
from cubejit.backends.sim.ordering import Ordering
from cubejit.backends.sim.survey import Survey
from cubejit.backends.sim.traffic import Traffic
from cubejit.backends.sim.unwritten import Allocation
from cubejit.errors import KernelError
from cubejit.ir import Buffer, Parameter, Program
from cubejit.targets import Target

# A batch is large enough to hide NumPy's cost per call, and small enough to stay in the processor's cache.
_BATCH_UNITS = 8192
_BATCH_BYTES = 4 << 20
_BYTES_PER_CELL = 24  # to track an element of shared or local memory


class Simulation:
    """A program, ready to be launched."""

    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target = program, target
        self._flow = Flow(program)
        self._survey = Survey(program)
        self._declared = name_declared(program)
        self._shared_offsets = passes.pack_shared(program).offsets

    def run(
        self,
        counts: Sequence[int],
        args: Sequence[int | float],
        allocations: list[Allocation],
        traffic: Traffic | None,
    ) -> None:
        values: dict[Any, Any] = dict(zip(self._program.params, args, strict=True))
        grid = Grid(self._program.grid, counts, self._target.plane_dim)
        cubes = self._cubes_per_batch(grid)
        order = Ordering(grid, cubes * grid.cube_units, self._survey.needs_graph)
        buffers = [param for param in self._program.params if isinstance(param, Buffer)] + [*self._declared]
        layouts = [self._layout(buffer, values) for buffer in buffers]
        memory = Memory(layouts, self._survey, allocations, order, traffic)
        failures: list[KernelError] = []
        with np.errstate(all="ignore"):
            given = self._flow.constants | {
                param.value: uniform(number, param.value)
                for param, number in values.items()
                if isinstance(param, Parameter)
            }
            try:
                for batch in grid.batches(cubes):
                    memory.begin(batch)
                    Interpreter(self._program, self._flow, given, memory, failures).run()
            except KernelError as error:  # a check that failed earlier is the likelier cause
                failures.append(error)
        if failures:
            raise failures[0].with_traceback(None)

    def _layout(self, buffer: Buffer, values: dict[Any, Any]) -> Layout:
        address = values[buffer] if buffer.space == "global" else self._shared_offsets.get(buffer, 0)
        shape, strides = ([values.get(n, n) for n in numbers] for numbers in (buffer.shape, buffer.strides))
        return Layout(buffer, self._declared.get(buffer, buffer.name), address, shape, strides)

    def _cubes_per_batch(self, grid: Grid) -> int:
        cube_bytes = grid.cube_units * (1 + self._flow.register_bytes())
        for buffer in self._declared:
            copies = grid.cube_units if buffer.space == "local" else 1
            cube_bytes += copies * buffer.length * (buffer.dtype.size + _BYTES_PER_CELL)
        cubes = min(_BATCH_UNITS // grid.cube_units, _BATCH_BYTES // cube_bytes)
        cubes = 1 << max(0, cubes.bit_length() - 1)
        # Cubes that a GPU would hold at once may wait for each other.
        cubes = max(cubes, self._target.processors) if self._flow.polling else cubes
        return cubes + -cubes % grid.cluster_cubes
