"""Structs, lists and other Python objects in run-time control flow."""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from plain_python import assert_means_the_same

import cubejit as cj

A, B = (grid.ravel().astype(np.int32) for grid in np.meshgrid(np.arange(-3, 6), np.arange(-2, 7)))
CASES = []


def case(function):
    CASES.append(cj.func(function))
    return CASES[-1]


@cj.struct
class Counter:
    k: int = 0
    __hidden: int = 1

    def advance(self, step):
        if step < 0:
            return False
        self.k += step * self.__hidden
        return True

    def doubled(self):
        return Counter(2 * self.k)

    @property
    def parity(self):
        return 1 if self.k % 2 else 0


@cj.struct
class Limited(Counter):
    limit: int = 5

    def advance(self, step):
        if self.k < self.limit:
            return super().advance(step)
        return False


@case
def fields_change_in_methods(a, b):
    counter = Limited(limit=b)
    alias, before, moves = counter, counter.k, 0
    for k in range(4):
        if counter.advance(a - k):
            moves += 1
    return alias.k, before, moves, counter.parity, counter.doubled().k


def plain_bump(counter):
    counter.k += 1


@case
def a_plain_function_changes_a_nested_field(a, b):
    holder = {"counters": (Counter(), [Counter(3)])}
    for k in range(a):
        plain_bump(holder["counters"][0])
        if k > b:
            plain_bump(holder["counters"][1][0])
    return holder["counters"][0].k, holder["counters"][1][0].k


@case
def list_items_change(a, b):
    acc, grid = [0] * 3, [[0, 0], [0, 0]]
    for k in range(a):
        seen = sum(acc)
        for d in cj.unroll(range(3)):
            acc[d] += seen + d + b
        grid[0][1] += k
        scratch = [0, 0]
        scratch[1] = k
        if k > b:
            grid[1][0] = scratch[1]
    return *acc, grid[0][1], grid[1][0]


@case
def run_time_indices(a, b):
    bins = [0, 0, 0, 0, 0]
    for k in range(b):
        bins[(a + k) % 5] += k
    for d in range(5):
        bins[d] *= 2
    return *bins, (1.5, 2, 4)[a % 3], bins[-1 - b % 5], ((1, 2), (3, 4))[a & 1][b & 1]


@case
def a_change_after_one_that_was_not_seen_at_first(a, b):
    flag, other = [False], [0]
    for _ in range(a):
        if flag[0]:
            other[0] += b
        flag[0] = True
    return other[0]


class Pair(NamedTuple):
    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class Box:
    content: int


@cj.func
def ordered(a, b):
    if a < b:
        return Pair(a, b), Counter(1)
    return Pair(b, a), Counter(2)


@case
def new_objects_join(a, b):
    pair, counter = ordered(a, b)
    counter.advance(b)
    box = Box(1) if a else Box(b)
    state, ping, pong = [a, b], [1], [2]
    for _ in range(b):
        state = [state[1], state[0] + 1]
        ping, pong = pong, ping
        ping[0] += pong[0]
    state[0] += 1
    return pair.low, pair.high, counter.k, box.content, *state, ping[0], pong[0]


@case
def a_choice_between_objects_can_be_read(a, b):
    first, second = Counter(a), Counter(b)
    return (first if a > b else second).k


@cj.func
def gather(a, log):
    log.append("called")
    parts = []
    if a < 0:
        return 0
    for k in cj.unroll(range(3)):
        parts.append(a * k)
    return sum(parts)


@case
def objects_that_are_born_in_a_region_change_freely(a, b):
    log, total = [], 0
    for k in range(b):
        table = {}
        if k == a:
            continue
        table["k"] = k
        total += table["k"] + gather(a, [])
    return total + gather(a, log) + len(log)


@cj.func
def drop_after_changing(holder, a):
    if a > 0:
        holder.k = 7
        holder = None
        return
    holder.k = 9


@case
def a_change_before_an_early_return_counts(a, b):
    counter = Counter(b)
    drop_after_changing(counter, a)
    return counter.k


@case
def a_return_from_a_loop_in_a_branch(a, b):
    if a > 0:
        scratch = [0]
        for k in range(3):
            scratch[0] += k
            if scratch[0] == b:
                return k
    return -1


