"""Takes a launch's arguments apart: into run-time leaves, and a key of all that the code depends on."""

from __future__ import annotations

import enum
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cubejit import frontend, lang
from cubejit.device.tape import Int, Ref, Tape
from cubejit.errors import CompileError, LaunchError
from cubejit.ir import Buffer, DType, Parameter, dtypes
from cubejit.runtime import staging
from cubejit.runtime.constants import Constants
from cubejit.runtime.forwarding import Forwarded, unsealed
from cubejit.runtime.operands import Operand, read_operand
from cubejit.runtime.parameters import ArrayArgument, NumberArgument, Static
from cubejit.runtime.passing import PYTHON_TYPES, Passing, Unresolved, of_fields
from cubejit.runtime.trees import attributes, keywords

# Makes what the kernel's function receives. The dict holds the mutable objects made so far in this trace.
Maker = Callable[[dict[int, Any]], Any]
MOST_ITEMS = 1024  # in the tuples and lists of one launch


class Arguments:
    def __init__(self, tape: Tape, constants: Constants) -> None:
        self._tape = tape
        self._constants = constants
        self._aligned = staging.Aligner().aligned
        self._items = 0
        self._mutable: dict[type, list[tuple[Ref, Maker]]] = {}
        self._watched: list[tuple[object, object]] = []
        self.key: list[object] = []
        self.arrays: list[ArrayArgument] = []
        self.numbers: list[NumberArgument] = []

    def read(
        self, function: Callable[..., Any], passing: Mapping[str, Passing], args: Ref, kwargs: Ref
    ) -> None:
        self._watch(self._tape.constant(function))
        try:
            self._bound = inspect.signature(function).bind(*args.items(), **keywords(kwargs))
        except TypeError as error:
            raise LaunchError(f"{function.__name__}(): {error}") from None
        self._bound.apply_defaults()
        self._makers: dict[str, Maker] = {}
        for name, given in self._bound.arguments.items():
            kind = self._bound.signature.parameters[name].kind
            try:
                self._makers[name] = self._parameter(name, kind, given, passing.get(name))
            except RecursionError:
                raise LaunchError(f"argument {name} contains itself, or is nested too deeply") from None

    def add_counts(self, counts: Operand) -> None:
        """Passes the array that holds the cube counts, after all others."""
        self.arrays.append(ArrayArgument(self._aligned(counts), set(range(len(counts.shape))), []))
        self.key.append(("counts", self.arrays[-1].key))

    @property
    def operands(self) -> list[Operand]:
        return [array.operand for array in self.arrays]

    @property
    def real(self) -> DType:
        types = [array.operand.dtype for array in self.arrays] + [number.dtype for number in self.numbers]
        return dtypes.f64 if dtypes.f64 in types else dtypes.f32

    def declare(self) -> list[Buffer | Parameter]:
        """New parameters, in the order of `words`."""
        real = self.real
        groups = [array.declare() for array in self.arrays]
        groups += [number.declare(real) for number in self.numbers]
        return [parameter for group in groups for parameter in group]

    def words(self, addresses: Sequence[Int], at_source: bool = False) -> list[Int]:
        """With the arrays at these addresses. `at_source` reads forwarded numbers where they came from."""
        numbers = [number.at_source() for number in self.numbers] if at_source else self.numbers
        arrays = [[address, *array.words] for address, array in zip(addresses, self.arrays, strict=True)]
        return [word for words in (*arrays, *(number.words for number in numbers)) for word in words]

    def bind(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments as a trace sees them."""
        made: dict[int, Any] = {}
        self._bound.arguments.update({name: make(made) for name, make in self._makers.items()})
        return self._bound.args, self._bound.kwargs

    def settle(self) -> None:
        for value, token in self._watched:
            self._constants.settle(value, token)

    def _parameter(self, name: str, kind: Any, given: Any, passing: Passing) -> Maker:
        if kind is inspect.Parameter.VAR_POSITIONAL:
            self.key.append(len(given))
            makers = [self._any(f"{name}[{place}]", item, passing) for place, item in enumerate(given)]
            return lambda made: tuple(make(made) for make in makers)
        if kind is inspect.Parameter.VAR_KEYWORD:
            self.key.append(tuple(given))
            named = {key: self._any(key, item, passing) for key, item in given.items()}
            return lambda made: {key: make(made) for key, make in named.items()}
        return self._any(name, given if isinstance(given, Ref) else self._tape.constant(given), passing)

    def _any(self, name: str, ref: Ref, passing: Passing) -> Maker:
        kind = ref.pin_type()
        if kind is Forwarded:
            if passing is frontend.COMPILE_TIME:
                raise LaunchError(f"argument {name} is compile-time, so its host function cannot forward it")
            ref, source = unsealed(ref)
            ref.pin_type()
            return self._number(name, ref, passing, source)
        if (
            passing is frontend.COMPILE_TIME
            or ref.value is None
            or issubclass(kind, enum.Enum | DType | type | str)
        ):
            return self._constant(name, ref)
        if issubclass(kind, int | float | complex | np.generic):
            return self._number(name, ref, passing)
        if array := self._array(name, ref, [], []):
            return array
        if issubclass(kind, tuple):
            return self._sequence(name, ref, kind, passing)
        if kind is list:
            return self._shared(ref, lambda: self._sequence(name, self._tape.call(tuple, ref), list, passing))
        if frontend.is_struct(ref.value):
            return self._shared(ref, lambda: self._struct(name, ref))
        if kind.__hash__ is None:
            raise LaunchError(
                f"argument {name} is of type {kind.__name__}, which is no array, number, tuple, list or "
                "struct and is not hashable; pass np.asarray(x) for its numbers, or annotate it "
                "cj.Const[...] to compile the kernel for its value"
            )
        return self._constant(name, ref)

    def _number(self, name: str, ref: Ref, passing: Passing, source: Ref | None = None) -> Maker:
        kind = type(ref.value)
        if isinstance(passing, Unresolved):
            raise LaunchError(
                f"argument {name} is a number, but its annotation {passing.text!r} gives it no one type; "
                "name a type that exists where the kernel is defined"
            )
        if issubclass(kind, np.generic):
            dtype = dtypes.as_dtype(kind)
        else:
            dtype = next((PYTHON_TYPES[base] for base in (bool, int, float) if issubclass(kind, base)), None)
        if dtype is None:
            raise LaunchError(f"argument {name} is a {kind.__name__}, a type that kernels do not have")
        # `int` and `float` only describe a NumPy scalar of their kind, which keeps its type.
        if isinstance(passing, DType) and not (
            passing.weak and issubclass(kind, np.generic) and passing.is_float == dtype.is_float
        ):
            dtype = passing
        number = NumberArgument(name, ref, dtype, source)
        self.numbers.append(number)
        self.key.append(number.key)
        return lambda made: number.traced()

    def _array(self, name: str, ref: Ref, static: list[list[int] | None], lanes: list[int]) -> Maker | None:
        kind = ref.pin_type()
        if kind is Static:
            axes = ref.attr("axes")
            chosen = [int(axis.integer()) for axis in axes.items()] if axes.pin_type() is tuple else None
            return self._array(name, ref.attr("array"), [*static, chosen], lanes)
        if kind is lang.Vectorized:
            return self._array(name, ref.attr("array"), static, [int(ref.attr("lanes").integer()), *lanes])
        operand = read_operand(name, ref)
        if operand is None:
            if static or lanes:
                raise LaunchError(
                    f"argument {name}: cj.static and cj.vectorized take an array, not a {kind.__name__}"
                )
            return None
        ndim = len(operand.shape)
        static_axes = {axis for chosen in static for axis in (range(ndim) if chosen is None else chosen)}
        if not static_axes <= set(range(-ndim, ndim)):
            raise operand.refusal(f"has {ndim} axes, but cj.static names {sorted(static_axes)}")
        if lanes and (not ndim or operand.shape[-1] % math.lcm(*lanes)):
            shape = tuple(operand.shape)
            raise operand.refusal(
                f"has the shape {shape}, whose last axis does not divide into vectors of {lanes[-1]}"
            )
        array = ArrayArgument(self._aligned(operand), {axis % ndim for axis in static_axes}, lanes)
        self.arrays.append(array)
        self.key.append(array.key)
        return lambda made: array.traced()

    def _sequence(self, name: str, ref: Ref, kind: Any, passing: Passing) -> Maker:
        self._items += len(ref.value)
        if self._items > MOST_ITEMS:
            raise LaunchError(
                f"argument {name} has {len(ref.value):,} items, but the tuples and lists of a launch hold "
                f"at most {MOST_ITEMS:,} in all; pass an array"
            )
        items = ref.items()
        self.key.append((kind, len(items)))
        fields = getattr(kind, "_fields", None)
        if fields is None:
            makers = [self._any(f"{name}[{place}]", item, passing) for place, item in enumerate(items)]
            return lambda made: (list if kind is list else tuple)(make(made) for make in makers)
        named = self._fields(name, kind, dict(zip(fields, items, strict=True)))
        return lambda made: kind._make(make(made) for make in named.values())

    def _struct(self, name: str, ref: Ref) -> Maker:
        struct, fields = ref.value, attributes(ref)
        self.key.append(tuple(fields))
        named = self._fields(name, type(struct), fields)
        return lambda made: frontend.with_fields(struct, {field: make(made) for field, make in named.items()})

    def _fields(self, name: str, kind: type, fields: Mapping[str, Ref]) -> dict[str, Maker]:
        self._watch(self._tape.constant(kind))
        passing = of_fields(kind)
        return {field: self._any(f"{name}.{field}", ref, passing.get(field)) for field, ref in fields.items()}

    def _shared(self, ref: Ref, read: Callable[[], Maker]) -> Maker:
        """A mutable object that is passed twice is one object in the kernel too."""
        earlier = self._mutable.setdefault(type(ref.value), [])
        for place, (other, maker) in enumerate(earlier):
            if ref.same(other):
                self.key.append(("again", type(ref.value), place))
                return maker
        make, identity = read(), id(ref.value)
        earlier.append(
            (ref, lambda made: made[identity] if identity in made else made.setdefault(identity, make(made)))
        )
        return earlier[-1][1]

    def _constant(self, name: str, ref: Ref) -> Maker:
        try:
            self._watch(ref)
        except CompileError as error:
            raise CompileError(f"argument {name}: {error.message}", *error.lines) from None
        return lambda made: ref.value

    def _watch(self, ref: Ref) -> None:
        token = self._constants.pin(ref)
        self._watched.append((ref.value, token))
        self.key.append(token)
