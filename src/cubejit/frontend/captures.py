"""All that a function can read at compile time, and whether any of it has changed."""

import collections
import dis
import enum
import functools
import operator
import struct
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from cubejit.errors import CompileError, Line
from cubejit.frontend import objects
from cubejit.frontend.functions import is_helper
from cubejit.frontend.origins import is_frozen
from cubejit.frontend.values import Number
from cubejit.ir import DType

_PLAIN = frozenset({int, bool, str, bytes, type(None), DType})
_MISSING = objects.UNBOUND


class Captures:
    """Walks globals, closures, defaults, attributes and items, from a function or another value.

    `fingerprint` is equal for two walks exactly when they found the same, by type and bits. `unchanged()`
    says quickly that nothing has been replaced since; if something has, it may still be equal.
    """

    def __init__(self, root: Any) -> None:
        self._walk = _Walk(root)
        self.fingerprint: Hashable = _Fingerprint(self._walk.tokens)

    @functools.cached_property
    def unchanged(self) -> Callable[[], bool]:
        test = " and ".join(self._walk.guards) or "True"
        text = f"def unchanged():\n try: return {test}\n except (LookupError, ValueError, AttributeError): return False"
        namespace = {"is_": operator.is_, "chain": _keys_and_values, "attributes": objects.attributes}
        namespace.update(self._walk.operands)
        exec(text, namespace)
        return namespace["unchanged"]  # type: ignore[return-value]


class _Fingerprint:
    """A tuple that is hashed only once."""

    def __init__(self, tokens: list[Any]) -> None:
        self.tokens = tuple(tokens)
        self.hash = hash(self.tokens)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fingerprint) and self.tokens == other.tokens


class _Identity:
    """Equal only for one object, which it keeps alive."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.thing is other.thing


def _keys_and_values(mapping: Any) -> list[Any]:
    return [*mapping, *mapping.values()]


class _Walk:
    def __init__(self, root: Any) -> None:
        self.tokens: list[Any] = []
        self.guards: dict[str, None] = {}  # Python expressions over the names in `operands`
        self.operands: dict[str, Any] = {}
        self.seen: dict[int, int] = {}
        self.alive: list[Any] = []
        self.mentioned: set[str] = set()  # the attribute names in all the code that was met
        # Attributes that count only if some code mentions them: name, what to do then.
        self.waiting: list[tuple[str, Callable[[], None]]] = []
        self.pending: collections.deque[tuple[Any, Line | None]] = collections.deque([(root, None)])
        self.line: Line | None = None
        while self.pending:
            while self.pending:
                thing, self.line = self.pending.popleft()
                self._visit(thing)
            waiting, self.waiting = self.waiting, []
            for name, follow in waiting:
                if name in self.mentioned or "getattr" in self.mentioned:
                    follow()
                else:
                    self.waiting.append((name, follow))

    def _guard(self, template: str, *operands: Any) -> None:
        """The operands are passed by name, so none of the user's text becomes code."""
        names = [f"_{id(operand)}" for operand in operands]
        self.operands.update(zip(names, operands, strict=True))
        self.guards[template.format(*names)] = None

    def _follow(self, *things: Any) -> None:
        self.tokens.append(len(things))
        self.pending += ((thing, self.line) for thing in things)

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
            self.tokens.append(_Identity(thing))
        elif id(thing) in self.seen:
            self.tokens += "again", self.seen[id(thing)]
        else:
            if not isinstance(thing, tuple):
                self.seen[id(thing)] = len(self.seen)
                self.alive.append(thing)
            self._visit_object(thing)

    def _visit_object(self, thing: Any) -> None:
        if _is_array(thing):
            raise CompileError(
                f"The kernel reads an array ({type(thing).__name__}) from outside. Pass it as an argument, or "
                "make it a tuple if it is a small table of constants.",
                *filter(None, [self.line]),
            )
        if isinstance(thing, FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, ModuleType | type):
            self._visit_namespace(thing)
        else:
            self._follow(type(thing))
            self._visit_instance(thing)

    def _visit_instance(self, thing: Any) -> None:
        if isinstance(thing, tuple | frozenset):
            self._follow(*thing)
        elif isinstance(thing, list | set | collections.deque | bytearray | memoryview) or hasattr(
            thing, "typecode"
        ):
            self._guard("list({0}) == {1}" if hasattr(thing, "typecode") else "True", thing, list(thing))
            if not hasattr(thing, "typecode"):
                self._guard_items(list(thing), "{0}", thing)
            self._follow(*thing)
        elif isinstance(thing, dict) or type(thing).__name__ == "mappingproxy":
            self._guard_items(_keys_and_values(thing), "chain({0})", thing)
            self._follow(*_keys_and_values(thing))
        elif isinstance(thing, MethodType | property | staticmethod | classmethod | functools.partial):
            names = ["__self__", "__func__", "fget", "fset", "func", "args", "keywords"]
            self._follow(*(getattr(thing, name, None) for name in names))
        elif not _has_own_state(thing):
            self._visit_frozen(thing)
        if _has_own_state(thing):
            self._visit_attributes(thing)

    def _visit_frozen(self, thing: Any) -> None:
        """An object of a library: a builtin, a cached function, a Fraction."""
        owner = getattr(thing, "__self__", None)
        self._follow(None if isinstance(owner, ModuleType) else owner, getattr(thing, "__wrapped__", None))
        by_value = isinstance(thing, Hashable) and type(thing).__eq__ is not object.__eq__
        self.tokens.append(
            repr(thing) if isinstance(thing, complex) else thing if by_value else _Identity(thing)
        )

    def _visit_attributes(self, thing: Any) -> None:
        own = objects.attributes(thing)
        slotted = own.keys() != getattr(thing, "__dict__", {}).keys() or not hasattr(thing, "__dict__")
        self._guard_items(
            _keys_and_values(own), "chain(attributes({0}))" if slotted else "chain({0}.__dict__)", thing
        )
        self._guard("type({0}) is {1}", thing, type(thing))
        if isinstance(thing, int | float | str | enum.Enum):
            self.tokens.append(repr(thing))
        for name, value in own.items():
            self.tokens.append(name)
            if _is_array(value):
                # An object may well hold arrays that the kernel has no use for.
                self._when_mentioned(name, functools.partial(self._follow, value))
            else:
                self._follow(value)

    def _when_mentioned(self, name: str, action: Callable[[], None]) -> None:
        line = self.line

        def follow() -> None:
            self.line = line
            action()

        self.waiting.append((name, follow))

    def _visit_namespace(self, space: Any) -> None:
        self.tokens.append(_Identity(space))
        if is_frozen(space.__module__ if isinstance(space, type) else space.__name__):
            return
        self._follow(*getattr(space, "__bases__", ()))
        if isinstance(space, type):
            self._guard(f"len({{0}}) == {len(vars(space))}", vars(space))
        for name, value in list(vars(space).items()):
            read = functools.partial(self._read_item, vars(space), name)
            if not name.startswith("__"):
                self._when_mentioned(name, read)
            elif isinstance(space, type) and isinstance(value, FunctionType):
                read()

    def _read_item(self, namespace: Any, name: str, attributes: tuple[str, ...] = ()) -> None:
        value = namespace.get(name, _MISSING)
        self._guard("{1} not in {0}" if value is _MISSING else "{0}[{1}] is {2}", namespace, name, value)
        self.tokens.append(name)
        self._read_attributes(value, attributes)

    def _read_attributes(self, value: Any, attributes: tuple[str, ...]) -> None:
        """For `config.size`, only that attribute counts, not all of `config`."""
        if attributes and _is_plain_attribute(value, attributes[0]):
            inner = getattr(value, attributes[0])
            self._guard("getattr({0}, {1}) is {2}", value, attributes[0], inner)
            self._read_attributes(inner, attributes[1:])
        else:
            self._follow(value)

    def _visit_function(self, function: FunctionType) -> None:
        if is_helper(function):
            self.tokens.append("helper")
            self._follow(function.__wrapped__)  # type: ignore[attr-defined]
            return
        code = function.__code__
        self.tokens += code, code.co_filename
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_frozen(function.__globals__.get("__name__")):
            self._follow(*(objects.parts(cell)[0] for cell in cells.values()), function.__defaults__)
            return
        self._guard("{0}.__code__ is {1}", function, code)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._guard(f"{{0}}.{name} is {{1}}", function, defaults)
            self._follow(defaults)
        reads, mentioned = _reads(code)
        self.mentioned |= mentioned
        for (is_global, name, attributes), number in reads.items():
            self.line = Line(code.co_filename, number)
            if is_global:
                self._read_item(function.__globals__, name, attributes)
            elif (value := objects.parts(cells[name])[0]) is _MISSING:
                self._guard("{0}({1})[0] is {2}", objects.parts, cells[name], value)
            else:
                self._guard("{0}.cell_contents is {1}", cells[name], value)
                self._read_attributes(value, attributes)
        for name in list(vars(function)):
            self._when_mentioned(name, functools.partial(self._read_item, vars(function), name))


