"""Picks the path for a product, and the fastest of that path's candidates."""

import dataclasses

import cubejit as cj
from cubejit.ops.products import ampere, cpu, hopper, portable, skinny, tiny
from cubejit.ops.products.problem import Candidate, Path, Problem

# The first that can run a problem and suits it is used.
PATHS: tuple[Path, ...] = (cpu, tiny, skinny, hopper, ampere, portable)

_GOLDEN = 0x9E3779B1  # 2**32 over the golden ratio: its multiples scatter well


def _candidates(problem: Problem) -> list[Candidate]:
    able = [path for path in PATHS if path.can_run(problem)]
    if not able:
        raise cj.LaunchError(
            f"matmul: a result of shape {problem.out.shape} is too large; compute it in parts"
        )
    candidates = next((path for path in able if path.suits(problem)), able[-1]).candidates(problem)
    return candidates[:1] if problem.target.name.startswith("sim") else candidates  # it has no fastest


def _exact_sample(problem: Problem) -> tuple[Problem]:
    """The same product on -1, 0 and 1, whose sums come out the same in any order.

    On the caller's numbers, right candidates could disagree where sums cancel or an epilogue jumps.
    """
    return (dataclasses.replace(problem, a=_small_numbers(problem.a), b=_small_numbers(problem.b)),)


def _small_numbers(x: cj.Array) -> cj.Array:
    """An array with the layout and the alignment of `x`."""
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


@cj.autotune(_candidates, sample=_exact_sample)
def run(problem: Problem, config: Candidate | None = None) -> None:
    assert config
    config.run(problem)
