"""Loops: at run time, or unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import messages, scopes
from cubejit.frontend.carrying import Lesson, trace_loop
from cubejit.frontend.objects import is_struct
from cubejit.frontend.primitives import apply, cast, truth
from cubejit.frontend.promotion import fits
from cubejit.frontend.scopes import Body, Jump, Scope
from cubejit.frontend.snapshots import ForbiddenChangeError, Snapshot
from cubejit.frontend.trace import current, step
from cubejit.frontend.values import is_const
from cubejit.ir import ops
from cubejit.ir.dtypes import index

UNROLLED_WHILE = 128  # a `while` with a compile-time condition runs at run time if it is longer


@dataclass(frozen=True)
class Counted:
    """What a run-time `for` walks: `item(k)` for each k in `range(start, stop, step)`."""

    start: Any
    stop: Any
    step: Any = 1
    item: Callable[[Any], Any] = lambda k: k
    _run_time = True

    def __iter__(self) -> NoReturn:
        raise CompileError(
            "The length of this is known only at run time, so only a `for` statement in a kernel or a "
            "@cj.func function can walk it."
        )

    @property
    def has_known_length(self) -> bool:
        return is_const([self.start, self.stop, self.step])

    def __bool__(self) -> Any:
        return self.includes(self.start)

    def includes(self, k: Any) -> Any:
        if isinstance(self.step, int):
            return k < self.stop if self.step > 0 else k > self.stop
        return ((self.step > 0) & (k < self.stop)) | ((self.step < 0) & (k > self.stop))

    def short_of_wrapping(self) -> Counted:
        """The same, ending early where another step would pass the end of `index`. Ranges mostly fold it."""
        stop, step, (least, greatest) = self.stop, self.step, index.limits
        if is_const(step) and (abs(step) == 1 or (is_const(stop) and least <= stop + step <= greatest)):
            return self
        stop = cast(stop, index)
        if not is_const(step) or step > 0:
            stop = apply(ops.MIN, stop, greatest - apply(ops.MAX, cast(step, index), cast(0, index)))
        if not is_const(step) or step < 0:
            stop = apply(ops.MAX, stop, least - apply(ops.MIN, cast(step, index), cast(0, index)))
        return replace(self, stop=stop)


def as_counted(iterable: Any) -> Counted | None:
    """How a run-time loop walks it; None if a loop over it is unrolled."""
    if isinstance(iterable, range):
        start, stop, step = iterable.start, iterable.stop, iterable.step
        if abs(step) == 1 or fits(stop + step, index):
            return Counted(start, stop, step)
        return Counted(0, len(iterable), 1, lambda k: start + k * step)
    if isinstance(iterable, Counted):
        return iterable
    if stands_in_for_tensor(iterable) and "__iter__" not in vars(type(iterable)):
        if not iterable.shape:
            raise CompileError("An array with no axes has no items to walk. Read it as x[()].")
        return Counted(0, iterable.shape[0], 1, iterable.__getitem__)
    return None


def stands_in_for_tensor(thing: Any) -> bool:
    is_ours = is_struct(thing) or getattr(thing, "_run_time", False)
    return is_ours and hasattr(thing, "shape") and hasattr(thing, "__getitem__")


@dataclass(frozen=True)
class Loop:
    """A loop statement. A label is None if no jump in the source has it."""

    body: Body
    orelse: Body | None = None
    break_label: str | None = None
    continue_label: str | None = None

    def for_each(self, iterable: Any) -> Jump | None:
        whole = as_counted(iterable)
        if whole is None:
            return self._breakable(lambda: self._unrolled(iterable), consumed=iterable)
        if truth(whole) is False:
            return self._else()
        counted = whole.short_of_wrapping()
        entered = truth(counted)
        counter = [counted.start]

        def iteration(keep_going_if: Callable[[Any], None]) -> Jump | None:
            # A loop that is sure to start tests at its end, so that what it assigns is assigned after it.
            if entered is not True:
                keep_going_if(counted.includes(counter[0]))
            if jump := self._iterate(counted.item(counter[0])):
                return jump
            counter[0] += counted.step
            if entered is True:
                keep_going_if(counted.includes(counter[0]))
            return None

        def trace(scope: Scope) -> None:
            trace_loop(scope, iteration, Lesson.here(), {(id(counter), 0): index}, entered is not True)
            if counted is not whole:
                finished = counted.includes(counter[0]) == whole.includes(counter[0])
                ok = truth((counted.stop == whole.stop) | finished)
                messages.check(ok, KernelError, "A range comes within one step of the limits of 64 bits.")

        return self._at_run_time(trace, roots=[counter, counted.item])

    def while_true(self, test: Body) -> Jump | None:
        def iteration(keep_going_if: Callable[[Any], None]) -> Jump | None:
            keep_going_if(test())
            return self._iterate()

        lesson = Lesson.here()
        if not lesson.at_run_time:
            start = Scope.around(scopes.new_block(), None, self.body, test).watch()
            rewind = scopes.checkpoint()
            try:
                return self._breakable(lambda: self._unrolled_while(test, start, lesson), test)
            except _NeedsRunTime:
                lesson.at_run_time = True
                rewind()
                start.restore()
        return self._at_run_time(lambda scope: trace_loop(scope, iteration, lesson, {}, False), test)

    def _unrolled(self, iterable: Iterable[Any]) -> Jump | None:
        for item in iterable:
            if jump := self._iterate(item):
                return jump
        return self._else()

    def _unrolled_while(self, test: Body, start: Snapshot, lesson: Lesson) -> Jump | None:
        trace = current()
        size, jumps, movable = trace.size, _recorded_jumps(), True
        for count in itertools.count():
            condition = truth(test())
            if condition is False:
                break
            if condition is not True:
                raise _NeedsRunTime
            # A run-time loop would begin with the same iteration, so it must not learn it all again.
            if jump := (self._iterate() if count else lesson.around(self._iterate)):
                return jump
            too_long = count >= UNROLLED_WHILE and trace.size > size
            if movable and (too_long or _recorded_jumps() > jumps):
                if _changes_only_slots(start):
                    raise _NeedsRunTime
                movable = False
        return self._else()

    def _iterate(self, *item: Any) -> Jump | None:
        step()
        if self.continue_label is None:
            return self.body(*item)  # type: ignore[no-any-return]
        scope = Scope.around(scopes.new_block(), self.continue_label, self.body, roots=item)
        return scopes.block(scope, lambda: self.body(*item))  # type: ignore[no-any-return]

    def _else(self) -> Jump | None:
        return self.orelse() if self.orelse else None

    def _breakable(self, code: Body, test: Body | None = None, consumed: Any = None) -> Jump | None:
        if self.break_label is None:
            return code()  # type: ignore[no-any-return]
        scope = Scope.around(scopes.new_block(), self.break_label, self.body, self.orelse, test)
        scope.consumed = consumed
        return scopes.block(scope, code)  # type: ignore[no-any-return]

    def _at_run_time(self, trace: Body, test: Body | None = None, roots: Sequence[Any] = ()) -> Jump | None:
        def loop(label: str | None) -> Jump | None:
            trace(Scope.around(current().op(ops.LOOP), label or "loop", self.body, test, roots=roots))
            return self._else()

        # `break` skips the `else`, so then it cannot share the loop's own exit.
        return self._breakable(lambda: loop(None), test) if self.orelse else loop(self.break_label)


class _NeedsRunTime(scopes.Signal):
    """A `while` loop cannot be unrolled after all."""


def _recorded_jumps() -> int:
    return sum(len(scope.paths) for scope in current().scopes)


def _changes_only_slots(start: Snapshot) -> bool:
    try:
        start.changes()
    except ForbiddenChangeError:
        return False
    return True
