"""Finding what a run-time loop carries from one iteration to the next."""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
from collections import Counter
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import objects, scopes
from cubejit.frontend.bytecode import names_in
from cubejit.frontend.joins import Join, Path, Place, Slot
from cubejit.frontend.origins import call_chain
from cubejit.frontend.primitives import truth
from cubejit.frontend.scopes import Body, Jump, Scope
from cubejit.frontend.snapshots import ForbiddenChangeError
from cubejit.frontend.trace import current
from cubejit.frontend.values import Scalar, is_const
from cubejit.ir import DType, Region, ops
from cubejit.ir.dtypes import bool_

MAX_RETRACES = 32
# A loop inside this many others is not traced again on its first visit. It leaves that to them, which all
# may have to anyway: so loops nested n deep are traced a few times n, and not n**2 / 2.
DEEP = 4


@dataclass
class Lesson:
    """What is known of a loop from the last time that the loop around it was traced.

    Without it, loops nested n deep would be traced 2**n times.
    """

    at_run_time: bool = False
    is_new: bool = True
    carried: dict[str, DType] = field(default_factory=dict)
    inner: dict[Any, Lesson] = field(default_factory=dict)
    visits: Counter[Any] = field(default_factory=Counter)  # of the loops inside, by their place

    @staticmethod
    def here() -> Lesson:
        trace = current()
        frames = traceback.walk_stack(sys._getframe())
        since_outer_loop = itertools.takewhile(lambda at: at[0].f_code is not Lesson.around.__code__, frames)
        calls = tuple(call_chain(reversed(list(since_outer_loop))))
        trace.visits[calls] += 1
        return trace.lessons.setdefault((calls, trace.visits[calls]), Lesson())

    def around(self, iteration: Body) -> Any:
        """Runs an iteration of this loop. The loops inside find their lessons here.

        Those at one place in the source go by their order, which says nothing once their number has changed.
        """
        trace = current()
        outer = trace.lessons, trace.visits
        trace.lessons, trace.visits = self.inner, Counter()
        try:
            return iteration()
        finally:
            trace.mix_ups += any(self.visits.get(at, count) != count for at, count in trace.visits.items())
            self.visits = Counter({**self.visits, **trace.visits})
            trace.lessons, trace.visits = outer


def trace_loop(
    scope: Scope, iteration: Body, lesson: Lesson, varying: dict[Place, DType], tests_first: bool
) -> None:
    """Traces the body, again and again, until what it hands on has the form of what it was given.

    It `tests_first` if an iteration may leave before it has changed anything.
    """
    trace, op = current(), scope.op
    varying |= _likely_to_vary(scope, lesson)
    paths = [Path(scope.watch(), None, op)]
    header = Join(paths, scope.names, varying)
    rewind = scopes.checkpoint()
    unsettled, mix_ups = trace.unsettled_loops, trace.mix_ups
    may_stay_unsettled = lesson.is_new and trace.loop_depth >= DEEP and not trace.settles_at_once
    lesson.is_new = False
    for _ in range(MAX_RETRACES):
        region = Region(args=header.new_values(None))
        op.regions, scope.paths = [region], []
        with scopes.entered(scope, region):
            header.install(region.args)
            repeats, failure = _trace_iteration(scope, iteration, lesson)
            if trace.mix_ups > mix_ups:  # its types may be too wide, and so may all that it taught
                lesson.inner, lesson.visits = {}, Counter()
                trace.mix_ups, trace.unsettled_loops = mix_ups, unsettled
                trace.settles_at_once = True  # or unsettled loops would cause the same again
                rewind()
                continue
            if repeats:
                paths = [*paths, Path(scope.watch(), None, trace.op(ops.YIELD))]
            trace.line = op.line
            if isinstance(failure, ArithmeticError | ValueError | IndexError):
                # As in `1 / count` before `count += 1`: what stopped the trace may not be a constant.
                varying = {(key, 0): bool_ for key in _assigned_cells(scope)} | varying
            joined = Join(paths, scope.names, varying)
            settled = joined.form() == header.form() and trace.unsettled_loops == unsettled
            if settled and failure:
                raise failure
        if settled:
            break
        if may_stay_unsettled and scope.paths and not failure:
            trace.unsettled_loops += 1
            if repeats and tests_first:  # then what it hands on can also leave it
                scope.paths.append(paths[-1])
            break
        header, trace.unsettled_loops = joined, unsettled
        rewind()
    else:
        raise CompileError("The form of this loop's variables is different in every iteration.")
    if repeats:
        joined.send(-1)
    joined.send(0)
    for (key, _), plan in joined.plans.items():
        if key in scope.names and isinstance(plan, Slot):
            lesson.carried[scope.names[key]] = plan.dtype
    scope.finish()


def _likely_to_vary(scope: Scope, lesson: Lesson) -> dict[Place, DType]:
    """The names that varied before, and whatever may be assigned and is a run-time value already."""
    pinned = {id(pin.thing) for pin in current().pins}
    assigned = _assigned_cells(scope)
    varying = {(key, 0): lesson.carried[name] for key, name in scope.names.items() if name in lesson.carried}
    for key, (thing, held) in scope.watch().contents.items():
        if objects.has_slots(thing) and (key in assigned or key not in scope.names) and key not in pinned:
            for k, x in enumerate(held):
                if _is_variable(x):
                    varying.setdefault((key, k), x.dtype)
    return varying


def _assigned_cells(scope: Scope) -> set[int]:
    pieces = [root.__code__ for root in scope.roots if isinstance(root, FunctionType)]
    assigned = {name for code in pieces for name in names_in(code).assigned}
    return {key for key, name in scope.names.items() if name in assigned}


def _is_variable(thing: Any) -> bool:
    return isinstance(thing, Scalar) and not is_const(thing)


def _trace_iteration(scope: Scope, iteration: Body, lesson: Lesson) -> tuple[bool, Exception | None]:
    """Says whether units get to the end of the body, and what stopped the trace if anything did."""
    trace = current()
    keep_going_if = functools.partial(_keep_going_if, scope)
    trace.loop_depth += 1
    try:
        return scopes.run_to_end(lambda: lesson.around(lambda: iteration(keep_going_if)))[0], None
    except ForbiddenChangeError:
        raise
    except Exception as error:
        # It may come from a value that was taken for a constant and has changed by now.
        return True, error
    finally:
        trace.loop_depth -= 1


def _keep_going_if(scope: Scope, condition: Any) -> None:
    trace, known = current(), truth(condition)
    way_out = Jump(scope.label or "")
    if known is False:
        raise scopes.PathEnded(way_out)
    if known is not True:
        stay, go = trace.op(ops.IF, known.value, regions=[Region(), Region()]).regions
        with trace.inside(stay):
            trace.op(ops.YIELD)
        with trace.inside(go):
            scopes.leave(way_out)
