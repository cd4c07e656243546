"""The library's workloads, which `cubejit bench` runs. Each module here is a `Family`.

A row is a frozen dataclass of plain values, since it travels to another process. It makes its arrays only
when it is run.
"""

import importlib
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol, cast

import cubejit as cj

# The usual tables. A family may have others.
HEADLINE = "headline"  # for a large GPU
CPU = "cpu"  # in f32, and scaled to fit
SMALL = "small"  # timed on the host's clock, so they show what a warm call costs


class Arrays(Protocol):
    """Makes seeded inputs: PyTorch's tensors if it is installed, or else NumPy's arrays.

    `order` lists the axes from the outermost in memory to the innermost. By default that is C order.
    """

    def normal(self, shape: Sequence[int], dtype: cj.DType, order: Sequence[int] = ()) -> Any:
        """Standard normal floats, or integers with a deviation of 30, or as many True as False."""


@dataclass(frozen=True)
class Case:
    """Functions of `inputs` that give the same. A peer's is None if it has no way to."""

    inputs: tuple[Any, ...]
    ours: Callable[..., Any]
    torch: Callable[..., Any] | None  # takes the module `torch`, and then the inputs
    numpy: Callable[..., Any] | None = None
    flops: int = 0  # on the first input's type
    nbytes: int | None = None  # the least memory traffic; by default, the inputs' and the results' sizes
    tolerance: float | None = None  # of the error, as a share of the result's norm; by default, its type's
    is_checked_in_f32: bool = False  # for when the peer's rounding in the inputs' type would hide any fault
    compared: Callable[[Any], Any] = lambda result: result  # the array, or tuple of them, that must agree


class Row(Protocol):
    """Its `str` is its label."""

    def case(self, arrays: Arrays) -> Case: ...


@dataclass(frozen=True)
class Room:
    """How large a random row may be on the device."""

    elements: int  # of one array
    flops: int
    floats: tuple[cj.DType, ...]  # to choose from


class Family(Protocol):
    """It may have a `LEGEND` too: a few words for the chart, on how to read its labels."""

    TABLES: Mapping[str, Sequence[Row]]

    def random_row(self, rng: Random, room: Room) -> Row:
        """One that nobody has tuned for."""


def families() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def family(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{__name__}.{name}"))


def legend(name: str) -> str:
    return str(getattr(family(name), "LEGEND", "")) if name in families() else ""


def random_size(rng: Random, least: int, most: int, multiple: int = 1) -> int:
    """Each doubling is as likely as the next."""
    return math.ceil(int(least * (most / least) ** rng.random()) / multiple) * multiple


def random_shape(rng: Random, room: Room, rank: int) -> tuple[int, ...]:
    """Half of its sizes are multiples of 8 or 64. It fills a 256th of the room or more."""
    while True:
        shape = [random_size(rng, 2, room.elements, rng.choice((1, 1, 8, 64))) for _ in range(rank)]
        if room.elements >> 8 <= math.prod(shape) <= room.elements:
            return tuple(shape)


def dimensions(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
