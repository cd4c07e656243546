"""All that a function can read at compile time, and whether any of it has changed."""

import array
import collections
import contextlib
import dataclasses
import functools
import importlib.util
import operator
import struct
import sys
import weakref
from collections.abc import Callable, Hashable
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from cubejit.errors import CompileError, Line
from cubejit.frontend import objects
from cubejit.frontend.bytecode import Names, Step, names_in
from cubejit.frontend.functions import is_helper
from cubejit.frontend.objects import UNBOUND, Identity, has_own_state
from cubejit.frontend.origins import is_frozen, is_installed
from cubejit.frontend.values import Number
from cubejit.ir import DType

_PLAIN = frozenset({int, bool, str, bytes, type(None), DType})
_WRAPPERS = (
    *(MethodType, property, staticmethod, classmethod),
    *(functools.partial, functools.partialmethod, functools.cached_property),
)
_WRAPPED = ("__self__", "__func__", "fget", "fset", "func", "args", "keywords")
_TORCH_STORES = ("_parameters", "_buffers", "_modules")


class Captures:
    """Walks globals, closures, defaults, attributes and items, from a function or another value.

    `fingerprint` is equal for two walks exactly when they found the same, by type and bits. `unchanged()`
    says quickly that nothing has been replaced since; if something has, it may still be equal.

    An attribute of a class or module counts only if some code mentions its name. Values that meet in one
    kernel read each other's attributes, so their walks share one set of `mentioned` names.
    """

    def __init__(self, root: Any, mentioned: set[str] | None = None) -> None:
        self._walk = _Walk(root, set() if mentioned is None else mentioned)
        self.fingerprint: Hashable = _Fingerprint(self._walk.tokens)

    @functools.cached_property
    def unchanged(self) -> Callable[[], bool]:
        names = {"is_": operator.is_, "entries": _entries, "attributes": objects.attributes}
        names |= self._walk.operands
        exec(
            "def unchanged():\n"
            f" try: return {' and '.join(self._walk.guards) or True}\n"
            " except (LookupError, ValueError, AttributeError): return False",
            names,
        )
        return names["unchanged"]  # type: ignore[return-value]


class _Fingerprint:
    """A tuple that is hashed only once."""

    def __init__(self, tokens: list[Any]) -> None:
        self.tokens = tuple(tokens)
        self.hash = hash(self.tokens)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fingerprint) and self.tokens == other.tokens


def _entries(mapping: Any) -> list[Any]:
    return [*mapping, *mapping.values()]


class _Attribute(NamedTuple):
    """One that is put off until it is known whether any code mentions its name."""

    name: str
    follow: Callable[[], None]
    line: Line | None
    always: bool  # libraries read the attributes of instances unnamed, as `dataclasses.asdict` does


