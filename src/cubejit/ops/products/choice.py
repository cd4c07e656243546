"""Picks the path for a product, and the fastest of that path's candidates."""

import dataclasses
from collections.abc import Sequence

import cubejit as cj
from cubejit.ops.choosing import Path, candidates, small_numbers
from cubejit.ops.products import cpu, hopper, multistage, portable, skinny, tiny
from cubejit.ops.products.problem import Candidate, Problem

# The first that can run a problem and suits it is used.
PATHS: tuple[Path[Problem], ...] = (cpu, tiny, skinny, hopper, multistage, portable)


def _candidates(problem: Problem) -> Sequence[Candidate]:
    return candidates(PATHS, problem, f"matmul: a result of shape {problem.out.shape}")


def _exact_sample(problem: Problem) -> tuple[Problem]:
    return (dataclasses.replace(problem, a=small_numbers(problem.a), b=small_numbers(problem.b)),)


@cj.autotune(_candidates, sample=_exact_sample)
def run(problem: Problem, config: Candidate | None = None) -> None:
    assert config
    config.run(problem)
