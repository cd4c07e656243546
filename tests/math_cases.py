"""The math functions, their references and their hard arguments, for the tests and benchmarks/accuracy.py."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import cubejit as cj

PI = 4 * np.arctan(np.longdouble(1))


@cj.kernel
def elementwise(function, out: cj.Tensor, operands):
    i = cj.ABSOLUTE_POS
    out[i] = function(*[operand[i] for operand in operands])


def evaluate(function, *operands, dtype=None):
    out = np.empty(len(operands[0]), dtype or operands[0].dtype)
    elementwise.over(len(out))(function, out, operands)
    return out


def flushes(dtype):
    """Whether the current device's arithmetic takes subnormal numbers for 0, as WebGPU's may."""
    target = cj.device().target
    return target.name == "wgpu" and not target.has(f"subnormals.f{max(8 * np.dtype(dtype).itemsize, 32)}")


def kept(x):
    """Where the device flushes, 1 replaces the operands that would lead it through subnormal numbers."""
    least = np.finfo(x.dtype).smallest_normal * 2.0**30 if x.itemsize > 2 and flushes(x.dtype) else 0
    return np.where((np.abs(x) < least) & (x != 0), np.ones_like(x), x)


def as_flushed(got, exact):
    """`exact`, but `got` where the device may flush the result and has given a number as small."""
    least = 2.0 ** (-1022 if got.dtype == np.float64 else -126) if flushes(got.dtype) else 0
    return np.where((np.abs(exact) < least) & (np.abs(got) <= least), got, exact)


def erf(x):
    """By its series of positive terms, in the precision of x, since NumPy has no erf."""
    x = np.clip(x, -6.5, 6.5)
    total, ratio = np.ones_like(x), 2 * x * x
    for k in range(241, 1, -2):
        total = 1 + total * ratio / k
    return x * total * np.exp(-x * x) * (2 / np.sqrt(PI)).astype(x.dtype)


def any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def spread(rng, dtype, count):
    """Every exponent, the everyday range, and where results are small or about to overflow or vanish."""
    info, part = np.finfo(dtype), count // 8
    sign = rng.choice([-1, 1], part)
    overflows = rng.choice([info.maxexp, info.minexp, info.minexp - info.nmant], part)
    return np.concatenate(
        [
            any_bits(rng, dtype, part),
            rng.uniform(-1, 1, part),
            rng.uniform(-2, 2, part),
            rng.uniform(-8, 8, part),
            sign * 2 ** rng.uniform(-info.nmant - 4, 64, part),
            sign + rng.uniform(-1, 1, part) * 2 ** rng.uniform(-info.nmant, 0, part),
            rng.uniform(-info.maxexp, info.maxexp, part),
            (overflows + rng.uniform(-2, 2, part)) * rng.choice([1, np.log(2)], part),
        ],
        dtype=dtype,
    )


def singles(rng, dtype, count):
    return (spread(rng, dtype, count),)


def angles(rng, dtype, count):
    """Also the floats next to multiples of pi / 2, and the nearest of all in each type."""
    multiples = np.floor(2 ** rng.uniform(0, np.finfo(dtype).nmant, count // 4)) * (PI / 2)
    nearest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    return (np.concatenate([spread(rng, dtype, count), multiples, nearest], dtype=dtype),)


def pairs(rng, dtype, count):
    """Unrelated numbers, numbers of like size, and two at the same end of the range."""
    x = spread(rng, dtype, count // 2)
    y = np.concatenate([rng.permutation(x), x * rng.uniform(-4, 4, len(x))], dtype=dtype)
    info = np.finfo(dtype)
    ends = rng.uniform(-1, 1, (2, count // 4)) * rng.choice([info.smallest_normal / 2, info.max], count // 4)
    return np.concatenate([x, x, ends[0]], dtype=dtype), np.concatenate([y, ends[1]], dtype=dtype)


def powers(rng, dtype, count):
    """Also exponents that spread the results over the whole range, and whole ones for negative bases."""
    info, x = np.finfo(dtype), spread(rng, dtype, count // 2)
    y = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x)) / np.log2(np.abs(x))
    aimed = x, np.where(x < 0, np.rint(y), y)
    return [
        np.concatenate(both, dtype=dtype) for both in zip(aimed, pairs(rng, dtype, count // 2), strict=True)
    ]


def special_values(dtype):
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    edges = [info.smallest_subnormal, info.smallest_normal, 1 - info.epsneg, 1 + info.eps, odd, info.max]
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 44, 100, np.inf, np.nan, *edges], dtype)
    return np.concatenate([magnitudes, -magnitudes])


@dataclass(frozen=True)
class Case:
    reference: Callable
    sample: Callable = singles

    def arguments(self, dtype, count, seed=0):
        """About `count` seeded operands, then every combination of special values."""
        with np.errstate(all="ignore"):
            drawn = self.sample(np.random.default_rng(seed), dtype, count)
            special = np.array(list(itertools.product(special_values(dtype), repeat=len(drawn)))).T
            # C leaves open what a signalling NaN does, and multiplying makes them quiet.
            return [kept(np.concatenate(both) * 1) for both in zip(drawn, special, strict=True)]

    def exact(self, *operands):
        wide = np.longdouble if operands[0].dtype == np.float64 else np.float64
        with np.errstate(all="ignore"):
            return self.reference(*(operand.astype(wide) for operand in operands))


CASES = {
    "sin": Case(np.sin, angles),
    "cos": Case(np.cos, angles),
    "tan": Case(np.tan, angles),
    "asin": Case(np.arcsin),
    "acos": Case(np.arccos),
    "atan": Case(np.arctan),
    "atan2": Case(np.arctan2, pairs),
    "sinh": Case(np.sinh),
    "cosh": Case(np.cosh),
    "tanh": Case(np.tanh),
    "asinh": Case(np.arcsinh),
    "acosh": Case(np.arccosh),
    "atanh": Case(np.arctanh),
    "exp": Case(np.exp),
    "exp2": Case(np.exp2),
    "expm1": Case(np.expm1),
    "log": Case(np.log),
    "log2": Case(np.log2),
    "log1p": Case(np.log1p),
    "sqrt": Case(np.sqrt),
    "rsqrt": Case(lambda x: 1 / np.sqrt(x)),
    "recip": Case(np.reciprocal),
    "erf": Case(erf),
    "pow": Case(np.power, powers),
    "hypot": Case(np.hypot, pairs),
    "rhypot": Case(lambda x, y: 1 / np.hypot(x, y), pairs),
    "degrees": Case(lambda x: x * (180 / PI)),
    "radians": Case(lambda x: x * (PI / 180)),
    "fmod": Case(np.fmod, pairs),
}


def ulp_errors(got, exact):
    """Each error in units of the exact result's last place; infinite for a wrong NaN or sign."""
    info, exact = np.finfo(got.dtype), as_flushed(got, exact)
    with np.errstate(all="ignore"):
        # Infinity counts as the number after the greatest.
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        distance = np.abs(np.clip(got.astype(exact.dtype), -beyond, beyond) - np.clip(exact, -beyond, beyond))
        exponent = np.frexp(np.clip(np.abs(exact), info.smallest_normal, info.max))[1]
        errors = np.ldexp(distance, info.nmant + 1 - exponent)
    wrong = np.isnan(got) | (np.signbit(got) != np.signbit(exact))
    return np.where(np.isnan(exact), np.where(np.isnan(got), 0, np.inf), np.where(wrong, np.inf, errors))
