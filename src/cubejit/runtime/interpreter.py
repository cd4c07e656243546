"""The native function that replays tapes. It is the same for every kernel, so it is compiled once."""

import ctypes
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from cubejit.device.tape import FIRST_RESULT, WIDEST_CALL, Code, python_api

MISSED = object()  # what a replay returns when it gives up
MOST_STEPS = 1 << 14  # a replay keeps up to two words for each on the stack
# `otherwise` is the step at which a guard goes on if it fails, or 0.
STEP = np.dtype(
    [("number", "i8"), ("otherwise", "i8"), *((name, "u2") for name in ("code", *"abcd"))], align=True
)

_METH_FASTCALL = 0x80
_GIVE_UP_IF = "br i1 %.bad, label %give_up, label %.on\n.on:"


def _overflowing(operation: str) -> str:
    return f"""%.both = call {{i64, i1}} @llvm.{operation}.with.overflow.i64(i64 %.a, i64 %.b)
    %.result = extractvalue {{i64, i1}} %.both, 0
    %.bad = extractvalue {{i64, i1}} %.both, 1
    {_GIVE_UP_IF}"""


def _comparison(predicate: str) -> str:
    return f"%.holds = icmp {predicate} i64 %.a, %.b\n%.result = zext i1 %.holds to i64"


_C_CALL = """%.function = inttoptr i64 %number to ptr
    %.result = call i64 %.function(i64 %.a, i64 %.b, i64 %.c, i64 %.d)"""


def _wide_call() -> str:
    loads = "".join(
        f"%.place{n} = getelementptr i64, ptr %.words, i64 {n}\n%.word{n} = load i64, ptr %.place{n}\n"
        for n in range(WIDEST_CALL)
    )
    words = ", ".join(f"i64 %.word{n}" for n in range(WIDEST_CALL))
    return f"""%.words = inttoptr i64 %.a to ptr
    {loads}%.function = inttoptr i64 %number to ptr
    %.result = call i64 %.function({words})"""


# What each step does, in LLVM's language. Names that begin with a dot are the step's own.
_MEANINGS = {
    Code.COPY: "%.result = add i64 %.a, 0",
    Code.ADD: _overflowing("sadd"),
    Code.SUB: _overflowing("ssub"),
    Code.MUL: _overflowing("smul"),
    Code.DIV: f"""%.bad = icmp slt i64 %.b, 1
    {_GIVE_UP_IF}
    %.sign = ashr i64 %.a, 63
    %.positive = xor i64 %.a, %.sign
    %.quotient = udiv i64 %.positive, %.b
    %.result = xor i64 %.quotient, %.sign""",
    Code.SHIFT: "%.result = ashr i64 %.a, %.b",
    Code.AND: "%.result = and i64 %.a, %.b",
    Code.OR: "%.result = or i64 %.a, %.b",
    Code.MIN: "%.result = call i64 @llvm.smin.i64(i64 %.a, i64 %.b)",
    Code.MAX: "%.result = call i64 @llvm.smax.i64(i64 %.a, i64 %.b)",
    Code.LESS: _comparison("slt"),
    Code.EQUAL: _comparison("eq"),
    Code.SINGLE: """%.double = bitcast i64 %.a to double
    %.single = fptrunc double %.double to float
    %.bits = bitcast float %.single to i32
    %.result = zext i32 %.bits to i64""",
    Code.BIT_LENGTH: """%.zeros = call i64 @llvm.ctlz.i64(i64 %.a, i1 false)
    %.result = sub i64 64, %.zeros""",
    Code.STORE: """%.base = inttoptr i64 %.a to ptr
    %.place = getelementptr i8, ptr %.base, i64 %number
    store i64 %.b, ptr %.place
    %.result = add i64 0, 0""",
    Code.LOAD: """%.base = inttoptr i64 %.a to ptr
    %.place = getelementptr i8, ptr %.base, i64 %number
    %.result = load i64, ptr %.place""",
    Code.INPUT: """%.place = getelementptr i64, ptr %inputs, i64 %number
    %.result = load i64, ptr %.place""",
    Code.ADDRESS: """%.place = getelementptr i64, ptr %registers, i64 %number
    %.result = ptrtoint ptr %.place to i64""",
    Code.GUARD: """%.result = add i64 0, 0
    %.holds = icmp eq i64 %.a, %number
    br i1 %.holds, label %.on, label %otherwise
    .on:""",
    Code.CALL: f"""{_C_CALL}
    %.low = trunc i64 %.result to i32
    %.suspect = icmp eq i32 %.low, -1
    br i1 %.suspect, label %.ask, label %.on
    .ask:
    %.error = call ptr @PyErr_Occurred()
    %.bad = icmp ne ptr %.error, null
    br i1 %.bad, label %raised, label %.on
    .on:""",
    Code.WIDE_CALL: _wide_call(),
    Code.NEW: f"""{_C_CALL}
    %.bad = icmp eq i64 %.result, 0
    br i1 %.bad, label %raised, label %.on
    .on:
    %.top = load ptr, ptr %owned_top
    store i64 %.result, ptr %.top
    %.above = getelementptr i64, ptr %.top, i64 1
    store ptr %.above, ptr %owned_top""",
    Code.COMMIT: "store i1 true, ptr %committed\n%.result = add i64 0, 0",
    Code.BLOCKING_CALL: f"""%.thread = call ptr @PyEval_SaveThread()
    {_C_CALL}
    call void @PyEval_RestoreThread(ptr %.thread)""",
    Code.SKIP: """%.result = add i64 0, 0
    %.taken = icmp eq i64 %.a, 0
    %.skipped = select i1 %.taken, i64 %number, i64 0
    %.count = add i64 %.skipped, 1
    %.step = getelementptr %Step, ptr %step, i64 %.count
    %.into = getelementptr i64, ptr %into, i64 %.count
    store ptr %.step, ptr %next_step
    store ptr %.into, ptr %next_into""",
    Code.END: "%.result = add i64 %.a, 0\nbr label %launched\n.never:",
}


