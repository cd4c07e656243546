"""What Python objects hold, and which of it may change in run-time control flow."""

import array
import collections
import dataclasses
import functools
import gc
import io
import itertools
import operator
import struct
from collections.abc import Iterator, Sequence
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GeneratorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from cubejit.frontend.bytecode import names_in
from cubejit.frontend.origins import is_frozen
from cubejit.frontend.values import Scalar, Vector
from cubejit.ir import DType

_WATCHED_ITEMS = 1 << 16  # of an array; a larger one is data that a kernel has no business with
STRUCT_MARK = "_is_struct"
FIXED = {"fixed": True}  # the metadata of a dataclass field that must be the same on all paths


class _Unbound:
    """What the cell of an unassigned name holds."""


UNBOUND = _Unbound()
ATOMS = frozenset({int, float, bool, str, bytes, complex, range, type(None), _Unbound, DType, Scalar})


class Identity:
    """Equal only for one object, which it keeps alive."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.thing is other.thing


def is_struct(thing: Any) -> bool:
    return hasattr(type(thing), STRUCT_MARK)


def has_slots(thing: Any) -> bool:
    """Whether its parts are variables: a name's cell, a list, a struct or a vector."""
    return isinstance(thing, (CellType, list, Vector)) or is_struct(thing)


def is_record(thing: Any) -> bool:
    """Whether it is nothing but its unchanging parts: a tuple or a frozen dataclass."""
    options = getattr(type(thing), "__dataclass_params__", None)
    return isinstance(thing, tuple) or bool(options and options.frozen and hasattr(thing, "__dict__"))


def parts(thing: Any) -> list[Any]:
    """The parts of a record or of something with slots."""
    if isinstance(thing, CellType):
        try:
            return [thing.cell_contents]
        except ValueError:
            return [UNBOUND]
    return list(thing if isinstance(thing, (list, tuple)) else vars(thing).values())


def set_part(thing: Any, k: int, value: Any) -> None:
    if isinstance(thing, CellType):
        thing.cell_contents = value
        if value is UNBOUND:
            del thing.cell_contents
    elif isinstance(thing, list):
        thing[k] = value
    else:
        vars(thing)[list(vars(thing))[k]] = value


def part_name(thing: Any, k: int) -> str:
    if isinstance(thing, list | tuple):
        return f"Item {k} of a {type(thing).__name__}"
    return "A vector" if isinstance(thing, Vector) else f"{type(thing).__name__}.{list(vars(thing))[k]}"


def outline(thing: Any) -> Any:
    """What two objects must share, besides the number of their parts, for one to stand for both."""
    if isinstance(thing, list | tuple):
        return type(thing)
    fields = dataclasses.fields(thing) if is_record(thing) else ()
    return type(thing), list(vars(thing)), [getattr(thing, f.name) for f in fields if f.metadata == FIXED]


def rebuilt(original: Any, new_parts: Sequence[Any]) -> Any:
    kind = type(original)
    if isinstance(original, tuple):
        return tuple.__new__(kind, new_parts)
    if isinstance(original, list):
        return kind(new_parts)
    copy = object.__new__(kind)
    vars(copy).update(zip(vars(original), new_parts, strict=True))
    return copy


def same(a: Any, b: Any) -> bool:
    """Whether they are one object, or plain values of the same type and bits."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, np.generic):
        return bool(a.tobytes() == b.tobytes())
    if type(a) is float:
        return struct.pack("d", a) == struct.pack("d", b)
    return type(a) in (int, str, bytes, range) and bool(a == b)


def contents(thing: Any) -> list[Any]:
    """Everything one step away from an object. It has changed exactly when these are not the `same`."""
    if isinstance(thing, tuple) or has_slots(thing):
        return parts(thing)
    if isinstance(thing, FunctionType):
        defaults = thing.__defaults__, thing.__kwdefaults__
        return [*(thing.__closure__ or ()), *defaults, *_public(vars(thing)), *globals_of(thing)]
    if isinstance(thing, MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    if isinstance(thing, (set, frozenset, collections.deque)):
        return list(thing)
    if isinstance(thing, type):
        return [] if is_frozen(thing.__module__) else [*thing.__bases__, *_public(vars(thing))]
    if isinstance(thing, ModuleType):
        return [] if is_frozen(thing.__name__) else _plain_data(vars(thing))
    if isinstance(thing, _WRAPPERS):
        return gc.get_referents(thing)
    return [
        *_hidden_state(thing),
        *([type(thing), *attributes(thing).values()] if has_own_state(thing) else []),
    ]


def _hidden_state(thing: Any) -> list[Any]:
    """What an object written in C holds."""
    if isinstance(thing, (np.ndarray, bytearray, array.array)):
        return [hash(np.asarray(thing).flat[:_WATCHED_ITEMS].tobytes())]
    if isinstance(thing, (io.StringIO, io.BytesIO)):
        return [thing.closed or thing.tell()]
    if isinstance(thing, GeneratorType):
        return [thing.gi_frame and thing.gi_frame.f_lasti, *gc.get_referents(thing)]
    if isinstance(thing, Iterator):
        position = repr(thing) if isinstance(thing, itertools.count) else operator.length_hint(thing)
        return [position, *gc.get_referents(thing)]
    return []


def has_own_state(thing: Any) -> bool:
    """Whether its attributes are the user's business, not a library's."""
    kind = type(thing)
    # A class made by a call, as `make_dataclass` makes one, can seem to belong to these modules.
    if kind.__module__ in ("types", "builtins", "abc"):
        return hasattr(thing, "__dict__") and not callable(thing)
    return not is_frozen(kind.__module__) or kind.__name__ in _HOLDERS or is_struct(thing)


_HOLDERS = ("Namespace", "UserDict", "UserList", "ChainMap", "Counted")  # they hold the user's objects
_WRAPPERS = (functools.partial, property, staticmethod, classmethod, BuiltinMethodType, MethodWrapperType)


def attributes(thing: Any) -> dict[str, Any]:
    """An instance's own attributes, in its dict or in slots."""
    names = [
        name
        for base in type(thing).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor" and hasattr(thing, name)
    ]
    return {**getattr(thing, "__dict__", {}), **{name: getattr(thing, name) for name in names}}


def _public(namespace: Any) -> list[Any]:
    return [v for k, v in namespace.items() if not k.startswith("__") or isinstance(v, FunctionType)]


def _plain_data(namespace: Any) -> list[Any]:
    # Following a module's own modules, classes and functions would walk every library that it imports.
    return [v for v in _public(namespace) if not (callable(v) or isinstance(v, ModuleType))]


def globals_of(function: FunctionType) -> list[Any]:
    namespace = function.__globals__
    if is_frozen(namespace.get("__name__")):
        return []
    return [namespace.get(name, UNBOUND) for name in names_in(function.__code__).globals]
