"""What cannot keep its Python meaning is refused at the user's line: the one marked `# here`."""

import contextlib
import inspect
import io
import itertools
import math

import numpy as np
import pytest

import cubejit as cj

CASES = []
TABLE = np.arange(4)
SHARED = [0]
calls = 0


def refused(message):
    def register(function):
        CASES.append(pytest.param(function, message, id=function.__name__))

    return register


def compile_kernel(function):
    return cj.kernel(function)[1, 4].compile(np.zeros(8, np.float32), 3, target="sim")


@refused("`y` may be unassigned")
def assigned_in_one_arm(x, n):
    if n > 0:
        y = 1
    x[0] = y  # here


@refused("`y` may be unassigned")
def assigned_in_a_loop_that_may_not_run(x, n):
    for k in range(n):
        y = k
    x[0] = y  # here


@refused("`y` is a run-time f32 on one run-time path and None")
def number_or_none(x, n):
    y = None
    if n > 0:
        y = x[0]
    if y is None:  # here
        x[0] = 1


@refused("`t` is a Tensor on one run-time path and another")
def different_arrays(x, n):
    t = x
    if n > 0:
        t = cj.local(4, cj.f32)
    t[0] = 1  # here


@refused("length of a list changes inside run-time control flow")
def append_in_a_branch(x, n):
    items = []
    if n > 0:
        x[0] = 1
        items.append(x[cj.min(0, 1)])  # here
        x[1] = 2


@refused("length of a list changes")
def append_after_a_break(x, n):
    items = []
    for k in (1, 2):
        if n == k:
            break
        items.append(k)  # here


@refused("dict object changes")
def dict_item_in_a_loop(x, n):
    table = {"k": 0}
    for _ in range(n):
        table["k"] += 1  # here


@refused("Plain object changes")
def attribute_of_a_plain_object(x, n):
    class Plain:
        pass

    thing = Plain()
    while x[0] > 0:
        thing.seen = True  # here


@refused("global variable changes")
def global_in_a_branch(x, n):
    global calls
    if n:
        calls += 1  # here


@refused("count object changes")
def iterator_in_a_loop(x, n):
    numbers = itertools.count()
    for k in range(n):
        x[k] = next(numbers)  # here


@refused("ndarray object changes")
def array_in_a_loop(x, n):
    seen = np.zeros(2)
    for _ in range(n):
        seen[0] += 1  # here


@refused("chooses between list objects")
def change_through_a_chosen_alias(x, n):
    a, b = [0], [0]
    chosen = a if n else b  # here
    chosen[0] = 1
    x[0] = a[0]


@refused("chooses between list objects")
def change_in_a_row_with_a_run_time_index(x, n):
    rows = [[0], [0]]
    row = rows[n]  # here
    row[0] = 1
    x[0] = rows[0][0]


@refused("made outside the kernel")  # here
def run_time_value_in_a_global_list(x, n):
    SHARED[0] = n


@refused("Pass it as an argument")
def captured_array(x, n):
    x[0] = TABLE[1]  # here


def plain_with_a_branch(v):
    if v > 0:
        return v
    return 0


@refused("Decorate the function with @cj.func")
def branch_in_a_plain_function(x, n):
    x[0] = plain_with_a_branch(n)  # here


@refused("only a `for` statement")
def comprehension_of_run_time_length(x, n):
    x[0] = max([x[k] for k in range(n)])  # here


@refused("cj.Const")
def run_time_size(x, n):
    cj.local(n, cj.f32)  # here


@refused("cannot be a key")
def run_time_key(x, n):
    x[0] = {1: 2}[n]  # here


@refused("needs a number at compile time")
def function_without_a_version(x, n):
    x[0] = math.comb(n, 2)  # here


@refused("use `assert`")
def raise_in_a_branch(x, n):
    if n < 0:
        raise ValueError("negative")  # here


@refused("negative")
def caught_after_leaving_a_branch(x, n):
    with contextlib.suppress(ValueError):
        if n < 0:
            raise ValueError("negative")  # here


@refused("cannot leave `with`")
def return_through_finally(x, n):
    try:
        if n:  # here
            return
    finally:
        x[0] = 1


@refused("assertion failed: too small")
def static_assertion(x, n):
    assert cj.CUBE_DIM > 4, "too small"  # here


@refused("cannot return a value")  # here
def returns_a_value(x, n):
    return n


@refused("name 'missing' is not defined")
def unknown_name(x, n):
    x[0] = missing  # noqa: F821  # here


@refused("300 does not fit u8")
def literal_too_large(x, n):
    x[0] = cj.u8(n) + 300  # here


