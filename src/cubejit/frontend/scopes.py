"""Run-time regions, and the jumps that leave them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NoReturn

from cubejit.errors import CompileError
from cubejit.frontend import objects
from cubejit.frontend.joins import Join, Path
from cubejit.frontend.snapshots import Snapshot
from cubejit.frontend.trace import current
from cubejit.ir import Op, Region, Value, ops

MAX_DEPTH = 300
KERNEL = "kernel"  # the label of the outermost scope
CLEANUP = "cleanup"  # the label of the body of a `with`, or of a `try` that has a `finally`

Body = Callable[..., Any]  # a piece of the user's function; statements give a Jump or None


@dataclass
class Jump:
    """A `break`, `continue` or `return` on its way to the innermost scope with this label."""

    label: str
    result: Any = None


class Signal(BaseException):
    """Steers the tracer. It passes through the user's code, which must not catch it."""


class PathEnded(Signal):
    """No unit gets any further, except by `jump`, which is yet to be recorded."""

    def __init__(self, jump: Jump | None = None) -> None:
        self.jump = jump


@dataclass(eq=False)
class Scope:
    """An operation with regions that is being traced, and the paths that lead to its end."""

    op: Op
    label: str | None
    roots: Sequence[Any] = ()
    cells: Sequence[CellType] = ()
    names: dict[int, str] = field(default_factory=dict)
    consumed: Any = None
    snapshot: Snapshot | None = None  # a block takes it only when a run-time jump needs it
    paths: list[Path] = field(default_factory=list)

    @classmethod
    def around(cls, op: Op, label: str | None, *bodies: Any, roots: Sequence[Any] = ()) -> Scope:
        """A scope that watches all that these pieces of the user's function can reach."""
        cells, names = [], {}
        for body in filter(None, bodies):
            for name, cell in zip(body.__code__.co_freevars, body.__closure__ or (), strict=True):
                cells.append(cell)
                names[id(cell)] = name
        return cls(op, label, [*bodies, *roots, *(objects.parts(cell)[0] for cell in cells)], cells, names)

    def watch(self) -> Snapshot:
        if self.snapshot is None:
            self.snapshot = Snapshot(self.roots, self.cells, self.consumed)
        return self.snapshot

    def arrive(self, end: Op, result: Any = None) -> None:
        self.paths.append(Path(self.watch(), result, end))

    def finish(self) -> Any:
        """Joins the paths, and gives their result."""
        if not self.paths:
            raise PathEnded
        current().line = self.op.line
        join = Join(self.paths, self.names, {})
        for k in range(len(self.paths)):
            join.send(k)
        self.op.results = join.new_values(self.op)
        return join.install(self.op.results)


@contextmanager
def entered(scope: Scope, region: Region) -> Iterator[None]:
    trace = current()
    if sum(outer.snapshot is not None for outer in trace.scopes) > MAX_DEPTH:
        raise CompileError(
            f"Run-time control flow is nested more than {MAX_DEPTH} deep. A helper is inlined, so its "
            "recursion must end at compile time; otherwise write a loop."
        )
    trace.scopes.append(scope)
    try:
        with trace.inside(region):
            yield
    except Exception as error:
        if scope.snapshot or scope.paths:
            trace.failure = error
        raise
    finally:
        trace.scopes.pop()


def leave(jump: Jump) -> None:
    """Records that the units which get here take a jump."""
    trace = current()
    depth = max(k for k, scope in enumerate(trace.scopes) if scope.label == jump.label)
    target, crossed = trace.scopes[depth], trace.scopes[depth + 1 :]
    if any(scope.label == CLEANUP for scope in crossed):
        raise CompileError("A run-time break, continue or return cannot leave `with` or `try ... finally`.")
    # An older object that was changed on the way here counts even if nothing refers to it any more.
    changes = [scope.snapshot.changes() for scope in crossed if scope.snapshot]
    changed = [thing for outermost in changes[:1] for thing, _ in outermost.values()]
    end = trace.op(ops.EXIT, attr=target.op)
    if target.label == KERNEL:
        target.paths.append(Path(Snapshot(()), None, end))
        return
    if target.snapshot is None:
        target.roots = [*target.roots, *(thing for thing in changed if not isinstance(thing, CellType))]
    target.arrive(end, jump.result)


def run_to_end(body: Body) -> tuple[bool, Any]:
    """Traces the rest of a run-time region. Says whether units get to its end, and with what result."""
    try:
        result = body()
    except PathEnded as ended:
        if ended.jump:
            leave(ended.jump)
        return False, None
    if isinstance(result, Jump):
        leave(result)
        return False, None
    return True, result


def branch(condition: Value, then: Body | None, otherwise: Body | None, consumed: Any = None) -> Any:
    """Traces both arms of a run-time condition, and gives their joined result."""
    trace = current()
    op = trace.op(ops.IF, condition, regions=[Region(), Region()])
    scope = Scope.around(op, None, then, otherwise)
    scope.consumed = consumed
    snapshot = scope.watch()
    for region, arm in zip(op.regions, (then, otherwise), strict=True):
        with entered(scope, region):
            reached, result = run_to_end(arm) if arm else (True, None)
            if reached:
                scope.arrive(trace.op(ops.YIELD), result)
            snapshot.restore()
    return scope.finish()


def new_block() -> Op:
    """An operation that joins the program only if a run-time jump leads to its end."""
    return Op(ops.BLOCK, [], [], current().line, regions=[Region()])


def block(scope: Scope, body: Body) -> Any:
    """Traces code that jumps may leave. Gives its result, or a compile-time jump to somewhere else."""
    trace = current()
    outer, (inner,) = trace.region, scope.op.regions
    try:
        with entered(scope, inner):
            try:
                outcome = body()
            except PathEnded as ended:
                if not scope.paths:
                    raise
                if ended.jump:
                    leave(ended.jump)
            else:
                ours = isinstance(outcome, Jump) and outcome.label == scope.label
                if not scope.paths:
                    return outcome.result if ours else outcome
                leave(outcome or Jump(scope.label or ""))
    finally:
        outer.ops += [scope.op] if scope.paths else inner.ops
    return None if scope.label == KERNEL else scope.finish()


@contextmanager
def cleanup() -> Iterator[None]:
    with entered(Scope(new_block(), CLEANUP), current().region):
        yield


def checkpoint() -> Callable[[], None]:
    """Gives a function that forgets everything recorded from now on."""
    trace = current()
    region, size, steps, failure = trace.region, trace.size, trace.steps, trace.failure
    lists: list[list[Any]] = [
        region.ops,
        trace.pins,
        trace.freed,
        trace.accumulators,
        *(scope.paths for scope in trace.scopes),
    ]
    lengths = [len(items) for items in lists]
    snapshots = [(scope, scope.snapshot) for scope in trace.scopes]

    def rewind() -> None:
        trace.size, trace.failure = size, failure
        trace.take_back_steps(steps)
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]
        for scope, snapshot in snapshots:
            scope.snapshot = snapshot

    return rewind


def is_conditional() -> bool:
    """Whether it depends on run-time values which units get here."""
    return any(scope.snapshot or scope.paths for scope in current().scopes)


def run_kernel(body: Body) -> None:
    """Traces a kernel's body inside the scope that `terminate` leaves."""
    block(Scope(new_block(), KERNEL), body)


def terminate() -> NoReturn:
    """Ends the unit, from the kernel or from any helper."""
    current()
    raise PathEnded(Jump(KERNEL))
