"""The random streams: Philox's known answers, the distributions in NumPy's float64, and equal bits."""

import math

import numpy as np
import pytest
import torch

import cubejit as cj
from cubejit.ops import random

# Counter, key and result: "philox4x32 10" in tests/kat_vectors of Random123, by D. E. Shaw Research.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
SEED = 0xFEDCBA9876543210


@cj.kernel
def encrypt(given, out):
    row = given[cj.ABSOLUTE_POS]
    out[cj.ABSOLUTE_POS, :] = random.philox([row[k] for k in range(4)], (row[4], row[5]))


def words(blocks, first=0):
    """Of the stream of `SEED`, as the manual defines it."""
    numbers = [first + k for k in range(blocks)]
    given = np.array([[n % 2**32, n >> 32, 0, 0, SEED % 2**32, SEED >> 32] for n in numbers], np.uint32)
    out = np.empty((blocks, 4), np.uint32)
    with cj.device("cpu"):
        encrypt.over(blocks)(given, out)
    return out.ravel()


def test_known_answers(device):
    table = np.array([[int(word, 16) for word in line.split()] for line in KNOWN_ANSWERS], np.uint32)
    out = np.empty((3, 4), np.uint32)
    encrypt.over(3)(table, out)
    assert (out == table[:, 6:]).all()


def test_uniform_and_bernoulli_are_made_of_the_words(device):
    first = 2**32 - 100  # the counter carries into its second word
    bits, options = words(500, first), {"seed": SEED, "offset": 4 * first}
    assert (random.uniform(2000, **options).numpy() == (bits >> 8) / 2**24).all()
    options["offset"] += 3  # within a block
    assert (random.bernoulli(1997, 0.25, **options).numpy() == (bits[3:] < 2**30)).all()
    doubles = random.uniform(1000, seed=SEED, offset=2 * first, dtype=np.float64).numpy()
    assert (doubles == (bits.view(np.uint64) >> 11) / 2**53).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 4e-15)])
def test_normal_is_box_muller_with_the_same_bits_everywhere(device, dtype, tolerance):
    size = np.dtype(dtype).itemsize
    first, second = words(10_000).view(f"u{size}").reshape(-1, 2).T
    radius = np.sqrt(
        -2 * np.log(((first.astype(dtype) + np.float64(0.5)) / 256.0**size).astype(dtype), dtype=float)
    )
    angle = (second.view(f"i{size}") >> 2) * (2 * np.pi / 256.0**size)
    pairs = np.where(second & 1, [np.sin(angle), np.cos(angle)], [np.cos(angle), np.sin(angle)])
    expected = (pairs * np.where(second & 2, -radius, radius)).T.ravel()
    found = random.normal(len(expected), seed=SEED, dtype=dtype).numpy()
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    shifted = random.normal(len(expected), 0.3, 1.7, seed=SEED, dtype=dtype).numpy()
    with cj.device("cpu"):
        assert (
            shifted.tobytes()
            == random.normal(len(expected), 0.3, 1.7, seed=SEED, dtype=dtype).numpy().tobytes()
        )


