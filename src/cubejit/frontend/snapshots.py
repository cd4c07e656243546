"""Finding what a run-time region changed, by comparing what it can reach before and after."""

import functools
import operator
from collections.abc import Container, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import objects
from cubejit.frontend.objects import Identity

Contents = dict[int, tuple[Any, list[Any]]]  # by id: an object and what it held

_SMALL = 32
_PLAIN = frozenset({int, float, bool, str, tuple})


class ForbiddenChangeError(CompileError):
    @classmethod
    def to(cls, thing: Any) -> "ForbiddenChangeError":
        if isinstance(thing, list):
            what = "The length of a list"
        elif isinstance(thing, FunctionType):
            what = "A function's attribute or a global variable"
        else:
            what = f"A Python {type(thing).__name__} object"
        return cls(
            f"{what} changes inside run-time control flow, but Python runs that code only once, at compile "
            "time. Only local variables, the fields of a @cj.struct and the items of a list can change "
            "there. For a loop that runs at compile time, write `for k in cj.unroll(range(n))`."
        )


def reachable(roots: Iterable[Any], known: Container[int] = ()) -> Contents:
    """All that can be reached from the roots without passing a known object, in a repeatable order."""
    found: Contents = {}
    pending = list(roots)[::-1]
    while pending:
        thing = pending.pop()
        if type(thing) in objects.ATOMS or id(thing) in found or id(thing) in known:
            continue
        if type(thing) is tuple and len(thing) > _SMALL and _is_table(Identity(thing)):
            continue
        held = objects.contents(thing)
        found[id(thing)] = thing, held
        if not objects.ATOMS.issuperset(map(type, held)):
            pending += reversed(held)
    return found


@functools.lru_cache(64)
def _is_table(key: Identity) -> bool:
    """Whether a tuple holds only plain values, at any depth. Every region that can reach it asks."""
    pending = [key.thing]
    for items in pending:
        pending += [item for item in items if type(item) is tuple]
    return all(_PLAIN.issuperset(map(type, items)) for items in pending)


def alike(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and (
        all(map(operator.is_, before, after)) or all(map(objects.same, before, after))
    )


def put_back(contents: Contents) -> None:
    """Gives slots their recorded values again. Any other difference is refused."""
    for thing, before in contents.values():
        now = objects.contents(thing)
        if not alike(before, now):
            _require_slots(thing, before, now)
            for k, value in enumerate(before):
                if value is not now[k]:
                    objects.set_part(thing, k, value)


def _require_slots(thing: Any, before: list[Any], now: list[Any]) -> None:
    if not objects.has_slots(thing) or len(before) != len(now):
        raise ForbiddenChangeError.to(thing)


class Snapshot:
    """What the roots lead to. `cells` are watched too, but what they hold now counts as new.

    The region itself iterates over `consumed`, so iterators that only it leads to may advance.
    """

    def __init__(self, roots: Iterable[Any], cells: Iterable[CellType] = (), consumed: Any = None) -> None:
        self.known: Contents = {id(cell): (cell, objects.parts(cell)) for cell in cells}
        self.known |= reachable(roots, self.known)
        advancing = reachable([consumed], self.known)
        self.known |= advancing
        self.contents: Contents = {
            key: (thing, held)
            for key, (thing, held) in self.known.items()
            if not (isinstance(thing, tuple) or (key in advancing and isinstance(thing, Iterator)))
        }

    def changes(self) -> Contents:
        """The objects whose slots have changed. Any other change is refused."""
        changed: Contents = {}
        for key, (thing, before) in self.contents.items():
            now = objects.contents(thing)
            if not alike(before, now):
                _require_slots(thing, before, now)
                changed[key] = thing, now
        return changed

    def restore(self) -> None:
        put_back(self.contents)
