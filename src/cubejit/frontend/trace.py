"""The state of a kernel that is being traced."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from cubejit.errors import CompileError, Line
from cubejit.frontend.origins import current_line
from cubejit.ir import Buffer, Builder, DType, Field, Op, Opcode, Program, Region, Value, dtypes, ops
from cubejit.targets import Target

if TYPE_CHECKING:
    from cubejit.frontend.carrying import Lesson
    from cubejit.frontend.joins import Pin
    from cubejit.frontend.scopes import Scope

MAX_OPERATIONS = 150_000
MAX_STEPS = 2_000_000

active: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current() -> Trace:
    trace = active.get()
    if trace is None:
        raise CompileError("This has a meaning only inside a kernel. Call it from a @cj.kernel function.")
    return trace


def step() -> bool:
    """Counts an iteration or a call of Python that runs at compile time."""
    if trace := active.get():
        trace.steps += 1
        if trace.steps > MAX_STEPS:
            refuse_as_endless()
    return True


def refuse_as_endless(_item: Any = None) -> NoReturn:
    raise CompileError(
        f"This runs at compile time, and has not ended after {MAX_STEPS:,} iterations and calls. "
        "For a run-time loop, write `for k in range(n)` in a kernel or a @cj.func function. "
        "Compute a large table before the launch."
    )


class Trace(Builder):
    """A builder that stamps each operation with the user's line that is running."""

    def __init__(self, program: Program, target: Target, line: Line, *, checked: bool, real: DType) -> None:
        super().__init__(program.body, line)
        self.program = program
        self.target = target
        self.checked = checked
        self.real = real
        self.size = self.steps = 0
        self.scopes: list[Scope] = []  # outermost first
        self.lessons: dict[Any, Lesson] = {}  # what tracing a loop taught, for when it is traced again
        self.loop_depth = 0
        self.unsettled_loops = 0  # recorded wrongly, so that a loop around them must be traced again
        self.settles_at_once = False  # however deep a loop is
        self.mix_ups = 0  # times that a loop may have been given the lesson of another
        self.visits: Counter[Any] = Counter()
        self.positions: dict[str, Value] = {}
        self.freed: list[Buffer] = []
        self.accumulators: list[Buffer] = []  # those of wgmma, which every wait must keep in place
        self.joined: dict[int, Any] = {}  # by id: objects that stand for a different one on each path
        self.pins: list[Pin] = []
        self.unassigned: dict[str, str] = {}  # why a name lost its value where paths joined
        self.shown: list[tuple[Value, Field]] = []  # run-time values in strings, with their formats
        self.failure: Exception | None = None  # left a run-time region, so catching it cannot help

    def op(self, code: Opcode, *args: Value, attr: Any = None, regions: Sequence[Region] = ()) -> Op:
        self.size += 1
        if self.size > MAX_OPERATIONS:
            raise CompileError(
                f"The kernel has more than {MAX_OPERATIONS:,} operations once it is unrolled and inlined. "
                "Use a run-time loop, `for k in range(n)`, for the longest repetition."
            )
        self.line = current_line(sys._getframe(1), self.line)
        op = Op(code, [*args], [], self.line, attr, [*regions])
        self.region.ops.append(op)
        return op

    def take_back_steps(self, steps: int) -> None:
        """Code that is traced again counts once. What was endless is not given the time a second time."""
        if self.steps <= MAX_STEPS:
            self.steps = steps

    def const(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        """A constant belongs to no region or program until `close_scopes` finds it in use."""
        return Op(ops.CONST, [], [], self.line, dtype.carrier.type(number)).add_result(dtype, lanes)

    def concrete(self, dtype: DType) -> DType:
        """The IR's type for a type of the language."""
        if dtype.weak:
            return self.real if dtype.is_float else dtypes.i64
        return dtype