def test_distributions():
    """Kolmogorov and Smirnov's distance, at the level 0.001, and no correlation of neighbours or seeds."""
    count, like = 1 << 19, np.empty(0, np.float32)
    uniform = random.uniform(count, -2, 6, seed=1, like=like)
    normal, other = (random.normal(count, 3, 2, seed=seed, like=like) for seed in (2, 3))
    for shares in ((uniform + 2) / 8, torch.special.ndtr(torch.from_numpy((normal - 3) / 2)).numpy()):
        assert np.abs(np.sort(shares) - np.linspace(0, 1, count)).max() < 1.95 / math.sqrt(count)
    for a, b in ((normal[::2], normal[1::2]), (normal[::2] ** 2, normal[1::2] ** 2), (normal, other)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / math.sqrt(len(a))


@pytest.mark.parametrize(
    ("draw", "at", "dtype"),
    [
        (random.uniform, random.uniform_at, cj.bf16),
        (random.normal, random.normal_at, cj.f32),
        (random.bernoulli, random.bernoulli_at, cj.bool_),
    ],
)
def test_a_stream_is_the_same_in_pieces_and_in_kernels(hopper, draw, at, dtype):
    @cj.kernel
    def fill(out, seed: cj.u64):
        options = {} if dtype is cj.bool_ else {"dtype": dtype}
        out[cj.ABSOLUTE_POS] = at(seed, cj.ABSOLUTE_POS, **options)

    whole = draw(5005, seed=SEED, dtype=dtype).numpy()
    pieces = [draw(1001, seed=SEED, offset=start, dtype=dtype).numpy() for start in range(0, 5005, 1001)]
    assert (np.concatenate(pieces) == whole).all()
    fill.over(5005)(in_kernel := np.empty_like(whole), SEED)
    assert (in_kernel == whole).all()


def test_a_stream_is_the_same_in_any_layout(hopper):
    whole = random.uniform((65, 77), seed=SEED).numpy()
    for out in (np.empty((77, 65), np.float32).T, np.empty((65, 160), np.float32)[::-1, 1:155:2]):
        assert (random.uniform(seed=SEED, out=out) == whole).all()


@pytest.mark.parametrize("dtype", [cj.f16, cj.bf16, cj.f32])
def test_uniform_never_reaches_its_upper_end(dtype):
    assert random.uniform(50_000, seed=0, dtype=dtype).numpy().max() < 1
    high = float(np.nextafter(dtype.dtype.type(-4), dtype.dtype.type(0)))
    assert (random.uniform(100, -4, high, seed=0, dtype=dtype).numpy() == -4).all()
    assert (random.uniform(100, 3, 3, seed=0, dtype=dtype).numpy() == 3).all()


def test_arrays_as_parameters_seeds_and_offsets(hopper):
    p, bits = np.array([0, 0.5, 1], np.float32), words(76)[1:301].reshape(100, 3)
    found = random.bernoulli((100, 3), p, seed=np.array([SEED], np.uint64), offset=np.array(1), dtype=np.int8)
    np.testing.assert_array_equal(found, (bits < p.astype(float) * 2**32).astype(np.int8), strict=True)


def test_results_are_like_like(hopper):
    like = torch.empty(2, 3, dtype=torch.bfloat16)
    found = [random.normal(like=like, seed=seed) for seed in (0, 1, 2, 3, 0)]
    assert found[0].shape == (2, 3) and found[0].dtype == torch.bfloat16
    assert torch.equal(found[0], found[4]) and len({tuple(x.flatten().tolist()) for x in found}) == 4
    assert random.uniform((0, 2), seed=0).shape == (0, 2) and random.uniform(seed=0).shape == ()
    assert random.bernoulli(4, seed=0).device is hopper


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: random.uniform(3, 1, 0, seed=0), ValueError, "no finite range"),
        (lambda: random.uniform(3, -3e38, 3e38, seed=0), cj.KernelError, "no finite range"),
        (lambda: random.uniform(3, np.complex64(1j), 2, seed=0), cj.LaunchError, "complex64"),
        (lambda: random.normal(3, std=-1, seed=0), ValueError, "at least 0"),
        (lambda: random.bernoulli(3, math.nan, seed=0), ValueError, "from 0 to 1"),
        (lambda: random.bernoulli(p=np.array([0.5, 2]), seed=0), cj.KernelError, "from 0 to 1"),
        (lambda: random.uniform(-1, seed=0), ValueError, "negative dimensions"),
        (lambda: random.uniform(np.ones(2), seed=0), TypeError, "like= or out="),
        (lambda: random.normal(3, np.ones(2), seed=0), ValueError, "broadcast"),
        (lambda: random.normal(3, seed=0, dtype=np.int32), TypeError, "must be one of"),
        (lambda: random.normal(3, seed=None), TypeError, "seed must be an integer"),
        (lambda: random.normal(3, seed=-1), cj.LaunchError, "seed is -1"),
        (lambda: random.normal(3, seed=0.5), cj.LaunchError, "seed is a float"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call()