@case
def compile_time_python(a, b):
    class Scale:
        factor = 3

        def __call__(self, x):
            return max(x, 0) * self.factor

    try:
        scale = {}["missing"]
    except KeyError:
        scale = Scale()
    with contextlib.nullcontext(2) as two:
        if a > b:
            a *= two
    return scale(a), sum(x * k for k, x in enumerate([a, b], 1)), isinstance(int(a), int)


@case
def nested_lists_with_run_time_indices(a, b):
    tile = [[0] * 3 for _ in range(2)]
    for m in range(2):
        for n in range(3):
            tile[m][n] += a * m + n
    tile[0][0] = tile[a % 2][b % 3]
    return (*tile[0], *tile[1])


@case
def structs_chosen_by_a_run_time_index(a, b):
    counters = [Counter(), Counter(), Counter()]
    for k in range(a):
        if counters[k % 3].advance(b):
            counters[k % 2 - 1].k += counters[k % 3].parity
    return tuple(counter.k for counter in counters)


@case
def long_chains_after_a_run_time_index(a, b):
    cube = [[[0, 0], [0, 0]], [[0, 0], [0, 0]]]
    cube[a % 2][b % 2][1] += 5
    groups = [[Counter(), Counter()], [Counter(), Counter()]]
    groups[a % 2][1].advance(b)
    groups[b % 2][a % 2].k -= 1
    return cube[1][1][1], cube[0][a % 2][b % 2], groups[1][1].k, groups[0][0].k


@cj.struct
class Interval:
    low: int
    high: int

    def __bool__(self):
        return bool(self.low < self.high)

    def __contains__(self, x):
        return self.low <= x < self.high


@case
def truth_and_membership_of_a_struct(a, b):
    return 1 if Interval(a, b) else 0, 2 in Interval(a, b), a not in Interval(0, 3)


@case
def structs_compare_by_their_fields(a, b):
    return Counter(a) == Counter(b), Counter(a) != Counter(1)


@case
def lists_swapped_in_a_loop(a, b):
    old, new = [a, b], [0, 0]
    for _ in range(b):
        new[0], new[1] = old[0] + old[1], old[0] - 1
        old, new = new, old
    return (*old, *new)


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_means_what_python_means(device, function):
    assert_means_the_same(function, A, B)


def test_struct_arguments_are_private_to_each_unit(device):
    @cj.kernel
    def walk(counter, out):
        for _ in range(cj.ABSOLUTE_POS):
            counter.advance(2)
        out[cj.ABSOLUTE_POS] = counter.k

    counter, out = Counter(10), np.zeros(4, np.int32)
    walk.over(4)(counter, out)
    assert out.tolist() == [10, 12, 14, 16]
    assert counter.k == 10


def test_parts_of_one_array_can_be_chosen_and_vectors_carried(device):
    @cj.kernel
    def mix(x, out):
        i = cj.ABSOLUTE_POS
        part, total = x[0] if i % 2 else x[1], cj.Vector.fill(0, 2)
        for _ in range(i):
            total += cj.vector(part[0], len(part))
            total[1] += 0.5
            part = part[1:]
        out[i] = total

    x, out = np.arange(12, dtype=np.float32).reshape(2, 6), np.zeros((4, 2), np.float32)
    mix.over(4)(x, out)
    assert out.tolist() == [[0, 0], [0, 6.5], [13, 12], [3, 16.5]]


def test_a_list_index_out_of_range_is_reported(device):
    @cj.kernel
    def look(out):
        out[cj.ABSOLUTE_POS] = [1, 2, 3][cj.ABSOLUTE_POS]

    with pytest.raises(cj.BoundsError, match="Index 3 is out of range for 3 items"):
        look.over(4)(np.zeros(4, np.int32))


@pytest.mark.parametrize("count", [0, 3000])
def test_a_scalar_broadcasts_where_it_joins_a_vector(device, count):
    @cj.kernel
    def kernel(x, out, count):
        total, other = 1, 1
        for k in range(count):
            total += x[k]
            other = cj.max(other, x[k])
        total[0] = -1
        out[0], out[1] = total, other if count else 7

    x, out = np.tile(np.float16([1, 2, 3, 0]), 3000), np.zeros(8, np.float32)
    kernel.over(1)(cj.vectorized(x, 4), cj.vectorized(out, 4), count)
    assert out.tolist() == [-1, 1 + 2 * count, 1 + 3 * count, 1, *([1, 2, 3, 1] if count else [7] * 4)]
