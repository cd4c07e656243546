"""What an adapter cannot do and the compiler cannot make up for."""

from collections.abc import Iterator

from cubejit.errors import CompileError
from cubejit.ir import Op, Program, ops
from cubejit.ir.dtypes import f64
from cubejit.targets import Target

_NEEDED_BY = {
    "f64": "this operation",
    "atomic64": "an atomic on 64 bits",
    "fence": "ordering accesses for other cubes",
    "progress": "a loop that waits for another unit",
}


def refuse_lacking(program: Program, target: Target) -> None:
    for op in program.body.walk():
        for feature in _needs(op):
            if not target.has(feature):
                raise CompileError(
                    f"{target.name} lacks the feature {feature!r}, which {_NEEDED_BY[feature]} needs. "
                    f"Test cj.target().has({feature!r}), and give such targets another path.",
                    op.line,
                )


def _needs(op: Op) -> Iterator[str]:
    if op.code is not ops.CONST and any(value.dtype is f64 for value in op.args + op.results):
        yield "f64"
    if op.code is ops.FENCE and op.attr != "cube":
        yield "fence"
    if op.code is ops.ATOMIC and op.attr.buffer.dtype.size == 8:
        yield "atomic64"
    if op.code is ops.LOOP and _polls(op):
        yield "progress"


def _polls(loop: Op) -> bool:
    """Whether a loop does nothing but read one place atomically, again and again."""
    inside = list(loop.regions[0].walk())
    changing = {*loop.regions[0].args, *(result for op in inside for result in op.results)}
    writes = [op for op in inside if op.code in (ops.ATOMIC, ops.STORE)]
    return bool(writes) and all(
        op.code is ops.ATOMIC and op.attr.kind == "load" and op.args[0] not in changing for op in writes
    )