class _Walk:
    def __init__(self, root: Any, mentioned: set[str]) -> None:
        self.tokens: list[Any] = []
        self.guards: dict[str, None] = {}  # Python expressions over the names in `operands`
        self.operands: dict[str, Any] = {}
        self.seen: dict[int, tuple[int, Any]] = {}
        self.mentioned = set(mentioned)
        self.waiting: list[_Attribute] = []
        self.line: Line | None = None  # where the thing in hand is read
        self.surely_read = True  # an object may well hold arrays that the kernel has no use for
        self.pending: collections.deque[tuple[Any, Line | None]] = collections.deque([(root, None)])
        while self.pending:
            while self.pending:
                thing, self.line = self.pending.popleft()
                self._visit(thing)
            self._resume(lambda attribute: attribute.name in self.mentioned)
            if not self.pending:
                self.surely_read = False
                self._resume(lambda attribute: attribute.always or "getattr" in self.mentioned)
        mentioned |= self.mentioned
        self._guard(f"len({{0}}) == {len(self.mentioned)}", mentioned)

    def _resume(self, is_due: Callable[[_Attribute], bool]) -> None:
        waiting, self.waiting = self.waiting, []
        for attribute in waiting:
            if is_due(attribute):
                self.line = attribute.line
                self.tokens.append(attribute.name)
                attribute.follow()
            else:
                self.waiting.append(attribute)

    def _follow(self, *things: Any) -> None:
        self.tokens.append(len(things))
        self.pending += ((thing, self.line) for thing in things)

    def _guard(self, template: str, *operands: Any) -> None:
        """The operands are passed by name, so none of the user's text becomes code."""
        names = [f"_{id(operand)}" for operand in operands]
        self.operands.update(zip(names, operands, strict=True))
        self.guards[template.format(*names)] = None

    def _guard_items(self, items: list[Any], template: str, holder: Any) -> None:
        self._guard(f"len(now := {template}) == {len(items)} and all(map(is_, now, {{1}}))", holder, items)

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if kind in _PLAIN:
            self.tokens += kind, thing
        elif kind is float:
            self.tokens += kind, struct.pack("d", thing)
        elif isinstance(thing, np.generic):
            self.tokens += kind, thing.tobytes()
        elif isinstance(thing, Number):
            self.tokens.append(Identity(thing))
        elif id(thing) in self.seen:
            self.tokens += "again", self.seen[id(thing)][0]
        else:
            if not isinstance(thing, tuple):
                self.seen[id(thing)] = len(self.seen), thing
            self._visit_object(thing)

    def _visit_object(self, thing: Any) -> None:
        if _is_array(thing):
            self._visit_array(thing)
        elif isinstance(thing, FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, ModuleType | type):
            self._visit_namespace(thing)
        else:
            self._follow(type(thing))
            self._visit_items(thing)
            if has_own_state(thing):
                self._visit_attributes(thing)
            for store in _stores(thing)[has_own_state(thing) :]:
                self._await_mentions(store)

    def _visit_array(self, thing: Any) -> None:
        if self.surely_read and not (self.line and is_installed(self.line.file)):
            raise CompileError(
                f"The kernel reads an array ({type(thing).__name__}) from outside. Pass it as an argument, "
                "or make it a tuple if it is a small table of constants.",
                *filter(None, [self.line]),
            )
        self.tokens.append(Identity(thing))

    def _visit_items(self, thing: Any) -> None:
        if isinstance(thing, tuple | frozenset):
            self._follow(*thing)
        elif isinstance(thing, list | set | collections.deque):
            self._guard_items(list(thing), "{0}", thing)
            self._follow(*thing)
        elif isinstance(thing, dict | MappingProxyType):
            self._guard_items(_entries(thing), "entries({0})", thing)
            self._follow(*_entries(thing))
        elif isinstance(thing, bytearray | memoryview | array.array):
            self._guard("bytes({0}) == {1}", thing, bytes(thing))
            self._follow(bytes(thing), memoryview(thing).format)
        elif isinstance(thing, _WRAPPERS):
            self._follow(*(getattr(thing, name, None) for name in _WRAPPED))
        elif isinstance(thing, weakref.ref):
            self._follow(thing())
        elif isinstance(thing, int | float | complex | str):
            self.tokens.append(repr(thing))
        elif not has_own_state(thing):
            # An object of a library: a builtin, a cached function, a Fraction.
            owner = getattr(thing, "__self__", None)
            self._follow(owner, getattr(thing, "__wrapped__", None))
            if dataclasses.is_dataclass(thing):  # one of the library's may hold the user's function
                self._follow(*filter(callable, objects.attributes(thing).values()))
            by_value = isinstance(thing, Hashable) and type(thing).__eq__ is not object.__eq__
            self.tokens.append(thing if by_value else Identity(thing))

    def _visit_attributes(self, thing: Any) -> None:
        own = objects.attributes(thing)
        self._guard("type({0}) is {1}", thing, type(thing))
        in_dict = own.keys() == getattr(thing, "__dict__", {"": None}).keys()
        self._guard_items(
            _entries(own), "entries({0}.__dict__)" if in_dict else "entries(attributes({0}))", thing
        )
        for name, value in own.items():
            self.waiting.append(_Attribute(name, functools.partial(self._follow, value), self.line, True))

    def _visit_namespace(self, space: Any) -> None:
        self.tokens.append(Identity(space))
        if is_frozen(space.__module__ if isinstance(space, type) else space.__name__):
            return
        namespace = vars(space)
        self._guard(f"len({{0}}) == {len(namespace)}", namespace)
        self._await_mentions(namespace)
        if isinstance(space, type):
            self._follow(type(space), *space.__bases__)
        for name, value in list(namespace.items()):
            # Python calls special methods, and cubejit those of structs, without the user's code naming them.
            implicit = name.startswith("__") or hasattr(space, objects.STRUCT_MARK)
            if implicit and isinstance(value, FunctionType | property):
                self._read_item(namespace, name)

    def _await_mentions(self, namespace: Any) -> None:
        for name in list(namespace):
            if isinstance(name, str) and not name.startswith("__"):
                read = functools.partial(self._read_item, namespace, name)
                self.waiting.append(_Attribute(name, read, self.line, False))

    def _read_item(self, namespace: Any, name: str, steps: tuple[Step, ...] = ()) -> None:
        value = namespace.get(name, UNBOUND)
        self._guard("{1} not in {0}" if value is UNBOUND else "{0}[{1}] is {2}", namespace, name, value)
        self._read_steps(value, steps)

    def _read_steps(self, value: Any, steps: tuple[Step, ...]) -> None:
        """For `config.size` or `config["size"]`, only that part counts, not all of `config`."""
        for step in steps:
            if isinstance(step, str) and _is_plain_attribute(value, step):
                self._guard("getattr({0}, {1}) is {2}", value, step, value := getattr(value, step))
            elif isinstance(step, tuple) and _is_plain_item(value, step[0]):
                self._guard("{0}[{1}] is {2}", value, step[0], value := value[step[0]])
            else:
                break
        self._follow(value)

    def _visit_function(self, function: FunctionType) -> None:
        if is_helper(function):
            self.tokens.append("helper")
            self._follow(function.__wrapped__)  # type: ignore[attr-defined]
        else:
            self._visit_code(function)
        self._await_mentions(vars(function))

    def _visit_code(self, function: FunctionType) -> None:
        code = function.__code__
        self.tokens += code, code.co_filename
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_frozen(function.__globals__.get("__name__")):
            self._follow(*(objects.parts(cell)[0] for cell in cells.values()), function.__defaults__)
            return
        self.line = Line(code.co_filename, code.co_firstlineno)
        self._guard("{0}.__code__ is {1}", function, code)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._guard(f"{{0}}.{name} is {{1}}", function, defaults)
            self._follow(defaults)
        names = names_in(code)
        if is_installed(code.co_filename):
            # Libraries say `getattr` and import everywhere, and to follow that would walk all of them.
            self.mentioned |= names.mentioned - {"getattr"}
        else:
            self.mentioned |= names.mentioned
            self._read_indirectly(function.__globals__, names)
        for (is_global, name, steps), number in names.reads.items():
            self.line = Line(code.co_filename, number)
            if is_global:
                self._read_item(function.__globals__, name, steps)
            elif (value := objects.parts(cells[name])[0]) is UNBOUND:
                self._guard("{0}({1})[0] is {2}", objects.parts, cells[name], value)
            else:
                self._guard("{0}.cell_contents is {1}", cells[name], value)
                self._read_steps(value, steps)

    def _read_indirectly(self, namespace: dict[str, Any], names: Names) -> None:
        """Through `import` statements and `globals()`."""
        for module in names.imports:
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name(module, namespace.get("__package__"))
                for each in dict.fromkeys([name, name.partition(".")[0]]):
                    self._read_item(sys.modules, each)
        if "globals" in names.globals:
            self._await_mentions(namespace)


def _is_array(thing: Any) -> bool:
    return any(hasattr(type(thing), protocol) for protocol in ("__dlpack__", "__cuda_array_interface__"))


def _is_plain_attribute(owner: Any, name: str) -> bool:
    """Whether reading the attribute runs no code and binds no method."""
    if isinstance(owner, ModuleType):
        return not is_frozen(owner.__name__) and name in vars(owner)
    if isinstance(owner, type) or _is_array(owner):
        return False
    in_class = getattr(type(owner), name, None)
    return any(name in store for store in _stores(owner)) and not hasattr(type(in_class), "__get__")


def _stores(thing: Any) -> list[dict[str, Any]]:
    """An instance's dict, then those in which a module of PyTorch keeps its tensors and children."""
    own = None if type(thing).__module__.startswith("cubejit.") else getattr(thing, "__dict__", None)
    if not isinstance(own, dict):
        return []
    return [own, *(own[name] for name in _TORCH_STORES if isinstance(own.get(name), dict))]


def _is_plain_item(owner: Any, key: Any) -> bool:
    if type(owner) in (list, tuple):
        return type(key) is int and -len(owner) <= key < len(owner)
    return type(owner) is dict and key in owner
