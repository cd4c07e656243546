"""Run-time control flow means what it means in Python."""

import enum
import math

import numpy as np
import pytest
from plain_python import assert_means_the_same

import cubejit as cj

A, B = (grid.ravel().astype(np.int32) for grid in np.meshgrid(np.arange(-4, 9), np.arange(-3, 8)))
CASES = []


def case(function):
    CASES.append(cj.func(function))
    return CASES[-1]


@case
def branches(a, b):
    if a < 0:
        kind = -1
    elif a == 0:
        kind = 0
    elif a < b:
        kind = b if b % 2 else a
    else:
        kind = 100
    return kind, a and b, a or b, not a, 0 <= a < b <= 5, (a > 0 and b > 0) or (a < 0 and not b > 0)


@case
def ranges_of_any_step(a, b):
    up = down = any_way = 0
    for k in range(a, b):
        up = up * 3 + k
    for k in range(a, b, -2):
        down = down * 3 + k
    for k in range(a, -b, b or 1):
        any_way = any_way * 3 + k
    for k in reversed(range(a, b, 3)):
        down = down * 2 + k
    for n, (j, k) in enumerate(zip(range(a), range(b, 20, 2), strict=False), 1):
        up += n * j * k
    return up, down, any_way, len(range(a, b, 2)), a in range(-2, b, 2), sum(range(a))


@case
def loops_with_exits(a, b):
    total = 0
    for i in range(8):
        if i == a:
            continue
        for j in range(i):
            if j == b:
                break
            if i * j == a + b:
                return -total, i
            total += i - j
        else:
            total += 1000
            if i == 6 and a > 6:
                break
    return total, i


@case
def while_loops(a, b):
    n, steps = abs(a) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        if steps > b + 10:
            break
    else:
        steps = -steps
    while True:
        last = n
        n += 3
        if n > b:
            break
    k = 0
    while k < 100_000:
        k += 7
        steps += a
    while (gap := a - b) > 0:
        a -= 2
    return steps, last, k, gap


@case
def unrolled_loops_with_exits(a, b):
    total = 0
    for k, weight in enumerate((3, 5, 7, 11)):
        if k == a:
            continue
        if k == b:
            break
        total += weight
    else:
        total = -total
    for k in cj.unroll(range(4)):
        if total > 20 - k:
            return k
    return total


@case
def compile_time_while(a, b):
    parts, size = [], 16
    while size:
        parts.append(a * size)
        size //= 2
    return sum(parts) + len(parts) + b


@case
def tuple_assignment(a, b):
    for _ in range(b):
        a, b = b, a + b
    (x, y), z = (a, b), a
    if a > b:
        x, y = y, x
    return a, b, x, y, z


class Color(enum.IntEnum):
    RED = 1
    BLUE = 5


@case
def matching(a, b):
    match a:
        case 0 | 2:
            first = 10
        case Color.BLUE:
            first = 11
        case n if n < b:
            first = n
        case _:
            first = -7
    match (a, b, "text"):
        case (0, 0, _):
            return first, 0
        case (x, 1 | 2 as y, str()) if x > y:
            return first, x * y
        case (_, -1, "other"):
            return first, -99
        case (3, *rest):
            return first, rest[0]
    color = Color.RED if a > b else Color.BLUE
    return first, 1 if color is Color.BLUE else 2


@cj.func
def first_divisor(n):
    for d in range(2, n):
        if n % d == 0:
            return d
    return n


@cj.func
def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


@case
def helpers_return_early(a, b):
    plain = lambda x: max(x, 0) + 1  # noqa: E731
    return first_divisor(a * b) + 100, power(a, 3), plain(a), (lambda x: x if x > 0 else -x)(b)


@case
def closures(a, b):
    count = 0

    def bump(by):
        nonlocal count
        if by > 0:
            count += by

    for k in range(b):
        bump(a - k)
    return count


@case
def assigned_on_the_only_path_that_goes_on(a, b):
    if a > 0:
        y = a * b
    else:
        return -1
    scratch = (a, b)
    for k in range(b):
        scratch = k
        y += scratch
    return y


