"""The printer, and the verifier's refusals."""

import pytest

from cubejit.errors import Line
from cubejit.ir import Builder, Over, Program, Region, Value, ops
from cubejit.ir.dtypes import bool_, i32, i64
from cubejit.ir.printer import format_program
from cubejit.ir.verifier import verify


def counting():
    program = Program("count", Over(1, small=True))
    out = Builder(program.body, Line("/somewhere/count.py", 3))
    loop = out.op(ops.LOOP, out.const(0, i64), regions=[Region(args=[Value(i64)])])
    loop.add_result(i64)
    with out.inside(loop.regions[0]) as body:
        total = out.apply(ops.ADD, body.args[0], body.args[0])
        out.op(ops.REPEAT, out.const(False, bool_), total, total)
    out.op(ops.YIELD)
    return program, loop, total


def test_format():
    assert format_program(counting()[0]).splitlines() == [
        "kernel count on Over(rank=1, small=True)",
        "  %0: i64 = const 0  # count.py:3",
        "  %1: i64 = loop ^0 %0 as %2: i64",
        "    %3: i64 = add %2, %2  # count.py:3",
        "    %4: bool_ = const False",
        "    repeat %4, %3, %3",
        "  yield",
    ]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda loop, total: loop.args.append(total), "not in scope"),
        (lambda loop, total: setattr(total, "dtype", i32), "wrong result type"),
        (lambda loop, total: loop.add_result(i32), "should carry"),
        (lambda loop, total: loop.args.clear(), "arguments do not match"),
        (lambda loop, total: loop.regions[0].ops.append(total.op), "must end its region"),
    ],
)
def test_verifier(damage, complaint):
    program, *parts = counting()
    verify(program)
    damage(*parts)
    with pytest.raises(AssertionError, match=complaint):
        verify(program)
