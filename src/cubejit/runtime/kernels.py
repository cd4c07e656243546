"""`@cj.kernel`, and the path of a launch from its arguments to the device."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, overload

from cubejit import frontend, passes
from cubejit.device import alarm
from cubejit.device.backend import Compiler, Source
from cubejit.device.device import Device
from cubejit.device.tape import Ref, Tape
from cubejit.errors import LaunchError, Line
from cubejit.ir import Program
from cubejit.runtime import aliasing, cache, catalog, dispatch, grids, passing
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.constants import Constants
from cubejit.runtime.dispatch import Variant
from cubejit.runtime.grids import Grid
from cubejit.runtime.indirect import loop_over_cubes
from cubejit.runtime.replay import Replays
from cubejit.targets import Target

VARIANTS_KEPT = 256  # for each kernel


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
        self, function: Callable[..., Any], *, checked: bool = True, fast_math: bool = False
    ) -> None:
        self._helper = frontend.func(function)  # remembers the source text as it is now
        functools.update_wrapper(self, function)
        self.function = function
        self.checked = checked
        self.fast_math = fast_math
        self._passing = passing.of_parameters(function)
        self._constants = Constants(4 * VARIANTS_KEPT)
        self._written: cache.Recent[Hashable, Iterable, Sequence[int]] = cache.Recent(VARIANTS_KEPT)
        self._variants: cache.Recent[Hashable, Variant] = cache.Recent(VARIANTS_KEPT)
        self._compiling = threading.RLock()
        self._replays = Replays()
        self._has_run = False

    def over(self, shape: int | Sequence[int]) -> Launch:
        """One unit for each index of `shape`. The compiler chooses cubes and vectors."""
        return Launch(self, grids.read_over, shape)

    def __getitem__(self, count_and_dim: tuple[Any, int | Sequence[int]]) -> Launch:
        return Launch(self, grids.read_cubes, count_and_dim)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        raise LaunchError(
            f"a kernel needs a grid: {name}.over(shape)(...) or {name}[cube_count, cube_dim](...)"
        )

    __iter__ = None  # or Python would iterate through __getitem__ for ever

    def __reduce__(self) -> str:
        return self.function.__qualname__  # pickled by name and never copied, as functions are

    def __repr__(self) -> str:
        return f"<kernel {self.function.__qualname__}>"

    def _read(self, tape: Tape, *call: Any) -> tuple[Grid, Arguments]:
        read_grid, grid, args, kwargs = (tape.input(place, value) for place, value in enumerate(call))
        arguments = Arguments(tape, self._constants)
        launched = read_grid.pin()(grid)
        arguments.read(self.function, self._passing, args, kwargs)
        if launched.counted_by:
            arguments.add_counts(launched.counted_by)
        return launched, arguments

    def _launch(self, *call: Any) -> None:
        tape = Tape()
        alarm.record_poll(tape)
        grid, arguments = self._read(tape, *call)
        operands = [array.operand for array in arguments.arrays]
        device = dispatch.choose_device(tape, operands)
        if not grid.is_empty():
            with self._compiling:
                variant = self._variant(device, grid, arguments)
            tape.kept.append(variant)
            dispatch.run(tape, device, variant, grid, arguments)
        if self._has_run:  # a kernel that runs once does not pay for the native path
            self._replays.add(tape)
        self._has_run = True

    def _variant(self, device: Device, grid: Grid, arguments: Arguments) -> Variant:
        key = (device, grid.form, *arguments.key)
        operands = [array.operand for array in arguments.arrays]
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
        source, binary = _build(device.compiler, program)
        return self._variants.put(
            (key, overlapping), Variant(device.load(source, binary), source.program, written)
        )

    def _trace(
        self, target: Target, grid: Grid, arguments: Arguments, overlapping: Iterable[int] = ()
    ) -> Program:
        grid.check_limits(target)
        program = Program(self.__name__, grid.form, self.fast_math, arguments.declare())
        for place in overlapping:
            arguments.arrays[place].buffer.overlaps = True
        with frontend.deep_recursion():
            frontend.trace_kernel(
                self._helper, arguments.bind, program, target, checked=self.checked, real=arguments.real
            )
            passes.check_limits(program, target)
            passes.check_barriers(program)
        if grid.counted_by:
            code = self.function.__code__
            loop_over_cubes(program, arguments.arrays[-1].buffer, Line(code.co_filename, code.co_firstlineno))
        arguments.settle()
        return program

    def _compile(self, target: str | None, *call: Any) -> Compiled:
        from cubejit.ir.printer import format_program

        tape = Tape()
        grid, arguments = self._read(tape, *call)
        operands = [array.operand for array in arguments.arrays]
        compiler = catalog.compiler_for(target) if target else dispatch.choose_device(tape, operands).compiler
        with self._compiling:
            program = self._trace(compiler.target, grid, arguments)
            if overlapping := aliasing.overlapping(operands, _written(program, arguments)):
                program = self._trace(compiler.target, grid, arguments, overlapping)
        source, binary = _build(compiler, program)
        with frontend.deep_recursion():
            return Compiled(format_program(source.program), source.text, binary)


def _written(program: Program, arguments: Arguments) -> list[int]:
    buffers = passes.written_buffers(program)
    return [place for place, array in enumerate(arguments.arrays) if array.buffer in buffers]


def _build(compiler: Compiler, program: Program) -> tuple[Source, bytes]:
    with frontend.deep_recursion():
        source = compiler.generate(program)
    return source, cache.binary_for(compiler, source)


def _hidden_from_torch(function: Callable[..., None]) -> Any:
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
        if not self._kernel._replays.run(self._read_grid, self._grid, args, kwargs):
            _hidden_from_torch(self._kernel._launch)(self._read_grid, self._grid, args, kwargs)

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Compiled:
        """Compiles for these arguments and runs nothing. A target such as "cuda:sm_90" needs no GPU."""
        return self._kernel._compile(target, self._read_grid, self._grid, args, kwargs)


@overload
def kernel(function: Callable[..., Any], /, *, checked: bool = True, fast_math: bool = False) -> Kernel: ...
@overload
def kernel(*, checked: bool = True, fast_math: bool = False) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None, /, *, checked: bool = True, fast_math: bool = False
) -> Any:
    """Makes a kernel. `checked=False` drops bounds checks; `fast_math=True` trades accuracy for speed."""
    make = functools.partial(Kernel, checked=checked, fast_math=fast_math)
    return make if function is None else make(function)
