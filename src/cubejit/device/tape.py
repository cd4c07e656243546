"""Records how a launch read its arguments, so that native code can do the same for the next one.

The code that inspects arguments is written once, on `Ref` (an object) and `Word` (an integer). They compute
as usual and leave each step on a tape. Whenever that code decides by a value, the tape gets a guard.
A replay whose guards all hold has therefore taken the same decisions and passed the same checks.
"""

from __future__ import annotations

import array
import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

HEADER = object.__basicsize__  # where the fields of a CPython object begin
IMMEDIATE = 0  # the register that holds the current step's `number`
WIDEST_CALL = 16
FIRST_RESULT = 1  # step n leaves its result in register FIRST_RESULT + n


class Code(IntEnum):
    """What a step does with its operands a, b, c and d, and its number."""

    COPY = 0
    ADD = auto()  # these three give up on overflow
    SUB = auto()
    MUL = auto()
    DIV = auto()  # floors; by a positive number
    SHIFT = auto()  # to the right
    AND = auto()
    OR = auto()
    MIN = auto()
    MAX = auto()
    LESS = auto()
    EQUAL = auto()
    SINGLE = auto()  # the bits of a double, to those of the nearest float
    BIT_LENGTH = auto()  # of a number that is not negative
    LOAD = auto()  # the word at a + number
    STORE = auto()  # b, at a + number
    INPUT = auto()  # the replay's argument at this number
    ADDRESS = auto()  # of the register at this number
    GUARD = auto()  # goes on if a == number
    CALL = auto()  # the C function at this number; gives up if it raises
    WIDE_CALL = auto()  # one that does not raise, with the WIDEST_CALL words at a as its arguments
    NEW = auto()  # like CALL, for one that returns a new reference
    COMMIT = auto()  # the launch follows: from here on, what is raised reaches the caller
    BLOCKING_CALL = auto()  # the C function at this number, without the GIL
    SKIP = auto()  # that number of steps if a is zero
    END = auto()  # returns the object a


_MAY_GIVE_UP = frozenset({Code.GUARD, Code.ADD, Code.SUB, Code.MUL, Code.DIV})


class Step(NamedTuple):
    code: Code
    number: int = 0
    a: int = IMMEDIATE
    b: int = IMMEDIATE
    c: int = IMMEDIATE
    d: int = IMMEDIATE