@refused("does not fit f16")
def float_literal_too_large(x, n):
    x[0] = cj.f16(n) * 1e6  # here


@refused("u64 and i32")
def unsigned_with_signed(x, n):
    x[0] = cj.u64(n) >= cj.u64(n) + cj.i32(n)  # here


@refused("`\\+` on bools")
def sum_of_bools(x, n):
    x[0] = (n > 0) + (n > 1)  # here


@refused("Write the cast: cj.i32")
def float_stored_as_integer(x, n):
    cj.local(1, cj.i32)[0] = x[0]  # here


@refused("Write the cast: cj.bool_")
def number_stored_as_bool(x, n):
    cj.local(1, cj.bool_)[0] = n  # here


@refused("index must be an integer")
def float_index(x, n):
    x[n / 2] = 1  # here


@refused("`&` needs integers")
def bits_of_a_float(x, n):
    x[0] = x[0] & 1  # here


@cj.func
def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


@refused("nested more than 300 deep")
def run_time_recursion(x, n):
    x[0] = factorial(n)  # here


@refused("recursion never end")
def endless_recursion(x, n):
    x[0] = factorial(-1)  # here


@refused("has not ended after")
def endless_loop(x, n):
    while True:  # here
        pass


@refused("more than 150,000 operations")
def too_much_unrolling(x, n):
    for _ in cj.unroll(range(10**9)):
        n = -n  # here


@refused("whether these are one object")
def identity_of_a_chosen_object(x, n):
    first, second = [1], [2]
    chosen = first if n > 0 else second
    x[0] = chosen is first  # here


@refused("whether these are one object")
def identity_of_a_chosen_tuple(x, n):
    first = 1, 2
    x[0] = (first if n > 0 else (3, 4)) is first  # here


@refused("`y` may be unassigned")
def catching_an_unassigned_name(x, n):
    if n > 0:
        y = 1
    try:
        x[0] = y  # here
    except NameError:
        x[0] = 0


@refused("chooses between list objects")
def replacing_the_list_that_a_loop_walks(x, n):
    items = [1, 2]
    for item in items:
        if item == n:  # here
            items = [3, 4]
        items[1] += 1


@refused("cannot be a key")
def a_refusal_inside_try(x, n):
    try:
        x[0] = {1: 5}[n]  # here
    except Exception:
        x[0] = 0


@refused("cannot be a key")
def a_refusal_inside_suppress(x, n):
    with contextlib.suppress(Exception):
        x[0] = {1: 5}[n]  # here


@refused("can only be printed")
def comparing_run_time_text(x, n):
    x[0] = str(n) == "3"  # here


@refused("cycle object changes")
def advancing_an_iterator_that_hides_its_position(x, n):
    signs = itertools.cycle([1, -1])
    next(signs), next(signs), next(signs)
    for k in range(n):
        x[k] = next(signs)  # here


@refused("generator object changes")
def advancing_a_generator_with_no_variables(x, n):
    def numbers():
        yield 1
        yield 2
        yield 3

    items = numbers()
    next(items)
    if n > 0:
        x[0] = items.send(None)  # here


@refused("function's attribute")
def changing_an_attribute_of_a_function(x, n):
    def function():
        pass

    function.calls = 0
    for _ in range(n):
        function.calls += 1  # here


@refused("StringIO object changes")
def writing_to_a_buffer(x, n):
    text = io.StringIO()
    for _ in range(n):
        text.write("x")  # here


@pytest.mark.parametrize(("function", "message"), CASES)
def test_is_refused_at_its_line(function, message):
    lines, first = inspect.getsourcelines(function)
    number, text = next((first + k, line) for k, line in enumerate(lines) if "# here" in line)
    with pytest.raises(cj.CompileError, match=message) as refusal:
        compile_kernel(function)
    assert f'File "{__file__}", line {number}\n    {text.strip()}' in str(refusal.value)
    assert SHARED == [0]


def test_an_error_in_a_helper_shows_each_call_innermost_first():
    @cj.func
    def inner(v):
        if v > 0:
            for _ in range(v):
                v = v.missing

    def outer(x, n):
        inner(n)

    with pytest.raises(cj.CompileError) as refusal:
        compile_kernel(outer)
    assert [str(line).split()[-1] for line in refusal.value.lines] == ["v.missing", "inner(n)"]


def test_nested_loops_are_not_traced_exponentially_often():
    @cj.func
    def nest(x, n, depth):
        total, k = 0, 0
        while k < n:
            total += nest(x, n, depth - 1) if depth else x[k]
            k += 1
        return total

    def kernel(x, n):
        x[0] = nest(x, n, 30)

    assert compile_kernel(kernel).ir.count("loop") >= 31
