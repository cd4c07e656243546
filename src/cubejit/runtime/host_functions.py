"""`@cj.host_function`: Python that allocates and launches, recorded once for each layout and replayed."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from sys import modules
from typing import Any, NamedTuple, TypeVar, cast

from cubejit.device import alarm, scope
from cubejit.device.array import Array
from cubejit.device.device import Device, HostDevice, dense_layout
from cubejit.device.memory import ALIGNMENT, Memory
from cubejit.device.tape import Int, Ref, Tape, peek
from cubejit.errors import LaunchError
from cubejit.ir import DType, dtypes
from cubejit.runtime import aliasing, cache, catalog, dispatch, frameworks, staging
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.constants import Constants
from cubejit.runtime.grids import Grid
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.kernels import hidden_from_torch
from cubejit.runtime.operands import Operand, OwnArray, TorchTensor, find_operand
from cubejit.runtime.parameters import WIDE_ACCESS
from cubejit.runtime.replay import Replays
from cubejit.runtime.trees import Call, together
from cubejit.runtime.variants import Variant, holding, watcher

_LAYOUTS_KEPT = 4096
_Function = TypeVar("_Function", bound=Callable[..., Any])


def host_function(
    *, writes: str | Sequence[str] = (), forwards: str | Sequence[str] = ()
) -> Callable[[_Function], _Function]:
    """Makes a function that allocates and launches take any kind of array, and cost what its launches do.

    It gets its arrays as `cj.Array`s, of which it may write those of the parameters named in `writes`. It
    returns those, arrays from `cj.new_result`, other values, or tuples and dataclasses of such. What it does
    must follow from its arrays' layouts and its other arguments: for those met twice, it is not called again.
    Numbers among `forwards` do not count: it gets them as `cj.Forwarded`, which it can only pass to kernels.
    """

    def decorate(function: _Function) -> _Function:
        recorded = _Recorded(
            function, _names(function, writes, "write"), _names(function, forwards, "forward")
        )
        replays, inside, watching = recorded.replays, scope.current.get, watcher.get
        is_library = recorded.is_library  # see cubejit.torch

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_library and "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
                from cubejit.torch.tracing import traced

                return traced(call, args, kwargs)
            if inside():
                return function(*args, **kwargs)
            result = MISSED if watching() else replays.run(args, kwargs)
            if result is MISSED and is_library and modules.get("torch"):
                result = _diverter()(call, args, kwargs)
            return hidden_from_torch(recorded.call)(args, kwargs) if result is MISSED else result

        return cast(_Function, call)

    return decorate


@functools.cache
def _diverter() -> Callable[..., Any]:
    from cubejit.torch.calls import diverted

    return diverted


def new_result(shape: int | Sequence[int], dtype: Any = dtypes.f32, order: Sequence[int] = ()) -> Array:
    """In a host function, an uninitialised array that it can return as its caller's kind.

    `order` lists the axes from the outermost in memory to the innermost. By default that is C order.
    """
    call = scope.current.get()
    if not isinstance(call, _Scope):
        raise LaunchError("cj.new_result is for a function decorated with cj.host_function")
    sizes, element = dense_layout(shape, dtype)
    if order and sorted(order) != list(range(len(sizes))):
        raise ValueError(f"{tuple(order)} is not an order of the axes of {sizes}")
    if list(order) == sorted(order):
        return call.new_result(sizes, element)
    stored = call.new_result(tuple(sizes[axis] for axis in order), element)
    return call.transposed(stored, [order.index(axis) for axis in range(len(sizes))])


def _names(function: Callable[..., Any], given: str | Sequence[str], purpose: str) -> set[str]:
    names = {given} if isinstance(given, str) else set(given)
    if unknown := names - inspect.signature(function).parameters.keys():
        raise TypeError(f"{function.__name__}() has no parameter {unknown.pop()!r} to {purpose}")
    return names


class _Recorded:
    def __init__(self, function: Callable[..., Any], writes: set[str], forwards: set[str]) -> None:
        self._function = function
        self.is_library = str(function.__module__).startswith("cubejit.ops.")
        self._writes, self._forwards = writes, forwards
        self._constants = Constants(_LAYOUTS_KEPT)
        self._met: cache.Recent[int, bool] = cache.Recent(_LAYOUTS_KEPT)
        self.replays = Replays(_LAYOUTS_KEPT)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tape = Tape()
        alarm.record_poll(tape)
        if not self.is_library:  # which counts as frozen
            self._constants.pin(tape.constant(self._function))
        tree = Call(self._function, tape.input(0, args), tape.input(1, kwargs), forwards=self._forwards)
        for _, ref in tree.others:
            self._constants.pin(ref)
        if self.is_library and any(isinstance(operand, TorchTensor) for operand in tree.operands):
            tape.ask(modules["torch"]._C._is_any_autocast_enabled)  # then the call is diverted
        operands, written = self._operands(tree)
        device = dispatch.choose_device(tape, operands)
        # Recording takes several times as long as running, so a layout that never returns is spared it.
        layout = hash(tuple(tape.steps))
        tape.replayable &= self._met.get(layout) is not None and not watcher.get()
        self._met.put(layout, True)
        with dispatch.placed(tape, device, operands, written) as (stream, addresses, mirror):
            call = _Scope(tape, device, stream, operands)
            arrays = [
                call.lend(operand, addresses[place], place in written, mirror)
                for place, operand in enumerate(operands)
            ]
            args, kwargs = tree.with_arrays(arrays)
            call.lend_dataclasses([*args, *kwargs.values()], [*tree.bound.args, *tree.bound.kwargs.values()])
            with holding(scope.current, call), holding(watcher, call if tape.replayable else watcher.get()):
                result = self._function(*args, **kwargs)
            returned = call.finish(result)
        self.replays.add(tape, returned)
        return returned.value

    def _operands(self, tree: Call) -> tuple[list[Operand], list[int]]:
        """Checks the arrays, and pins all that the function can see of them."""
        for operand in tree.operands:
            operand.check()
        operands = [*map(staging.Aligner().aligned, tree.operands)]
        written = [place for place, parameter in enumerate(tree.parameters) if parameter in self._writes]
        for operand in operands:
            for number in (*operand.shape, *operand.strides, operand.address % WIDE_ACCESS):
                int(number)
        dispatch.check_writable(operands, written)
        for first, second in itertools.combinations(operands, 2):
            if aliasing.overlapping([first, second], [0]):
                int(first.address - second.address)
        return operands, written


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | DType | None)


def _maker(kind: type[object], fields: dict[str, Any], names: tuple[str, ...]) -> Callable[..., object]:
    """Makes a dataclass without its `__init__`, from new values for the fields in `names`."""

    def make(*values: Any) -> object:
        made = object.__new__(kind)
        own = made.__dict__
        own |= fields
        for place, name in enumerate(names):
            own[name] = values[place]
        return made

    return make


class _Launch(NamedTuple):
    variant: Variant
    counts: list[int]
    words: list[Int]


class _Scope:
    """The scope of one call. While it is recorded, it also watches the launches."""

    def __init__(self, tape: Tape, device: Device, stream: Int, operands: Sequence[Operand]) -> None:
        self.device, self.stream = device, peek(stream)
        self._tape, self._stream = tape, stream
        self._model = operands[0].original if operands else None
        self._kind = type(self._model) if self._model else OwnArray
        self._is_staged = bool(self._model and not self._model.device and not isinstance(device, HostDevice))
        self._bases: dict[Memory, Int] = {}  # an address in each, on the tape
        self._returnable: dict[int, tuple[object, Callable[[], Ref]]] = {}  # by the object's id
        self._launches: list[_Launch] = []

    def lend(self, operand: Operand, address: Int, writable: bool, owner: object = None) -> Array:
        if graph := scope.recording.get():
            graph.uses(self.device, operand, writable)
        memory = self._memory(owner or operand.ref.value, address)
        array = operand.as_array(self.device, memory, peek(address), writable)
        self._returnable[id(array)] = array, lambda: operand.original.ref
        return array

    def lend_dataclasses(self, arguments: Sequence[Any], originals: Sequence[Ref]) -> None:
        for argument, original in zip(arguments, originals, strict=True):
            if dataclasses.is_dataclass(type(argument)):
                self._returnable[id(argument)] = argument, functools.partial(lambda ref: ref, original)

    def allocate(self, nbytes: int, zeroed: bool) -> tuple[Memory, int]:
        made = self._new((nbytes + ALIGNMENT,), dtypes.u8, zeroed)
        address = made.address + (ALIGNMENT - 1) & -ALIGNMENT
        return self._memory(made.ref.value, address), peek(address)

    def new_result(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if scope.recording.get() and not frameworks.allocates_itself(self._kind):
            raise LaunchError("a graph cannot write this kind of array again; pass cj.from_dlpack(x)")
        made = self._new(shape, dtype, zeroed=False)
        int(made.address % WIDE_ACCESS)
        made.dtype = dtype  # NumPy and PyTorch hold some types, such as tf32, as others
        array = self.lend(made, made.address, writable=True)
        if self._is_staged or not frameworks.allocates_itself(self._kind):
            self._returnable[id(array)] = array, lambda: self._converted(made.ref)
        return array

    def transposed(self, result: Array, axes: list[int]) -> Array:
        array, stored = result.transpose(axes), self._returnable[id(result)][1]
        self._returnable[id(array)] = array, lambda: self._tape.call(frameworks.transposer(*axes), stored())
        return array

    def spoil(self) -> None:
        self._tape.replayable = False

    def sees(self, tape: Tape, variant: Variant, grid: Grid, arguments: Arguments) -> bool:
        addresses = []
        for operand in arguments.operands:
            base = self._bases.get(operand.ref.value.memory) if isinstance(operand, OwnArray) else None
            self._tape.replayable &= base is not None
            addresses.append(0 if base is None else base + (peek(operand.address) - peek(base)))
        words = [
            peek(word) if getattr(word, "tape", None) is tape else word
            for word in arguments.words(addresses, at_source=True)
        ]
        self._launches.append(_Launch(variant, [*map(peek, variant.counts(grid))], words))
        self._tape.replayable &= tape.replayable and variant.load().is_replayable and not grid.is_from_memory
        return True

    def finish(self, result: Any) -> Ref:
        """Puts the launches, which have run, on the tape, and gives what the caller is to get."""
        tape = self._tape
        if tape.replayable:
            issues = [
                variant.prepare(tape, counts, words, self._stream)
                for variant, counts, words in self._launches
            ]
            tape.kept += (launch.variant for launch in self._launches)
            tape.is_dry = True
            for issue in issues:
                issue()
        returned = self._returned(result)
        self._returnable.clear()  # or a cycle would keep the arrays until the next collection
        return returned

    def _returned(self, result: Any) -> Ref:
        if type(result) is tuple:
            return self._tape.call(together, *map(self._returned, result))
        if id(result) in self._returnable:
            return self._returnable[id(result)][1]()
        if _is_plain(result):
            return self._tape.constant(result)
        is_record = dataclasses.is_dataclass(type(result)) and hasattr(result, "__dict__")
        if isinstance(result, Array) or not is_record:
            raise TypeError(
                "a host function returns its arguments, whole arrays from cj.new_result, numbers, strings, "
                f"types or tuples or dataclasses of these, not {result!r:.80}"
            )
        changing = {name: self._returned(x) for name, x in vars(result).items() if not _is_plain(x)}
        fields = vars(result) | dict.fromkeys(changing)
        return self._tape.call(_maker(type(result), fields, tuple(changing)), *changing.values())

    def _converted(self, array: Ref) -> Ref:
        assert self._model
        if self._is_staged:
            array = self._tape.call(catalog.device("cpu").array, array)
        return self._tape.call(frameworks.convert, array, self._kind, self._model.ref)

    def _new(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> Operand:
        tape = self._tape if watcher.get() is self else Tape()  # a tuner's trials are no part of the call
        allocate = frameworks.allocator(
            OwnArray if self._is_staged else self._kind, self.device, shape, dtype, zeroed
        )
        made = find_operand("result", tape.call(allocate))
        assert made
        made.before_launch(peek(self._stream) if tape is not self._tape else self._stream, written=False)
        return made

    def _memory(self, owner: object, address: Int) -> Memory:
        memory = self.device.borrow(owner, briefly=True)
        memory.stream = self.stream
        if not isinstance(address, int) and address.tape is self._tape:
            self._bases[memory] = address
        return memory