def _is_array(thing: Any) -> bool:
    protocols = ("__dlpack__", "__cuda_array_interface__")
    return any(hasattr(type(thing), protocol) for protocol in protocols)


def _has_own_state(thing: Any) -> bool:
    """Whether its attributes are the user's business."""
    holders = (SimpleNamespace, collections.UserDict, collections.UserList, collections.ChainMap)
    by_user = not is_frozen(type(thing).__module__) or type(thing).__name__ == "Namespace"
    return by_user or isinstance(thing, holders) or objects.is_struct(thing)


def _is_plain_attribute(owner: Any, name: str) -> bool:
    """Whether reading the attribute runs no code and binds no method."""
    if isinstance(owner, ModuleType):
        return not is_frozen(owner.__name__) and name in vars(owner)
    if isinstance(owner, type) or not _has_own_state(owner) or _is_array(owner):
        return False
    return name in getattr(owner, "__dict__", ()) and not hasattr(
        type(getattr(type(owner), name, None)), "__get__"
    )


Read = tuple[bool, str, tuple[str, ...]]  # whether the name is global, the name, the attributes read from it


@functools.lru_cache(4096)
def _reads(code: CodeType) -> tuple[dict[Read, int], set[str]]:
    """What code reads from outside, each with a line, and all the attribute names that it mentions."""
    reads: dict[Read, int] = {}
    for read, number in _own_reads(code):
        reads.setdefault(read, number)
    mentioned = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_reads, inner_mentioned = _reads(inner)
            mentioned |= inner_mentioned
            for read, number in inner_reads.items():
                if read[0] or read[1] in code.co_freevars:
                    reads.setdefault(read, number)
    return reads, mentioned


def _own_reads(code: CodeType) -> Iterator[tuple[Read, int]]:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for k, instruction in enumerate(instructions):
        is_global = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        is_free = instruction.opname.endswith("DEREF") and instruction.argval in code.co_freevars
        if is_global or (is_free and instruction.opname.startswith("LOAD")):
            attributes = []
            while instructions[k := k + 1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.append(instructions[k].argval)
            number = instruction.positions and instruction.positions.lineno
            yield (is_global, instruction.argval, tuple(attributes)), number or code.co_firstlineno