@functools.cache
def python_api(name: str) -> int:
    """The address of a function of CPython."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


class Tape:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.kept: list[object] = []  # the objects whose addresses are in the steps
        self.replayable = True  # false once the launch does something that is not recorded
        self.is_dry = False  # whether C calls are only recorded, their work being done already
        self._committed = False
        self._known: dict[tuple[int, ...], int] = {}
        self._blocks: list[array.array[int]] = []
        self._answers: dict[Callable[[], Any], Any] = {}

    def add(self, code: Code, number: int = 0, *operands: int) -> int:
        """Appends a step and gives the register of its result."""
        assert not (self._committed and code in _MAY_GIVE_UP), "a replay could launch twice"
        self.steps.append(Step(code, number, *operands))
        return FIRST_RESULT + len(self.steps) - 1

    def once(self, code: Code, number: int = 0, *operands: int) -> int:
        """Like `add`, for a step that need not be repeated."""
        step = code, number, *operands
        return self._known.get(step) or self._known.setdefault(step, self.add(code, number, *operands))

    def register(self, value: Int | Ref) -> int:
        return self.once(Code.COPY, value) if isinstance(value, int) else value.register

    def word(self, value: Int) -> Word:
        return Word(self, self.register(value), peek(value))

    def input(self, place: int, value: object) -> Ref:
        return Ref(self, self.add(Code.INPUT, place), value)

    def constant(self, value: object) -> Ref:
        """An object that is the same at every replay."""
        self.kept.append(value)
        return Ref(self, self.register(id(value)), value)

    def load(self, address: Int, offset: int = 0) -> Word:
        value = ctypes.c_int64.from_address(peek(address) + offset).value
        return Word(self, self.add(Code.LOAD, offset, self.register(address)), value)

    def store(self, address: Word, offset: int, word: Word) -> None:
        ctypes.c_int64.from_address(address.value + offset).value = word.value
        self.add(Code.STORE, offset, address.register, word.register)

    def space(self, count: int) -> Word:
        """Like `block`, for words that start with no value and so cost a replay nothing."""
        self.add(Code.SKIP, count, self.register(0))
        return self.block([0] * count)

    def block(self, words: Sequence[Int | Ref]) -> Word:
        """The address of memory that holds `words` until the launch ends."""
        steps = [Step(Code.COPY, w) if isinstance(w, int) else Step(Code.COPY, 0, w.register) for w in words]
        return self._consecutive(steps, map(peek, words))

    def pointers(self, words: Sequence[Int], more: Sequence[Word] = ()) -> Word:
        """The address of an array that holds the address of each of `words`, then the addresses `more`."""
        first = self._store(map(peek, words))
        steps = [Step(Code.ADDRESS, self.register(word)) for word in words]
        steps += [Step(Code.COPY, 0, address.register) for address in more]
        return self._consecutive(steps, [*range(first, first + 8 * len(words), 8), *map(peek, more)])

    def call(self, function: Callable[..., Any], *args: Any) -> Ref:
        """Calls a Python function. It, and any argument but an integer or a `Ref`, is a constant."""
        return self._call(
            function(*(a.value if isinstance(a, Ref | Word) else a for a in args)), function, args
        )

    def ask(self, question: Callable[[], Any]) -> Any:
        """The pinned result of a function that answers alike throughout a launch, and so is called once."""
        if question not in self._answers:
            self._answers[question] = self.call(question).pin()
        return self._answers[question]

    def perform(self, function: Callable[..., None], *args: Int) -> None:
        """Commits, and calls a Python function that launches. A dry tape only records that."""
        self.commit()
        if not self.is_dry:
            function(*map(peek, args))
        self._call(None, function, args)

    def call_c(self, function: int, *args: Int | Ref) -> Word:
        """Calls a C function of words. One of at most four may raise."""
        value = self._run(ctypes.PYFUNCTYPE, function, args)
        if len(args) <= 4:
            return Word(self, self.add(Code.CALL, function, *map(self.register, args)), value)
        block = self.block([*args, *[0] * (WIDEST_CALL - len(args))])
        return Word(self, self.add(Code.WIDE_CALL, function, block.register), value)

    def call_blocking(self, function: int, *args: Int, failed: Callable[[int], None]) -> None:
        """Calls a C function, then `failed` with its C int status, unless that is 0.

        One of at most four arguments runs without the GIL.
        """
        if len(args) > 4:
            result = self.call_c(function, *args)
        else:
            value = self._run(ctypes.CFUNCTYPE, function, args)
            result = Word(self, self.add(Code.BLOCKING_CALL, function, *map(self.register, args)), value)
        status = result & 0xFFFFFFFF
        skip, known = len(self.steps), dict(self._known)
        self.add(Code.SKIP)
        self._call(None, failed, [status])
        self.steps[skip] = Step(Code.SKIP, len(self.steps) - skip - 1, status.register)
        self._known = known
        if status.value:
            failed(status.value)

    def commit(self) -> None:
        """Marks the point of no return, which no guard may follow: a replay that gives up starts anew."""
        self.add(Code.COMMIT)
        self._committed = True

    def new(self, value: object, function: str, *args: Int | Ref) -> Ref:
        """Records that a function of CPython makes `value`."""
        return Ref(self, self.add(Code.NEW, python_api(function), *map(self.register, args)), value)

    def _run(self, kind: Any, function: int, args: Sequence[Int | Ref]) -> int:
        return 0 if self.is_dry else int(_prototype(kind, len(args))(function)(*map(peek, args)))

    def _consecutive(self, steps: Sequence[Step], values: Iterable[int]) -> Word:
        """The results of consecutive steps lie side by side, so a replay uses them as an array."""
        first = FIRST_RESULT + len(self.steps)
        self.steps += steps
        return Word(self, self.add(Code.ADDRESS, first), self._store(values))

    def _store(self, values: Iterable[int]) -> int:
        self._blocks.append(array.array("q", values))
        return self._blocks[-1].buffer_info()[0]

    def _call(self, value: object, function: Callable[..., Any], args: Sequence[Any]) -> Ref:
        if isinstance(function, MethodType):  # made anew by each lookup, unlike its parts
            args, function = (function.__self__, *args), function.__func__
        callee, objects = self.constant(function), [self._object(arg) for arg in args]
        if len(objects) < 2:
            return self.new(
                value, ("PyObject_CallNoArgs", "PyObject_CallOneArg")[len(objects)], callee, *objects
            )
        return self.new(value, "PyObject_Vectorcall", callee, self.block(objects), len(objects), 0)

    def _object(self, arg: Any) -> Ref:
        if isinstance(arg, Word | int):
            return self.new(peek(arg), "PyLong_FromLongLong", arg)
        return arg if isinstance(arg, Ref) else self.constant(arg)


@functools.cache
def _prototype(kind: Any, arity: int) -> Any:
    return kind(ctypes.c_int64, *[ctypes.c_int64] * arity)


def _binary(
    code: Code, meaning: Callable[[int, int], int], swap: bool = False
) -> Callable[[Word, Int], Word]:
    def apply(self: Word, other: Int) -> Word:
        if isinstance(other, Word):
            number, register, given = 0, other.register, other.value
        else:
            number, register, given = int(other), IMMEDIATE, other
        operands = (register, self.register) if swap else (self.register, register)
        value = int(meaning(given, self.value) if swap else meaning(self.value, given))
        self.tape.replayable &= -(2**63) <= value < 2**63
        return Word(self.tape, self.tape.once(code, number, *operands), value)

    return apply


class Word:
    """A 64-bit integer. Comparisons give 0 or 1; `bool()` and `int()` guard the answer that they give."""

    __slots__ = ("register", "tape", "value")

    def __init__(self, tape: Tape, register: int, value: int) -> None:
        self.tape = tape
        self.register = register
        self.value = value

    __add__ = __radd__ = _binary(Code.ADD, operator.add)
    __sub__ = _binary(Code.SUB, operator.sub)
    __rsub__ = _binary(Code.SUB, operator.sub, swap=True)
    __mul__ = __rmul__ = _binary(Code.MUL, operator.mul)
    __floordiv__ = _binary(Code.DIV, operator.floordiv)
    __rfloordiv__ = _binary(Code.DIV, operator.floordiv, swap=True)
    __rshift__ = _binary(Code.SHIFT, operator.rshift)
    __and__ = __rand__ = _binary(Code.AND, operator.and_)
    __or__ = __ror__ = _binary(Code.OR, operator.or_)
    __lt__ = _binary(Code.LESS, operator.lt)
    __gt__ = _binary(Code.LESS, operator.lt, swap=True)
    __eq__ = _binary(Code.EQUAL, operator.eq)  # type: ignore[assignment]
    min = _binary(Code.MIN, min)
    max = _binary(Code.MAX, max)

    def __le__(self, other: Int) -> Word:
        return self < other + 1

    def __ge__(self, other: Int) -> Word:
        return self > other - 1

    def __ne__(self, other: Int) -> Word:  # type: ignore[override]
        return (self == other) == 0

    def __neg__(self) -> Word:
        return 0 - self

    def __mod__(self, other: Int) -> Word:
        if isinstance(other, int) and other.bit_count() == 1:
            return self & other - 1
        return self - self // other * other

    def __index__(self) -> int:
        self.tape.once(Code.GUARD, self.value, self.register)
        return self.value

    def __bool__(self) -> bool:
        if self.tape.steps[self.register - FIRST_RESULT].code in (Code.LESS, Code.EQUAL):
            return bool(int(self))
        return not int(self == 0)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __repr__(self) -> str:
        return repr(self.value)

    def bit_length(self) -> Word:
        return Word(self.tape, self.tape.once(Code.BIT_LENGTH, 0, self.register), self.value.bit_length())

    def single(self) -> Word:
        """Takes this as the bits of a double, and gives those of the nearest float."""
        with np.errstate(all="ignore"):
            bits = np.int64(self.value).view(np.float64).astype(np.float32).view(np.uint32)
        return Word(self.tape, self.tape.once(Code.SINGLE, 0, self.register), int(bits))


Int: TypeAlias = Word | int


class Ref:
    """A Python object. What is read from `value` directly must follow from something that was pinned."""

    __slots__ = ("register", "tape", "value")

    def __init__(self, tape: Tape, register: int, value: Any) -> None:
        self.tape = tape
        self.register = register
        self.value = value

    def pin(self) -> Any:
        """The object, which a replay must find to be the very same."""
        self.tape.kept.append(self.value)
        self.tape.once(Code.GUARD, id(self.value), self.register)
        return self.value

    def pin_type(self) -> Any:
        return Ref(self.tape, self.tape.once(Code.LOAD, HEADER - 8, self.register), type(self.value)).pin()

    def same(self, other: Ref) -> bool:
        return bool(self._address == other._address)

    @property
    def _address(self) -> Word:
        return Word(self.tape, self.register, id(self.value))

    def field(self, offset: int) -> Word:
        """A word of the object's C structure, counted in bytes from the end of its header."""
        return self.tape.load(self._address, HEADER + offset)

    def object_field(self, offset: int) -> Ref:
        pointer = self.field(offset)
        return Ref(self.tape, pointer.register, ctypes.cast(pointer.value, ctypes.py_object).value)

    def attr(self, name: str) -> Ref:
        key = self.tape.constant(sys.intern(name))
        return self.tape.new(getattr(self.value, name), "PyObject_GetAttr", self, key)

    def items(self) -> list[Ref]:
        """The items of what is known to be a tuple. Their number is pinned."""
        return [
            self.object_field(tuple.__basicsize__ - HEADER + 8 * place) for place in range(int(self.field(0)))
        ]

    def integer(self) -> Word:
        """Raises TypeError if this is no integer, and OverflowError past 64 bits."""
        return self.tape.call_c(python_api("PyLong_AsLongLong"), self)


def peek(value: Int | Ref) -> int:
    """The word that stands for a value in this launch, with no guard: for messages and unrecorded work."""
    if isinstance(value, Word):
        return value.value
    return id(value.value) if isinstance(value, Ref) else value


def div_ceil(a: Int, b: Int) -> Int:
    return (a + (b - 1)) // b


def least(a: Int, b: Int) -> Int:
    return a.min(b) if isinstance(a, Word) else b.min(a) if isinstance(b, Word) else min(a, b)


def greatest(a: Int, b: Int) -> Int:
    return a.max(b) if isinstance(a, Word) else b.max(a) if isinstance(b, Word) else max(a, b)
