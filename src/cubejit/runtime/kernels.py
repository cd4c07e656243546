"""`@cj.kernel`, and the path of a launch from its arguments to the device."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypedDict, Unpack, overload

from cubejit import frontend, passes
from cubejit.device import alarm, forks
from cubejit.device.backend import Compiler, Source
from cubejit.device.device import Device
from cubejit.device.tape import Ref, Tape
from cubejit.errors import LaunchError, Line
from cubejit.ir import Program
from cubejit.runtime import aliasing, cache, catalog, dispatch, grids, passing, pickling
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.constants import Constants
from cubejit.runtime.grids import Grid
from cubejit.runtime.indirect import loop_over_cubes
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.replay import Replays
from cubejit.runtime.variants import Variant, watcher
from cubejit.targets import Target

VARIANTS_KEPT = 256  # for each kernel
_REGISTERS = range(16, 256)
_LARGEST_CLUSTER = 8
_get_watcher = watcher.get


@dataclass(frozen=True)
class Compiled:
    """What a kernel becomes for one target."""

    ir: str  # after the passes
    source: str
    binary: bytes


class Kernel:
    """A function that each unit of a grid runs: `k[cube_count, cube_dim](...)` or `k.over(shape)(...)`."""

    __name__: str

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        checked: bool = True,
        fast_math: bool = False,
        cluster: int | Sequence[int] = 1,
        max_registers: int | None = None,
    ) -> None:
        self._helper = frontend.func(function)  # remembers the source text as it is now
        functools.update_wrapper(self, function)
        self.function = function
        self.checked = checked
        self.fast_math = fast_math
        self.cluster = _cluster(cluster)
        self.max_registers = max_registers
        if max_registers is not None and operator.index(max_registers) not in _REGISTERS:
            raise ValueError(f"max_registers is {_REGISTERS[0]} to {_REGISTERS[-1]}, not {max_registers}")
        self._passing = passing.of_parameters(function)
        self._constants = Constants(4 * VARIANTS_KEPT)
        self._written: cache.Recent[Hashable, Sequence[int]] = cache.Recent(VARIANTS_KEPT)
        self._variants: cache.Recent[Hashable, Variant] = cache.Recent(VARIANTS_KEPT)
        self._compiling = forks.new_lock()
        self._replays = Replays(2 * VARIANTS_KEPT)
        self._has_run = False

    def over(self, shape: int | Sequence[int], *more: int) -> Launch:
        """One unit for each index of `shape`. The compiler chooses cubes and vectors."""
        return Launch(self, grids.read_over, (shape, *more) if more else shape)

    def __getitem__(self, count_and_dim: tuple[Any, int | Sequence[int]]) -> Launch:
        return Launch(self, grids.read_cubes, count_and_dim)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        raise LaunchError(
            f"a kernel needs a grid: {name}.over(shape)(...) or {name}[cube_count, cube_dim](...)"
        )

    __iter__ = None  # or Python would iterate through __getitem__ for ever

    def __reduce__(self) -> tuple[Any, ...]:
        if pickling.is_found_by_name(self.function):
            return functools.partial(Kernel, **self._options()), (self.function,)
        return pickling.restored, (Kernel, self._definition)

    @functools.cached_property
    def _definition(self) -> pickling.Definition:
        # Only this process can read the source text, and what the annotations mean.
        state = {"_helper": self._helper, "_passing": self._passing}
        return pickling.definition(self, "_definition", self._options(), state)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _Options.__annotations__}

    def __repr__(self) -> str:
        return f"<kernel {self.function.__qualname__}>"

    @property
    def _line(self) -> Line:
        return Line(self.function.__code__.co_filename, self.function.__code__.co_firstlineno)

    def _read(self, tape: Tape, *call: Any) -> tuple[Grid, Arguments]:
        read_grid, grid, args, kwargs = (tape.input(place, value) for place, value in enumerate(call))
        arguments = Arguments(tape, self._constants)
        launched = read_grid.pin()(grid).in_clusters(self.cluster)
        arguments.read(self.function, self._passing, args, kwargs)
        if launched.counted_by:
            arguments.add_counts(launched.counted_by)
        return launched, arguments

    def _launch(self, *call: Any) -> None:
        tape = Tape()
        alarm.record_poll(tape)
        grid, arguments = self._read(tape, *call)
        operands = arguments.operands
        device = dispatch.choose_device(tape, operands)
        if not grid.is_empty():
            with self._compiling:
                variant = self._variant(device, grid, arguments)
            tape.kept.append(variant)
            variant.check_maps(arguments)
            if (watching := _get_watcher()) and not watching.sees(tape, variant, grid, arguments):
                return
            variant.load()
            counts = variant.counts(grid)
            with dispatch.placed(tape, device, operands, variant.written) as (stream, addresses, _):
                variant.prepare(tape, counts, arguments.words(addresses), stream)()
        if self._has_run:  # a kernel that runs once does not pay for the native path
            self._replays.add(tape)
        self._has_run = True

    def _variant(self, device: Device, grid: Grid, arguments: Arguments) -> Variant:
        key = (device, grid.form, *arguments.key)
        operands = arguments.operands
        program, written = None, self._written.get(key)
        if written is None:
            program = self._trace(device.target, grid, arguments)
            written = self._written.put(key, _written(program, arguments))
        dispatch.check_writable(operands, written)
        overlapping = aliasing.overlapping(operands, written)
        if grid.counted_by and len(operands) - 1 in overlapping:
            raise grid.counted_by.refusal("overlaps an array that the kernel writes")
        if variant := self._variants.get((key, overlapping)):
            return variant
        if overlapping or program is None:
            program = self._trace(device.target, grid, arguments, overlapping)
        if _written(program, arguments) != written:  # an impure kernel: start again from what it does now
            self._written.put(key, _written(program, arguments))
            return self._variant(device, grid, arguments)
        return self._variants.put(
            (key, overlapping), Variant(device, _generate(device.compiler, program), written, self._line)
        )

    def _trace(
        self, target: Target, grid: Grid, arguments: Arguments, overlapping: Iterable[int] = ()
    ) -> Program:
        grid.check_limits(target)
        program = Program(self.__name__, grid.form, self.fast_math, arguments.declare())
        program.max_registers = self.max_registers
        for place in overlapping:
            arguments.arrays[place].buffer.overlaps = True
        with frontend.deep_recursion():
            frontend.trace_kernel(
                self._helper, arguments.bind, program, target, checked=self.checked, real=arguments.real
            )
            passes.check_limits(program, target)
            passes.check_barriers(program)
        if grid.counted_by:
            loop_over_cubes(program, arguments.arrays[-1].buffer, self._line)
        arguments.settle()
        return program

    def _only_trace(self, *call: Any) -> None:
        tape = Tape()
        grid, arguments = self._read(tape, *call)
        with self._compiling:
            self._trace(dispatch.choose_device(tape, arguments.operands).target, grid, arguments)

    def _compile(self, target: str | Device | None, *call: Any) -> Compiled:
        from cubejit.ir.printer import format_program

        tape = Tape()
        grid, arguments = self._read(tape, *call)
        operands = arguments.operands
        compiler = catalog.compiler_for(target or dispatch.choose_device(tape, operands))
        with self._compiling:
            program = self._trace(compiler.target, grid, arguments)
            if overlapping := aliasing.overlapping(operands, _written(program, arguments)):
                program = self._trace(compiler.target, grid, arguments, overlapping)
        source = _generate(compiler, program)
        binary = cache.binary_for(compiler, source)
        with frontend.deep_recursion():
            return Compiled(format_program(source.program), source.text, binary)


def _written(program: Program, arguments: Arguments) -> list[int]:
    buffers = passes.written_buffers(program)
    return [place for place, array in enumerate(arguments.arrays) if array.buffer in buffers]


def _generate(compiler: Compiler, program: Program) -> Source:
    with frontend.deep_recursion():
        return compiler.generate(program)


def _cluster(given: int | Sequence[int]) -> tuple[int, int, int]:
    sizes = [*map(operator.index, given if isinstance(given, Sequence) else [given])]
    if not (1 <= len(sizes) <= 3 and min(sizes) >= 1 and math.prod(sizes) <= _LARGEST_CLUSTER):
        raise ValueError(f"a cluster has 1 to {_LARGEST_CLUSTER} cubes on up to three axes, not {given}")
    x, y, z, *_ = [*sizes, 1, 1]
    return x, y, z


def hidden_from_torch(function: Callable[..., Any]) -> Any:
    """Inside `torch.compile`, a launch breaks the graph instead of being traced itself."""
    return sys.modules["torch"].compiler.disable(function) if "torch._dynamo" in sys.modules else function


class Launch:
    """A kernel with its grid. Calling it launches."""

    __slots__ = ("_grid", "_kernel", "_read_grid")

    def __init__(self, kernel: Kernel, read_grid: Callable[[Ref], Grid], grid: object) -> None:
        self._kernel = kernel
        self._read_grid = read_grid
        self._grid = grid

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if _get_watcher() or self._kernel._replays.run(self._read_grid, self._grid, args, kwargs) is MISSED:
            hidden_from_torch(self._kernel._launch)(self._read_grid, self._grid, args, kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> None:
        """Runs the kernel's Python for these arguments, and neither compiles nor launches it."""
        self._kernel._only_trace(self._read_grid, self._grid, args, kwargs)

    def compile(self, /, *args: Any, target: str | Device | None = None, **kwargs: Any) -> Compiled:
        """Compiles for these arguments and runs nothing. A target such as "cuda:sm_90" needs no GPU."""
        return self._kernel._compile(target, self._read_grid, self._grid, args, kwargs)


class _Options(TypedDict, total=False):
    checked: bool
    fast_math: bool
    cluster: int | Sequence[int]
    max_registers: int | None


@overload
def kernel(function: Callable[..., Any], /, **options: Unpack[_Options]) -> Kernel: ...
@overload
def kernel(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Makes a kernel.

    `checked=False` drops bounds checks, and `fast_math=True` trades accuracy for speed. `cluster` is the
    number of cubes that run together, on up to three axes; `max_registers` limits those of each unit.
    """
    make = functools.partial(Kernel, **options)
    return make if function is None else make(function)
