"""`cj.host_function`: a replay does what the function would have done."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

import cubejit as cj

REPEATS = 4  # the third is the first replay


@cj.kernel
def accumulate(x, total, times):
    i = cj.ABSOLUTE_POS
    total[i] += x[i] * times


@cj.kernel
def copy(x, out):
    out[cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS]


def new_mirror_sum(calls):
    @cj.host_function(writes="out")
    def mirror_sum(x, times=1, out=None):
        calls(x.shape)
        total = x.device.zeros(len(x) + 1, x.dtype)[1:]
        accumulate.over(len(x))(x, total, times)
        accumulate.over(len(x))(x[::-1], total, times)
        out = cj.new_result(x.shape, x.dtype) if out is None else out
        copy.over(len(x))(total, out)
        return out, len(x)

    return mirror_sum


@pytest.mark.parametrize("kind", ["numpy", "torch", "own"])
def test_results_are_right_and_of_the_callers_kind(device, kind):
    make = {"numpy": np.array, "torch": torch.tensor, "own": device.array}[kind]
    mirror_sum, results = new_mirror_sum(len), []
    for size, times in [(5, 1), (6, 1), (5, 2)] * REPEATS:
        host = np.arange(size, dtype=np.float32) ** 2 + len(results)
        x = make(host)
        results.append((mirror_sum(x, times), (host + host[::-1]) * times))
    for (result, size), expected in results:
        assert (type(result), size) == (type(x), len(expected))
        np.testing.assert_array_equal(result if kind == "numpy" else result.numpy(), expected)


def test_out_is_returned_and_may_be_an_input(device):
    mirror_sum = new_mirror_sum(len)
    for step in range(2 * REPEATS):
        x = torch.arange(4.0)
        out = x if step % 2 else torch.zeros(4)
        assert mirror_sum(x, out=out)[0] is out
        assert (out.tolist(), out._version) == ([3] * 4, 1)


def test_a_layout_met_twice_is_replayed(capsys):
    mirror_sum, cpu = new_mirror_sum(print), cj.device("cpu")
    for size in [3, 4] * REPEATS:
        mirror_sum(cpu.zeros(size))
    assert capsys.readouterr().out.split() == ["(3,)", "(4,)"] * 2


def test_a_function_that_reads_elements_is_never_replayed(device):
    @cj.host_function()
    def first(x):
        return int(x[0].numpy())

    assert [first(device.array(np.array([n]))) for n in range(REPEATS)] == [*range(REPEATS)]


def test_overlap_is_part_of_the_layout():
    @cj.host_function()
    def meet(a, b):
        return a[:2].overlaps(b[2:])

    x = np.zeros(64, np.complex128).view(np.float64)[::2]
    for a, b, expected in [(8, 30, False), (8, 8, False), (8, 6, True)] * REPEATS:
        assert meet(x[a : a + 4], x[b : b + 4]) == expected


def test_host_functions_nest(device):
    mirror_sum = new_mirror_sum(len)

    @cj.host_function()
    def twice(*arrays):
        return mirror_sum(mirror_sum(arrays[0])[0])[0]

    for n in range(REPEATS):
        assert twice(np.full(3, n, np.float32)).tolist() == [4 * n] * 3


def test_mistakes_are_refused():
    x = np.zeros(4, np.float32)
    with pytest.raises(cj.LaunchError, match="read-only"):
        cj.host_function()(lambda out: copy.over(4)(out, out))(x)
    with pytest.raises(TypeError, match="new_result"):
        cj.host_function()(lambda x: x[1:])(x)
    with pytest.raises(TypeError, match="'out'"):
        cj.host_function(writes="out")(lambda x: x)
    with pytest.raises(cj.LaunchError, match="host_function"):
        cj.new_result(4)


def test_an_attribute_beside_a_dataclasss_fields_is_seen():
    @dataclasses.dataclass
    class Options:
        name: str

    @cj.host_function()
    def depth(x, options):
        return options.depth

    x, options = np.zeros(4), Options("deep")
    for options.depth in [1] * REPEATS + [2]:
        assert depth(x, options) == options.depth


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_result_may_have_its_axes_in_any_order(device, make):
    @cj.host_function()
    def like(x):
        return cj.new_result((2, 3, 4), x.dtype, order=(2, 0, 1))

    for _ in range(REPEATS):
        result = np.asarray(like(make(np.zeros(1, np.int8))))
        assert (result.shape, result.strides) == ((2, 3, 4), (3, 1, 6))


@cj.kernel
def put(out, whole: cj.u64, numbers):
    out[0] = whole
    out[1], out[2] = numbers


def test_new_values_of_forwarded_numbers_are_replayed(device):
    calls = itertools.count()

    @cj.host_function(writes="out", forwards=("whole", "numbers"))
    def forward(out, whole, *numbers):
        next(calls)
        put.over(1)(out, whole, numbers)

    out = device.empty(3, cj.f32)
    for k in range(6):
        forward(out, 2**63 + (k << 40), k + 0.5, -k)
        assert out.numpy().tolist() == [2**63 + (k << 40), k + 0.5, -k]
    assert next(calls) <= 3 or device.name != "cpu"
    forward(out, 1, np.int8(-3), 2**40)  # other types and widths
    assert out.numpy().tolist() == [1, -3, 2**40]
    for negative in -1, np.int8(-1):
        with pytest.raises(cj.LaunchError, match="does not fit"):
            forward(out, negative, 0.5, 1)


@pytest.mark.parametrize("look", [bool, int, float, lambda n: n == 0, lambda n: n + 1, lambda n: n < 1])
def test_a_forwarded_number_cannot_be_seen(look):
    with pytest.raises(TypeError):
        cj.host_function(forwards="n")(lambda n: look(n))(3)


def test_result_type(device):
    x, y = np.zeros(2, np.int8), np.zeros(2, np.float16)
    assert cj.result_type(lambda x, y: x[0] * y[0], x, y) is cj.f32
    found = cj.result_type(lambda x, n: (x[0] + 1, x[0] > 0, n, n / 2, 1.5, np.uint16(1)), x, 3)
    assert found == (cj.i8, cj.bool_, cj.i64, cj.f32, cj.f32, cj.u16)
    with pytest.raises(cj.CompileError, match="must give a number"):
        cj.result_type(lambda x: None, x)


@dataclasses.dataclass(frozen=True)
class Labelled:
    array: object
    label: tuple


def test_a_dataclass_is_returned_with_the_callers_arrays():
    @cj.host_function(writes="out")
    def labelled_copy(x, out=None):
        out = out or Labelled(cj.new_result(x.shape, x.dtype), ("copy", x.shape))
        copy.over(len(x))(x, out.array)
        return out

    results = [labelled_copy(torch.full((3,), float(n))) for n in range(REPEATS)]
    for n, result in enumerate(results):
        assert (result.array.tolist(), result.label) == ([n] * 3, ("copy", (3,)))
        assert labelled_copy(torch.ones(3), result) is result
        assert result.array.tolist() == [1, 1, 1]


FACTOR = 2


def test_a_lambda_that_is_made_anew_still_follows_its_globals(monkeypatch):
    x = np.ones(3, np.float32)
    for factor in (2, 3):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        for _ in range(REPEATS):
            assert (cj.ops.map(lambda item: item * FACTOR, x) == factor).all()
