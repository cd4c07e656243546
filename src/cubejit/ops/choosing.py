"""How an operation picks a path for its problem, and what the tuner then times."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import cubejit as cj

_Problem = TypeVar("_Problem", contravariant=True)

_GOLDEN = 0x9E3779B1  # 2**32 over the golden ratio: its multiples scatter well


class Way(Protocol[_Problem]):
    """A candidate: a frozen dataclass, whose repr names it in the tuner's records.

    It is right for every problem that its path `can_run`, whatever the sizes.
    """

    def run(self, problem: _Problem) -> None: ...


class Path(Protocol[_Problem]):
    """A module with a family of candidates."""

    def can_run(self, problem: _Problem) -> bool:
        """Whether the types and the target allow it."""

    def suits(self, problem: _Problem) -> bool:
        """Whether it is the path to use, given that none before it in the list was."""

    def candidates(self, problem: _Problem) -> Sequence[Way[_Problem]]:
        """The few that are worth timing, the likeliest first."""


def candidates(paths: Sequence[Path[Any]], problem: Any, subject: str) -> Sequence[Way[Any]]:
    """Those of the first path that can run the problem and suits it."""
    able = [path for path in paths if path.can_run(problem)]
    if not able:
        raise cj.LaunchError(f"{subject} is too large; compute it in parts")
    found = next((path for path in able if path.suits(problem)), able[-1]).candidates(problem)
    return found[:1] if problem.target.name.startswith("sim") else found  # it has no fastest


def small_numbers(x: cj.Array) -> cj.Array:
    """An array of -1, 0 and 1 with the layout and the alignment of `x`, for the tuner to run on.

    Its sums come out the same in any order. On the caller's numbers, right candidates could disagree where
    sums cancel or an epilogue jumps.
    """
    reaches = [(size - 1) * step for size, step in zip(x.shape, x.steps, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    first = below + (x.address // x.dtype.size - below) % 16
    memory = x.device.empty(first + 1 + sum(reach for reach in reaches if reach > 0), x.dtype)
    _scatter_small_numbers.over(memory.size)(memory)
    return memory.as_strided(x.shape, x.steps, first).read_only()


@cj.kernel
def _scatter_small_numbers(x: cj.Tensor) -> None:
    mixed = cj.u32(cj.ABSOLUTE_POS) * _GOLDEN
    mixed = (mixed ^ mixed >> 15) * _GOLDEN
    x[cj.ABSOLUTE_POS] = x.dtype(cj.i32(cj.mul_hi(mixed, cj.u32(3))) - 1)
