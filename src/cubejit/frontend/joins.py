"""Joining paths: one Python state that stands for the states at the ends of several."""

from __future__ import annotations

import functools
import itertools
import operator
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, FrameType
from typing import Any

from cubejit.errors import CompileError, Line
from cubejit.frontend import objects, primitives, promotion
from cubejit.frontend.objects import UNBOUND
from cubejit.frontend.origins import is_users_file
from cubejit.frontend.snapshots import Snapshot, alike, put_back, reachable
from cubejit.frontend.trace import current
from cubejit.frontend.values import Lanes, Scalar, Vector, is_number
from cubejit.ir import DType, Op, Region, Value

Place = tuple[int, int]  # an object's id and the number of its slot


class Path:
    """The Python state at the end of a path, and the operation there that carries values away."""

    def __init__(self, snapshot: Snapshot, result: Any, end: Op) -> None:
        trace = current()
        check_pins()
        self.snapshot = snapshot
        self.result = result
        self.region: Region = trace.region
        self.end = end
        self.changed = snapshot.changes()
        cells = [held for thing, held in snapshot.contents.values() if isinstance(thing, CellType)]
        self.new = reachable([result, *cells, *(held for _, held in self.changed.values())], snapshot.known)

    def parts(self, thing: Any) -> list[Any]:
        key = id(thing)
        entry = self.changed.get(key) or self.new.get(key) or self.snapshot.contents.get(key)
        return entry[1] if entry and objects.has_slots(thing) else objects.parts(thing)


@dataclass(eq=False)
class Slot:
    """A number that differs between the paths."""

    dtype: DType
    sources: Sequence[Any]

    @functools.cached_property
    def lanes(self) -> int:
        return primitives.lanes_of(*self.sources)

    def value_on(self, k: int) -> Value:
        """What the k-th path gives it."""
        value: Value = primitives.coerce(self.sources[k], self.dtype).value
        return value if value.lanes == self.lanes else primitives.pack([value] * self.lanes)


@dataclass(eq=False)
class Copy:
    """A new object that stands for a different one on each path."""

    sources: Sequence[Any]
    parts: list[Plan]

    @property
    def model(self) -> Any:
        return _model_of(self.sources)


@dataclass(eq=False)
class Keep:
    value: Any


Plan = Slot | Copy | Keep


