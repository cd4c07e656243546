"""What is refused before anything runs, also when the kernel is warm."""

import itertools

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import cubejit as cj


@cj.kernel
def scale(x, out, by=2):
    i = cj.ABSOLUTE_POS
    out[i] = x[i] * by


def ones(n=4):
    return np.ones(n, np.float32)


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.fixture(autouse=True)
def warm():
    for _ in range(3):
        scale.over(4)(ones(), ones())
        scale.over(4)(ones(), ones(8)[::2])
        scale.over(4)(torch.ones(4), torch.ones(4))
        scale.over(4)(ones(), ones(), 3)
        scale[1, 4](ones(), ones())


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (ones().astype(">f4"), "byte order"),
        (ones().astype(np.complex64), "complex64"),
        (np.array(["a"] * 4), "U1"),
        (np.ma.array(ones(), mask=[0, 1, 0, 0]), "masked"),
        (torch.ones(4, requires_grad=True), "requires gradients"),
        (torch.ones(4, dtype=torch.complex64).conj().imag, "negated"),
        (torch.ones(4, dtype=torch.complex64), "complex64"),
        (torch.ones(4, device="meta"), ""),
        (torch.ones(4).to_sparse(), "to_dense"),
        ({1: 2}, "dict"),
        (1j, "complex"),
        (cj.static(ones(), 1), "1 axes"),
        (cj.static(3), "take an array"),
        (cj.vectorized(ones(6), 4), r"\(6,\).*vectors of 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_argument_is_named(x, reason):
    out = torch.zeros(4) if isinstance(x, torch.Tensor) else np.zeros(4, np.float32)
    with pytest.raises(cj.LaunchError, match=f"argument x.*{reason}"):
        scale.over(4)(x, out)
    assert not out.any()


@pytest.mark.parametrize(
    ("out", "reason"),
    [
        (read_only(ones()), "read-only"),
        (cj.from_dlpack(read_only(ones())), "read-only"),
        (as_strided(ones(), (4,), (0,)), "overlaps itself"),
        (as_strided(ones(), (4,), (2,)), "overlaps"),
        (torch.ones(1).expand(4), "overlaps itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_output_is_named(out, reason):
    with pytest.raises(cj.LaunchError, match=f"argument out.*{reason}"):
        scale.over(4)(ones(), out)


def test_self_overlap_is_judged_exactly():
    @cj.kernel
    def fill(out):
        out[cj.position()] = 1

    memory = np.zeros(100, np.int8)
    for shape, strides in itertools.product(
        [(1, 3), (2, 3), (3, 3)], itertools.product(range(-3, 5), repeat=2)
    ):
        out = as_strided(memory[50:], shape, strides)
        if len({i * strides[0] + j * strides[1] for i, j in np.ndindex(shape)}) == out.size:
            memory[:] = 0
            fill.over(shape)(out)
            assert memory.sum() == out.size
        else:
            with pytest.raises(cj.LaunchError, match="overlaps itself"):
                fill.over(shape)(out)


def test_gradients_are_refused_only_while_they_are_recorded():
    x, out = torch.ones(4, requires_grad=True), torch.zeros(4)
    with torch.no_grad():
        for _ in range(3):
            scale.over(4)(x, out)
    assert out.tolist() == [2] * 4
    with pytest.raises(cj.LaunchError, match="requires gradients"):
        scale.over(4)(x, out)


def test_mixed_devices():
    with pytest.raises(cj.LaunchError, match="argument out is on sim:sm_90, but x is on cpu"):
        scale.over(4)(cj.device("cpu").zeros(4), cj.device("sim").zeros(4))


@pytest.mark.parametrize(
    ("dtype", "fit", "unfit"),
    [
        (int, 2**63 - 1, 2**63),
        (int, 1, 1.5),
        pytest.param(int, 1, 10**5000, id="huge"),
        (cj.u8, 255, 256),
        (cj.u8, 0, -1),
        (cj.i32, -(2**31), 2**31),
        (cj.u64, 2**64 - 1, 2**64),
        (cj.u64, 0, -1),
        (cj.bool_, 1, 2),
    ],
)
def test_a_number_must_fit_its_type(dtype, fit, unfit):
    @cj.kernel
    def store(out, value: dtype):
        out[0] = value

    out = np.zeros(1, dtype)
    for _ in range(3):
        store.over(1)(out, fit)
    assert out[0] == fit
    with pytest.raises(cj.LaunchError, match="argument value"):
        store.over(1)(out, unfit)


@pytest.mark.parametrize(
    ("launch", "reason"),
    [
        (scale, "needs a grid"),
        (scale.over(-1), "negative"),
        (scale.over(4.0), "an int"),
        (scale.over(2**64), "64 bits"),
        (scale.over((2**40, 2**40)), "units"),
        (scale[2**62, 4], "units"),
        (scale[4], r"kernel\[cube_count, cube_dim\]"),
        (scale[(1, 1, 1, 1), 4], "one to three"),
        (scale[1, 0], "cube_dim"),
        (scale[1, (64, 32)], "at most 1024"),
        (scale[1, (2**62, 2**62)], "units"),
        (scale[np.ones(3, np.int64), 4], "i32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_grid(launch, reason):
    with pytest.raises(cj.LaunchError, match=reason):
        launch(ones(), ones())


def test_a_call_must_match_the_signature():
    with pytest.raises(cj.LaunchError, match="'out'"):
        scale.over(4)(ones())
    with pytest.raises(cj.LaunchError, match="'times'"):
        scale.over(4)(ones(), ones(), times=3)


def test_a_list_that_contains_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(cj.LaunchError, match="argument by contains itself"):
        scale.over(4)(ones(), ones(), loop)


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99", "cpu:1", "", 7])
def test_an_unknown_device(name):
    with pytest.raises(cj.LaunchError):
        cj.device(name)


def test_clusters():
    @cj.kernel(cluster=(2, 2))
    def paired(out):
        out[0] = 1

    with pytest.raises(cj.LaunchError, match=r"\(4, 3, 1\).*\(2, 2, 1\)"):
        paired[(4, 3), 32](ones())
    with pytest.raises(cj.LaunchError, match="cube_count, cube_dim"):
        paired.over(4)(ones())
    with pytest.raises(cj.CompileError, match='"cluster"'):
        paired[(4, 2), 32](ones())


@pytest.mark.parametrize("options", [{"cluster": 16}, {"cluster": (2, 0)}, {"max_registers": 256}], ids=str)
def test_an_unfit_option(options):
    with pytest.raises(ValueError, match=r"cluster|max_registers"):
        cj.kernel(scale.function, **options)


@pytest.mark.parametrize("start", [0, 2])
def test_a_tensor_whose_storage_was_freed(start):
    x = torch.ones(8)[start : start + 4]
    x.untyped_storage().resize_(0)
    with pytest.raises(cj.LaunchError, match="argument x has no memory"):
        scale.over(4)(x, torch.ones(4))


def test_a_long_list_is_no_array():
    with pytest.raises(cj.LaunchError, match=r"argument x has 1,000,000 items.*pass an array"):
        scale.over(4)([1.0] * 10**6, ones())


def test_an_unaligned_array_may_be_updated_in_place_but_not_shifted():
    x = np.frombuffer(bytearray(21), np.float32, offset=1)
    x[:] = 1
    scale.over(5)(x, x[:])
    assert x.tolist() == [2] * 5
    with pytest.raises(cj.LaunchError, match="not aligned, and overlaps"):
        scale.over(4)(x[1:], x[:-1])


@pytest.mark.filterwarnings("ignore")
def test_what_pytorch_would_record_wrongly_is_refused():
    @cj.kernel
    def double(x, out):
        out[cj.ABSOLUTE_POS] = 2 * x[cj.ABSOLUTE_POS]

    def doubled(x):
        double.over(3)(x, out := torch.empty(3))
        return out

    for _ in range(4):  # so that the warm path is tried too
        assert doubled(torch.ones(3)).tolist() == [2, 2, 2]
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(cj.LaunchError, match="tangent"):
        doubled(forward.make_dual(torch.ones(3), torch.ones(3)))
    with pytest.raises(cj.LaunchError, match=r"jit\.trace"):
        torch.jit.trace(doubled, torch.ones(3))
