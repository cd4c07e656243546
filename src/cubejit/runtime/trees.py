"""Finds the arrays in the arguments of a host function, and makes the arguments anew with others."""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from cubejit.device.tape import Ref
from cubejit.runtime.forwarding import Forwarded, is_number
from cubejit.runtime.operands import Operand, find_operand

Rebuild = Callable[[Iterator[Any]], Any]  # takes the next replacement for each array
Root = Ref | tuple[Ref, ...]  # the second is `*args`


def keywords(mapping: Ref) -> dict[str, Ref]:
    """The items of a dict whose keys are strings. The keys are pinned."""
    if not mapping.field(0):  # its length
        return {}
    pairs = [pair.items() for pair in mapping.tape.call(_pairs, mapping).items()]
    return {mapping.tape.call(sys.intern, name).pin(): value for name, value in pairs}


def attributes(instance: Ref) -> dict[str, Ref]:
    """The fields of a dataclass, and any attributes beyond them, which would otherwise go stale."""
    names = [field.name for field in dataclasses.fields(instance.value)]
    if hasattr(instance.value, "__dict__") and instance.attr("__dict__").field(0) != len(names):
        return {name: instance.attr(name) for name in names} | keywords(instance.attr("__dict__"))
    return {name: instance.attr(name) for name in names}


def _pairs(mapping: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple(mapping.items())


class Tree:
    """Tuples, lists, dicts with string keys and dataclasses, taken apart on a tape.

    The numbers under the roots in `forwards` are rebuilt as `Forwarded`.
    """

    def __init__(self, roots: Mapping[str, Root], forwards: Container[str] = ()) -> None:
        self._forwards, self._replaced = forwards, 0
        self.operands: list[Operand] = []
        self.parameters: list[str] = []  # the root that holds each of `operands`
        self.others: list[tuple[str, Ref]] = []  # by root: the other leaves, and each dataclass's class
        self._rebuilds: dict[str, Rebuild] = {}
        for self._root, ref in roots.items():
            self._rebuilds[self._root] = self._walk(self._root, ref)

    def rebuilt(self, arrays: list[Any]) -> dict[str, Any]:
        remaining = iter(arrays)
        return {name: rebuild(remaining) for name, rebuild in self._rebuilds.items()}

    def _walk(self, name: str, ref: Root) -> Rebuild:
        if isinstance(ref, tuple):
            items = [self._walk(f"{name}[{place}]", item) for place, item in enumerate(ref)]
            return lambda arrays: tuple(rebuild(arrays) for rebuild in items)
        if operand := find_operand(name, ref):
            self.operands.append(operand)
            self.parameters.append(self._root)
            self._replaced += 1
            return next
        if self._root in self._forwards and is_number(ref):
            self._replaced += 1
            return lambda arrays: Forwarded(ref)
        count, value = self._replaced, ref.value
        parts, join = self._split(ref)
        rebuilds = [self._walk(f"{name}{path}", part) for path, part in parts.items()]
        if self._replaced == count:
            return lambda arrays: value
        return lambda arrays: join([rebuild(arrays) for rebuild in rebuilds])

    def _split(self, ref: Ref) -> tuple[dict[str, Ref], Callable[[list[Any]], Any]]:
        value = ref.value
        kind: Any = type(value)
        if kind is list or issubclass(kind, tuple):
            items = (ref if isinstance(value, tuple) else ref.tape.call(tuple, ref)).items()
            return {f"[{place}]": item for place, item in enumerate(items)}, getattr(kind, "_make", kind)
        if kind is dict and all(type(key) is str for key in value):
            named = keywords(ref)
            parts = {f"[{key!r}]": item for key, item in named.items()}
            return parts, lambda new: dict(zip(named, new, strict=True))
        if dataclasses.is_dataclass(kind):
            self.others.append((self._root, ref.tape.constant(kind)))
            named = attributes(ref)
            return {f".{name}": item for name, item in named.items()}, lambda new: _replaced(
                value, named, new
            )
        self.others.append((self._root, ref))
        return {}, list


class Call(Tree):
    """The arguments of a function, by parameter. `omit` names one that is supplied later."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Ref,
        kwargs: Ref,
        omit: str = "",
        forwards: Container[str] = (),
    ) -> None:
        signature = inspect.signature(function)
        signature = signature.replace(
            parameters=[p for name, p in signature.parameters.items() if name != omit]
        )
        try:
            self.bound = signature.bind(*args.items(), **keywords(kwargs))
        except TypeError as error:
            raise TypeError(f"{function.__name__}(): {error}") from None
        self._tape = args.tape
        super().__init__(
            {name: self._as_ref(given) for name, given in self.bound.arguments.items()}, forwards
        )

    def with_arrays(self, arrays: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        bound = inspect.BoundArguments(self.bound.signature, self.rebuilt(arrays))
        return bound.args, bound.kwargs

    def _as_ref(self, given: Root | dict[str, Ref]) -> Root:
        """Binding gathers `**kwargs`; this gathers them on the tape."""
        if isinstance(given, dict):
            return self._tape.call(_named, *(part for pair in given.items() for part in pair))
        return given


def together(*items: Any) -> tuple[Any, ...]:
    return items


def _named(*parts: Any) -> dict[str, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _replaced(original: Any, names: Iterable[str], values: list[Any]) -> Any:
    made = copy.copy(original)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(made, name, value)  # it may be frozen
    return made