@case
def membership_and_quantifiers(a, b):
    flag = a > b
    return (
        a in (1, 2, b),
        b not in {0, 3},
        any(x > 5 for x in (a, b)),
        all(x > 0 for x in (a, b, a - b)),
        all([a, b]),
        bool(flag) is True,
        (a, b) == (1, 2),
        (a, b) != (b, a),
        [a // 3, b] <= [1, a, 0],
        (a, b) in [(0, 0), (2, 1)],
        *max((a // 3, 0), (b // 3, 1)),
    )


@case
def a_variable_widens(a, b):
    x = 2
    if a > 0:
        x = 2.75
    total = 0
    for k in range(b):
        total += k / 2
    return x, total


@case
def a_value_taken_for_a_constant_cannot_fail(a, b):
    n, total = 1, 0.0
    for k in range(b):
        if k:
            total += 8 // (n - 1)
        n += 1
    return total


@case
def generators_over_run_time_ranges(a, b):
    seen = [0]

    def see(k):
        seen[0] += 1
        return k * b

    total, greatest = sum(see(k) for k in range(a)), max((see(k) for k in range(1, a)), default=-9)
    return total, greatest, any(see(k) > 5 for k in range(a)), seen[0]


@case
def ranges_as_values(a, b):
    return 1 if range(a, b) else 0, sum(u * v for u, v in zip((1, 2, 3), range(a), strict=False))


@case
def counters_near_the_limits(a, b):
    count = 0
    for k in range(2**63 - 12, 2**63 - 1, 5):
        count += k % 100
    for k in range(-(2**63) + 3, -(2**63), -2):
        count += k % 100
    for k in range(a, 2**63 - 1, 3):
        if k > b:
            break
        count += 1
    return count


@case
def walrus_in_a_later_operand(a, b):
    if a > 0 and (product := a * b) > 4:
        return product
    return 0


@case
def builtin_classes_in_patterns(a, b):
    match int(a):
        case float(_):
            return -1
        case int(n) if n > 1:
            return n
        case int(0):
            return 7
    return 0


@case
def a_bare_except_around_returns(a, b):
    def sign():
        try:
            if a > 0:
                return 1
            else:
                return -1
        except:  # noqa: E722
            return 0

    return sign()


@case
def helpers_and_structs_defined_inside(a, b):
    @cj.func
    def positive(x):
        return x if x > 0 else 0

    @cj.struct
    class Total:
        value: int

        def add(self, x):
            if x % 2:
                self.value += positive(x)

    total = Total(1)
    total.add(a)
    return total.value


@case
def methods_of_numpy_scalars(a, b):
    compared = (np.int32(2) < a) & (np.float32(3) >= b)
    return compared, type(a)(3) + a, a.dtype.type(b) * a.dtype.itemsize, a.item() << 40, a.view(np.uint32)


@case
def integer_functions_of_math_give_python_ints(a, b):
    return math.gcd(a, b, 6), math.lcm(np.int8(a), np.int8(b), 127), math.isqrt(np.uint8(abs(a))) * 1000


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_means_what_python_means(device, function):
    assert_means_the_same(function, A, B)


def test_terminate_ends_the_unit_from_a_helper(device):
    @cj.func
    def stop_past(k, limit):
        if k > limit:
            cj.terminate()

    @cj.kernel
    def fill(out):
        row = cj.ABSOLUTE_POS
        for k in range(20):
            stop_past(k, row)
            out[row, k] = 1
        out[row, 0] = 5

    out = np.zeros((6, 20), np.int32)
    fill[2, 3](out)
    np.testing.assert_array_equal(out, np.tri(6, 20))


def test_operands_after_a_decided_condition_never_run(device):
    @cj.kernel
    def guarded(x, optional, out):
        i = cj.ABSOLUTE_POS
        inside = i < len(x) and x[i] > 0
        skipped = i > 0 and optional is not None and optional[i] > 0
        if i > 0 and optional is not None:
            out[i] = optional[i]
        out[i] = inside + 2 * skipped + 4 * all(k < len(x) and x[k] > 0 for k in (i, i + 1))
        out[i] += x[i] if i < len(x) else 50

    out = np.zeros(5, np.int32)
    guarded.over(5)(np.array([10, 20, -30], np.int32), None, out)
    assert out.tolist() == [15, 21, -30, 50, 50]


def test_loops_and_builtins_walk_tensors(device):
    @cj.kernel
    def summary(x, y, out):
        i = cj.ABSOLUTE_POS
        weighted = 0
        for k, (a, b) in enumerate(zip(x[i], reversed(y), strict=True)):
            weighted += k * a * b
        out[i] = weighted, sum(x[i]), min(x[i]), max(x[i], key=abs), any(x[i]), max(x[i, :0], default=9)

    x, y = np.random.default_rng(0).integers(-9, 9, (2, 7, 5), dtype=np.int32)
    x[3] = 0
    out = np.zeros((7, 6), np.int32)
    summary.over(7)(x, y[0], out)
    weighted = x @ (np.arange(5) * y[0, ::-1])
    largest = [max(row, key=abs) for row in x]
    np.testing.assert_array_equal(out.T, [weighted, x.sum(1), x.min(1), largest, x.any(1), [9] * 7])


def test_a_zero_step_is_an_error_and_no_endless_loop(device):
    @cj.kernel
    def count(step, out):
        for _ in range(0, 5, step):
            out[0] += 1

    with pytest.raises(cj.KernelError, match="step of a range must not be zero"):
        count[1, 1](0, np.zeros(1, np.int32))


def test_names_of_the_target_languages_are_just_names(device):
    @cj.kernel
    def main(erff, threadIdx, double, größe):
        this = __global__ = cj.ABSOLUTE_POS
        threadIdx[this] = cj.erf(erff[__global__]) * double + größe

    x, out = np.full(3, 10, np.float32), np.zeros(3, np.float32)
    main.over(3)(x, out, 2.0, 1)
    assert out.tolist() == [3, 3, 3]


def test_a_bare_except_does_not_catch_terminate(device):
    @cj.kernel
    def kernel(out):
        try:
            if cj.ABSOLUTE_POS == 1:
                out[1] = 5
            cj.terminate()
        except:  # noqa: E722
            out[cj.ABSOLUTE_POS] = 9

    out = np.zeros(2, np.int32)
    kernel.over(2)(out)
    assert out.tolist() == [0, 5]


@pytest.mark.parametrize(
    "limits", [(2**63 - 2, 2**63 - 1, 5), (-(2**63) + 1, -(2**63), -5), (0, np.uint64(2**63), 1)]
)
def test_a_run_time_counter_that_would_wrap_is_an_error(device, limits):
    @cj.kernel
    def kernel(out, start, stop, step):
        for _ in range(start, stop, step):
            out[0] += 1

    with pytest.raises(cj.KernelError, match="limits of 64 bits"):
        kernel.over(1)(np.zeros(1), *limits)


def test_a_literal_start_need_only_fit_the_variable(device):
    @cj.kernel
    def kernel(x, out):
        total = 300
        for value in x:
            total += value
        out[0] = total

    out = np.zeros(1, np.int32)
    kernel.over(1)(np.array([200, 100], np.uint8), out)
    assert out[0] == 600


def test_converted_values_are_padded(device, capfd):
    @cj.kernel
    def kernel(x):
        print(f"[{x[0]!s:>6}]")

    kernel.over(1)(np.array([12], np.int32))
    assert capfd.readouterr().out == "[    12]\n"


@cj.func
def add_up(items):
    total = 0
    for item in items:
        total += item
    return total


@cj.func
def floats_first_from_the_second_turn(floats, integers, out, depth):
    """The loop in `add_up` is reached once while `first` is a constant, and then twice."""
    for _ in range(len(out)):
        if depth:
            floats_first_from_the_second_turn(floats, integers, out, depth - 1)
            continue
        first, k = True, 0
        while k < len(out):
            for j, items in enumerate([integers, floats, integers]):
                if j == 1 or not first:
                    out[j] = cj.i64(add_up(items))
            first, k = False, k + 1
        for j, items in enumerate([integers, floats]):
            if j or not first:
                out[3 + j] = cj.i64(add_up(items))


@pytest.mark.parametrize("depth", [0, 3])
def test_a_loop_does_not_take_the_types_of_another_call_of_its_helper(device, depth):
    @cj.kernel
    def store(floats, integers, out):
        floats_first_from_the_second_turn(floats, integers, out, depth)

    store[1, 1](np.ones(2, np.float32), np.array([2**60 + 1, 2]), out := np.zeros(5, np.int64))
    assert out.tolist() == [2**60 + 3, 2, 2**60 + 3, 2**60 + 3, 2]