def _case(code: Code) -> str:
    meaning = _MEANINGS[code]
    operands = "".join(
        f"""%.{name}_field = getelementptr %Step, ptr %step, i64 0, i32 {place}
    %.{name}_narrow = load i16, ptr %.{name}_field
    %.{name}_number = zext i16 %.{name}_narrow to i64
    %.{name}_register = getelementptr i64, ptr %registers, i64 %.{name}_number
    %.{name} = load i64, ptr %.{name}_register
    """
        for place, name in enumerate("abcd", 3)
        if re.search(rf"%\.{name}\b", meaning)
    )
    text = f""".begin:
    {operands}{meaning}
    store i64 %.result, ptr %into
    br label %dispatch
    """
    return re.sub(r"(%|^\s*)\.(?=\w)", rf"\1{code.name}.", text, flags=re.MULTILINE)


def _text() -> str:
    """A METH_FASTCALL function, whose `self` begins with the first step's address and the capacity."""
    cases = " ".join(f"i16 {code.value}, label %{code.name}.begin" for code in Code)
    return f"""
    %Step = type {{i64, ptr, i16, i16, i16, i16, i16}}
    @missed = external global i8
    @exception = external global i8
    declare i64 @PyLong_AsLongLong(ptr)
    declare void @Py_IncRef(i64)
    declare ptr @PyErr_Occurred()
    declare i32 @PyErr_ExceptionMatches(i64)
    declare void @PyErr_Clear()
    declare void @Py_DecRef(i64)
    declare ptr @PyEval_SaveThread()
    declare void @PyEval_RestoreThread(ptr)
    declare {{i64, i1}} @llvm.sadd.with.overflow.i64(i64, i64)
    declare {{i64, i1}} @llvm.ssub.with.overflow.i64(i64, i64)
    declare {{i64, i1}} @llvm.smul.with.overflow.i64(i64, i64)
    declare i64 @llvm.ctlz.i64(i64, i1)
    declare i64 @llvm.smin.i64(i64, i64)
    declare i64 @llvm.smax.i64(i64, i64)

    define i64 @replay(ptr %self, ptr %inputs, i64 %input_count) {{
    %next_step = alloca ptr
    %next_into = alloca ptr
    %owned_top = alloca ptr
    %committed = alloca i1
    %items = getelementptr i8, ptr %self, i64 {tuple.__basicsize__}
    %first_item = load ptr, ptr %items
    %second_place = getelementptr ptr, ptr %items, i64 1
    %second_item = load ptr, ptr %second_place
    %first_step = call i64 @PyLong_AsLongLong(ptr %first_item)
    %capacity = call i64 @PyLong_AsLongLong(ptr %second_item)
    %registers = alloca i64, i64 %capacity
    %owned = alloca i64, i64 %capacity
    %first_into = getelementptr i64, ptr %registers, i64 {FIRST_RESULT}
    %start = inttoptr i64 %first_step to ptr
    store ptr %start, ptr %next_step
    store ptr %first_into, ptr %next_into
    store ptr %owned, ptr %owned_top
    store i1 false, ptr %committed
    br label %dispatch

    dispatch:
    %step = load ptr, ptr %next_step
    %into = load ptr, ptr %next_into
    %step_after = getelementptr %Step, ptr %step, i64 1
    %into_after = getelementptr i64, ptr %into, i64 1
    store ptr %step_after, ptr %next_step
    store ptr %into_after, ptr %next_into
    %number = load i64, ptr %step
    store i64 %number, ptr %registers
    %code_field = getelementptr %Step, ptr %step, i64 0, i32 2
    %code = load i16, ptr %code_field
    switch i16 %code, label %no_such_code [{cases}]
    no_such_code:
    unreachable
    {"".join(map(_case, Code))}
    otherwise:
    %otherwise_field = getelementptr %Step, ptr %step, i64 0, i32 1
    %other = load ptr, ptr %otherwise_field
    store ptr %other, ptr %next_step
    store ptr %into, ptr %next_into
    %is_last = icmp eq ptr %other, null
    br i1 %is_last, label %give_up, label %dispatch

    raised:  ; before the launch, Python's own path meets the same error and explains it
    %is_committed = load i1, ptr %committed
    %matches = call i32 @PyErr_ExceptionMatches(i64 ptrtoint (ptr @exception to i64))
    %is_interrupt = icmp eq i32 %matches, 0
    %passes_on = or i1 %is_committed, %is_interrupt
    br i1 %passes_on, label %finish, label %forget
    forget:
    call void @PyErr_Clear()
    br label %give_up
    give_up:
    %missed = ptrtoint ptr @missed to i64
    call void @Py_IncRef(i64 %missed)
    br label %finish
    launched:
    call void @Py_IncRef(i64 %END.a)
    br label %finish

    finish:
    %answer = phi i64 [0, %raised], [%missed, %give_up], [%END.a, %launched]
    br label %any_owned
    any_owned:
    %top = load ptr, ptr %owned_top
    %is_empty = icmp eq ptr %top, %owned
    br i1 %is_empty, label %return, label %release
    release:
    %below = getelementptr i64, ptr %top, i64 -1
    store ptr %below, ptr %owned_top
    %object = load i64, ptr %below
    call void @Py_DecRef(i64 %object)
    br label %any_owned
    return:
    ret i64 %answer
    }}"""


@cache
def _method() -> tuple[Any, ...]:
    """A PyMethodDef, then what it points to."""
    from cubejit.backends.cpu import jit

    objects = {"missed": id(MISSED), "exception": id(Exception)}
    library = jit.load(jit.assemble_once(_text(), jit.host_machine()), ["replay"], objects)
    name = ctypes.create_string_buffer(b"replay")
    return (ctypes.c_int64 * 4)(ctypes.addressof(name), library["replay"], _METH_FASTCALL, 0), name, library


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    python_api("PyCFunction_NewEx")
)


def bind(first_step: int, capacity: int, owner: object) -> Callable[..., Any]:
    """A function that replays tapes of fewer than `capacity` steps, which `owner` keeps alive."""
    method = _method()
    function: Callable[..., Any] = _new_function(method[0], (first_step, capacity, owner, method), None)
    return function
