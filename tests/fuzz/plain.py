"""What a random program needs to run as plain Python on NumPy scalars. Nothing here comes from cubejit."""

import dataclasses
import math
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

INTEGERS = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
FLOATS = {f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)}
NUMBERS = INTEGERS | FLOATS
TYPES = NUMBERS | {"bool_": np.dtype(bool)}


class Unspecified(Exception):
    """The program did something that the language leaves open."""


class _Terminated(Exception):
    pass


def cast(dtype, x):
    if dtype.kind not in "iu":
        return np.asarray(x).astype(dtype)[()]
    info = np.iinfo(dtype)
    if isinstance(x, np.floating):
        return dtype.type(0 if math.isnan(x) else int(min(max(float(x), info.min), info.max)))
    return dtype.type((int(x) - info.min) % 2**info.bits + info.min)


def index(number):
    if not -(2**63) <= number < 2**63:
        raise Unspecified("an index needs more than 64 bits")
    return int(number)


class Tensor:
    """A stray read gives 0 and a stray write does nothing; both are noted in `strays`."""

    def __init__(self, array, strays):
        self.array, self.strays = array, strays

    def _holds(self, position):
        position = position if isinstance(position, tuple) else (position,)
        axes = zip(position, self.array.shape, strict=False)
        inside = all(isinstance(at, slice) or 0 <= int(at) < extent for at, extent in axes)
        if not inside:
            self.strays.append(position)
        return inside

    def __getitem__(self, position):
        return self.array[position] if self._holds(position) else self.array.dtype.type(0)

    def read_checked(self, position):
        return Tensor(self.array, strays=[])[position]

    def __setitem__(self, position, value):
        if self._holds(position):
            self.array[position] = cast(self.array.dtype, value)


def _saturated(like, number):
    info = np.iinfo(like.dtype)
    return like.dtype.type(min(max(number, info.min), info.max))


def _div_trunc(a, b):
    quotient = abs(int(a)) // abs(int(b)) if b else 0
    return cast(a.dtype, quotient if (a < 0) == (b < 0) else -quotient)


def _bits(x):
    return format(int(x) % 2 ** (8 * x.itemsize), f"0{8 * x.itemsize}b")


def _terminate():
    raise _Terminated


def language(strays):
    """What stands in for the `cubejit` module."""
    return SimpleNamespace(
        **{name: partial(cast, dtype) for name, dtype in TYPES.items()},
        bf16=lambda x: np.asarray(x).astype(ml_dtypes.bfloat16)[()],
        kernel=lambda function: function,
        func=lambda function: function,
        struct=dataclasses.dataclass,
        unroll=lambda iterable: iterable,
        terminate=_terminate,
        local=lambda length, make: Tensor(np.zeros(length, make(0).dtype), strays),
        reinterpret=lambda x, make: x.view(make(0).dtype),
        vector=lambda *lanes: np.array(lanes),
        select=lambda condition, a, b: a if condition else b,
        min=np.minimum,
        max=np.maximum,
        clamp=lambda x, low, high: np.minimum(np.maximum(x, low), high),
        sqrt=np.sqrt,
        floor=np.floor,
        ceil=np.ceil,
        trunc=np.trunc,
        round=np.rint,
        isnan=np.isnan,
        isinf=np.isinf,
        div_trunc=_div_trunc,
        mul_hi=lambda a, b: a.dtype.type(int(a) * int(b) >> 8 * a.itemsize),
        saturating_add=lambda a, b: _saturated(a, int(a) + int(b)),
        saturating_sub=lambda a, b: _saturated(a, int(a) - int(b)),
        count_ones=lambda x: _bits(x).count("1"),
        leading_zeros=lambda x: (_bits(x) + "1").index("1"),
        trailing_zeros=lambda x: (_bits(x)[::-1] + "1").index("1"),
        reverse_bits=lambda x: cast(x.dtype, int(_bits(x)[::-1], 2)),
    )


def run(source, arguments, units):
    """Runs the `kernel` of a source text for each unit in turn, and tells whether any access strayed."""
    strays = []
    names = {"cj": language(strays), "np": np, "math": math, "index": index}
    exec(source, names)
    wrapped = [Tensor(value, strays) if isinstance(value, np.ndarray) else value for value in arguments]
    with np.errstate(all="ignore"):
        for unit in range(units):
            names["cj"].ABSOLUTE_POS = unit
            try:
                names["kernel"](*wrapped)
            except _Terminated:
                continue
    return bool(strays)