class Join:
    """A plan for every slot that a path changed, and for the paths' results."""

    def __init__(self, paths: Sequence[Path], names: dict[int, str], varying: Mapping[Place, DType]) -> None:
        """`names` are those of cells. A number in a `varying` place gets a slot of at least that type."""
        self.paths = paths
        self.snapshot = paths[0].snapshot
        self.copies: dict[tuple[int, ...], Copy] = {}
        self.unsettled = {
            key
            for key, (_, held) in paths[0].new.items()
            if any(key in path.new and not alike(held, path.new[key][1]) for path in paths[1:])
        }
        self.plans: dict[Place, Plan] = {}
        forced: dict[int, dict[int, DType]] = defaultdict(dict)
        for (key, k), dtype in varying.items():
            forced[key][k] = dtype
        touched = set(forced).union(*(path.changed for path in paths))
        for key, (thing, before) in self.snapshot.contents.items():
            if key in touched or (self.unsettled and isinstance(thing, CellType)):
                self._plan_object(thing, before, names.get(key), forced[key])
        self.result = self._plan([path.result for path in paths], "The result")
        self.nodes = list(dict.fromkeys(_nodes([self.result, *self.plans.values()])))
        self.slots = [node for node in self.nodes if isinstance(node, Slot)]

    def _plan_object(
        self, thing: Any, before: list[Any], name: str | None, varying: dict[int, DType]
    ) -> None:
        rows = [path.parts(thing) for path in self.paths]
        in_doubt = range(len(before)) if self.unsettled else sorted(_differing(before, rows).union(varying))
        for k in in_doubt:
            plan = self._plan_slot(thing, k, [row[k] for row in rows], name, varying.get(k))
            if not (isinstance(plan, Keep) and plan.value is before[k]):
                self.plans[id(thing), k] = plan

    def _plan_slot(
        self, thing: Any, k: int, values: Sequence[Any], name: str | None, varying: DType | None
    ) -> Plan:
        if not isinstance(thing, CellType):
            return self._plan(values, objects.part_name(thing, k), varying)
        # A name that is never read again may hold anything, so only a read of it is refused.
        if any(value is UNBOUND for value in values):
            return Keep(UNBOUND)
        try:
            return self._plan(values, f"`{name}`", varying)
        except CompileError as conflict:
            current().unassigned[name or ""] = conflict.message
            return Keep(UNBOUND)

    def _plan(self, values: Sequence[Any], what: str, varying: DType | None = None) -> Plan:
        first = values[0]
        numbers = all(is_number(value) and not isinstance(value, Vector) for value in values)
        if all(objects.same(first, value) for value in values) and not (varying and numbers):
            if not self._leads_to_unsettled(first):
                return Keep(first)
        elif numbers and len({value.value.lanes for value in values if isinstance(value, Lanes)}) <= 1:
            return Slot(_variable_type(values, varying), values)
        key = tuple(map(id, values))
        if key not in self.copies:
            columns = zip(*self._parts_of_each(values, what), strict=True)
            self.copies[key] = Copy(values, [self._plan(column, what) for column in columns])
        return self.copies[key]

    def _parts_of_each(self, values: Sequence[Any], what: str) -> list[list[Any]]:
        rows: list[list[Any]] = []
        model = _model_of(values)
        for path, value in zip(self.paths, values, strict=True):
            if isinstance(model, Vector) and is_number(value):
                # A scalar stands for all the lanes.
                rows.append(path.parts(value) if isinstance(value, Vector) else [value])
                continue
            if objects.has_slots(value) or objects.is_record(value):
                rows.append(path.parts(value))
                if objects.outline(value) == objects.outline(model) and len(rows[-1]) == len(rows[0]):
                    continue
            other = next((v for v in (value, *values) if v is not values[0]), value)
            first, second = primitives.describe(values[0]), primitives.describe(other)
            raise CompileError(
                f"{what} is {first} on one run-time path and {'another' if first == second else second} on "
                "another. Only numbers, and tuples, lists, structs and views of the same array that have "
                "the same form, can depend on a run-time condition. Use each inside its own branch."
            )
        return rows

    def _leads_to_unsettled(self, thing: Any) -> bool:
        """Whether it holds a new object that all paths have, but in different states."""
        return bool(self.unsettled) and not self.unsettled.isdisjoint(reachable([thing], self.snapshot.known))

    def form(self) -> list[Any]:
        """Equal for two joins whose slots correspond one to one."""
        number = {node: n for n, node in enumerate(self.nodes)}
        return [
            [(place, number[plan]) for place, plan in self.plans.items()],
            [
                (node.dtype, node.lanes) if isinstance(node, Slot) else [number[part] for part in node.parts]
                for node in self.nodes
                if not isinstance(node, Keep)
            ],
        ]

    def send(self, k: int) -> None:
        """Makes the end of the k-th path carry its value for every slot."""
        path, region = self.paths[k], Region()
        with current().inside(region):
            path.end.args = [slot.value_on(k) for slot in self.slots]
        at = next(at for at in reversed(range(len(path.region.ops))) if path.region.ops[at] is path.end)
        path.region.ops[at:at] = region.ops

    def new_values(self, op: Op | None) -> list[Value]:
        return [Value(current().concrete(slot.dtype), slot.lanes, op) for slot in self.slots]

    def install(self, values: Sequence[Value]) -> Any:
        """Makes the Python state the joined one, with these values in the slots, and gives the result."""
        made: dict[Plan, Any] = {
            slot: (Lanes if Lanes in map(type, slot.sources) else Scalar)(value, slot.dtype)
            for slot, value in zip(self.slots, values, strict=True)
        }
        for node in self.nodes:
            if isinstance(node, Copy):
                made[node] = objects.rebuilt(node.model, [made[part] for part in node.parts])
            elif isinstance(node, Keep):
                made[node] = node.value
        current().joined |= {id(thing): thing for node, thing in made.items() if not isinstance(node, Keep)}
        self.snapshot.restore()
        put_back({key: entry for key, entry in self.paths[0].new.items() if key not in self.unsettled})
        for (key, k), plan in self.plans.items():
            objects.set_part(self.snapshot.contents[key][0], k, made[plan])
        self._pin_aliases({n: made[n] for n in self.nodes if isinstance(n, Copy)})
        return made[self.result]

    def _pin_aliases(self, made: dict[Copy, Any]) -> None:
        """A copy may change only if nothing else still refers to what it stands for."""
        copies = [copy for copy in made if objects.has_slots(copy.model)]
        uses = Counter(
            (k, id(source))
            for copy in copies
            for k, source in enumerate(copy.sources)
            if objects.has_slots(source)
        )
        live = _live_objects() if any(key in self.snapshot.known for _, key in uses) else {}
        trace = current()
        for copy in copies:
            aliases = [source for source in copy.sources if id(source) in live]
            if aliases or any(uses[k, id(source)] > 1 for k, source in enumerate(copy.sources)):
                trace.pins += [
                    Pin(thing, objects.parts(thing), trace.line) for thing in (made[copy], *aliases)
                ]


def _model_of(values: Sequence[Any]) -> Any:
    """The one whose form the others must have: a vector, if there is one."""
    return next((value for value in values if isinstance(value, Vector)), values[0])


def _differing(before: list[Any], rows: list[list[Any]]) -> set[int]:
    """The places where some row holds another object. In a long list they are few."""
    return {
        k for row in rows for k in itertools.compress(itertools.count(), map(operator.is_not, before, row))
    }


def _nodes(plans: Sequence[Plan]) -> Iterator[Plan]:
    """Each plan, after its parts."""
    for plan in plans:
        if isinstance(plan, Copy):
            yield from _nodes(plan.parts)
        yield plan


def _variable_type(values: Sequence[Any], least: DType | None) -> DType:
    with current().inside(Region()):
        operands = [primitives.operand(value) for value in values]
    types, literals = primitives.types_and_literals(operands)
    return promotion.variable_type([*types, least] if least else types, literals)


def _live_objects() -> Collection[int]:
    roots: list[Any] = []
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "trace_kernel":
        if is_users_file(frame.f_code.co_filename):
            roots += frame.f_locals.values()
            roots += [frame.f_globals.get(name) for name in frame.f_code.co_names]
        elif frame.f_code.co_name == "_unrolled":
            roots.append(frame.f_locals["iterable"])
        frame = frame.f_back
    return reachable(roots)


@dataclass
class Pin:
    """An object that must not change, since a run-time condition decides what else it is."""

    thing: Any
    parts: list[Any]
    line: Line


def unassigned_name(error: BaseException | None) -> str | None:
    """The variable that an error says has no value. A join may have taken it away."""
    match = re.search(r"variable '(\w+)'", str(error)) if isinstance(error, NameError) else None
    return match[1] if match else None


def check_pins() -> None:
    for pin in current().pins:
        if not alike(pin.parts, objects.parts(pin.thing)):
            raise CompileError(
                f"A run-time condition here chooses between {type(pin.thing).__name__} objects that have "
                "other names too, and one of them is changed afterwards. Make the change inside each "
                "branch, or choose between copies.",
                pin.line,
            )
