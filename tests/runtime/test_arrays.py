"""`cj.Array`, and the arrays of other frameworks."""

import gc

import ml_dtypes
import numpy as np
import pytest
import torch
from lenders import Lender

import cubejit as cj
from cubejit.device import dlpack


@cj.kernel
def copy(x, out):
    out[cj.position()] = x[cj.position()]


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Liar(np.ndarray):
    shape = strides = (1 << 30, 1 << 30)


@pytest.mark.parametrize(
    "wrap", [Lender, OldLender, torch.from_numpy, cj.from_dlpack, lambda x: x.view(Liar)]
)
def test_an_argument_is_used_in_place(wrap):
    for step in range(3):
        x, out = np.arange(12, dtype=np.float32).reshape(3, 4) + step, np.zeros((4, 3), np.float32)
        copy.over((4, 3))(wrap(x.T), wrap(out))
        np.testing.assert_array_equal(out, x.T)


def test_dlpack_says_what_is_read_only():
    out = np.zeros(3, np.float32)
    out.flags.writeable = False
    with pytest.raises(cj.LaunchError, match="read-only"):
        copy.over(3)(np.ones(3, np.float32), Lender(out))


@pytest.mark.parametrize("exchange", [True, False], ids=["exchange table", "capsule"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.int64], ids=str)
def test_pytorch_types_and_offsets(dtype, exchange, monkeypatch):
    if not exchange:
        monkeypatch.setattr(dlpack, "describer", lambda kind: None)
    fresh = cj.kernel(copy.function)
    for step in range(3):
        x, out = (torch.arange(9) % 3 + step).to(dtype)[3:], torch.zeros(6, dtype=dtype)
        fresh.over(6)(x, out)
        assert out.tolist() == x.tolist()


def test_only_writes_bump_the_version_counter():
    x, out = torch.ones(3), torch.zeros(3)
    for launches in range(1, 5):
        copy.over(3)(x, out)
        assert (x._version, out._version) == (0, launches)
    with torch.inference_mode():
        out = torch.zeros(3)
        copy.over(3)(x, out)
    assert out.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "index",
    [1, np.s_[1:], np.s_[::-1, 2], np.s_[..., None, 1:3], np.s_[-1, -1], np.s_[:0], np.int64(2)],
    ids=str,
)
def test_slicing_is_numpys(index):
    host = np.arange(12, dtype=np.int16).reshape(3, 4)
    part = cj.device("cpu").array(host)[index]
    assert (part.shape, part.dtype) == (host[index].shape, cj.i16)
    np.testing.assert_array_equal(part.numpy(), host[index])


@pytest.mark.parametrize("index", [3, [0, 1], True, (0, 0), 1.0], ids=str)
def test_other_indices_are_refused(index):
    with pytest.raises(IndexError):
        cj.device("cpu").zeros(3)[index]


def test_dlpack_shares_memory_and_keeps_it_alive():
    array = cj.device("cpu").array(np.arange(6).astype(ml_dtypes.bfloat16))
    tensor = torch.from_dlpack(array[1::2])
    tensor[0] = 9
    assert array.numpy().tolist() == [0, 9, 2, 3, 4, 5]
    back = cj.from_dlpack(tensor)
    del array, tensor
    gc.collect()
    assert (back.dtype, back.numpy().tolist()) == (cj.bf16, [9, 3, 5])


def test_a_borrowed_tensor_may_be_given_other_memory():
    tensor = torch.ones(1 << 20)
    array = cj.from_dlpack(tensor)
    tensor.data = torch.zeros(1 << 20)
    assert array.numpy().all()


def test_the_device_of_a_tensor_that_no_launch_would_take():
    assert cj.device_of(torch.ones(1, requires_grad=True)).name == "cpu"


def test_unfit_arrays_are_refused():
    cpu = cj.device("cpu")
    with pytest.raises(ValueError, match="shape"):
        cpu.empty((2, -1))
    with pytest.raises(TypeError, match="complex64"):
        cpu.zeros(2, np.complex64)
    with pytest.raises(MemoryError):
        cpu.empty((2**40, 2**40))


def test_bench_gives_the_time_of_one_call(monkeypatch):
    monkeypatch.setattr(cj.device("cpu"), "time", lambda work, repeats: repeats / 1024)
    assert cj.bench(lambda: None, "cpu") == 1 / 1024


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_launch_inside_torch_compile():
    fresh = cj.kernel(copy.function)

    @torch.compile(backend="eager")
    def double(x):
        out = torch.zeros_like(x)
        fresh.over(3)(x + x, out)
        return out

    assert [double(torch.full((3,), n)).tolist() for n in range(4)] == [[2 * n] * 3 for n in range(4)]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.mT,
        lambda x: x.transpose(1, 2, 0),
        lambda x: x[:, ::-1].reshape(2, 3, 2, -1),
        lambda x: x.view(np.uint8),
        lambda x: x[1:].view(np.int64),
    ],
)
def test_views_are_numpys(view):
    host = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_array_equal(view(cj.device("cpu").array(host)).numpy(), view(host), strict=True)


def test_views_stay_inside_the_array():
    x = cj.device("cpu").array(np.arange(6))
    assert x.as_strided((2, 2), (-1, 3), 2).numpy().tolist() == [[2, 5], [1, 4]]
    with pytest.raises(ValueError, match="leave the array"):
        x.as_strided((2, 2), (-1, 3), 3)
    with pytest.raises(ValueError, match="copy"):
        x.reshape(2, 3).T.reshape(6)


def test_an_arrays_layout_cannot_be_reassigned():
    with pytest.raises(AttributeError):
        cj.device("cpu").zeros(4).shape = (2**40,)
