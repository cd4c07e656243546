"""Picks the path for a convolution, and the fastest of that path's candidates."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.choosing import Path, candidates, small_numbers
from cubejit.ops.convolutions import (
    cpu,
    depthwise,
    grouped,
    halo,
    hopper,
    multistage,
    pointwise,
    portable,
    stems,
)
from cubejit.ops.convolutions.problem import Candidate, Convolution

# The first that can run a problem and suits it is used.
PATHS: tuple[Path[Convolution], ...] = (
    pointwise,
    cpu,
    grouped,
    depthwise,
    halo,
    stems,
    hopper,
    multistage,
    portable,
)


def _candidates(problem: Convolution) -> Sequence[Candidate]:
    return candidates(PATHS, problem, f"a convolution of {problem.x.shape} to {problem.y.shape}")


def _exact_sample(problem: Convolution) -> tuple[Convolution]:
    read: dict[str, Any] = {
        name: small_numbers(getattr(problem, name)) for name in ("xy" if problem.of_weights else "xw")
    }
    return (dataclasses.replace(problem, **read),)


@cj.autotune(_candidates, sample=_exact_sample)
def run(problem: Convolution, config: Candidate | None = None) -> None:
    assert config
    config.run(problem)
