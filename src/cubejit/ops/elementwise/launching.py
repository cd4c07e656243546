"""Runs elementwise problems."""

import itertools
from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise import cpu
from cubejit.ops.elementwise.problem import Problem
from cubejit.ops.elementwise.straight import Straight
from cubejit.ops.elementwise.turning import Turning


def run(problem: Problem) -> None:
    if problem.outputs[0].device.target.name == "cpu":
        cpu.run(problem)
    else:
        run_together([problem])


def run_together(problems: Sequence[Problem]) -> None:
    """In one launch, as a GPU would."""
    jobs = tuple(Turning.of(problem) or Straight.of(problem) for problem in problems)
    units = max(job.units for job in jobs)
    *starts, cubes = itertools.accumulate((job.cubes(units) for job in jobs), initial=0)
    _run[cubes, units](jobs, tuple(starts[1:]))


@cj.kernel(checked=False)
def _run(jobs: tuple[Any, ...], starts: tuple[int, ...]) -> None:
    cj.allow_next()
    cj.wait_for_previous()
    for job, start, end in zip(jobs, (0, *starts), (*starts, None), strict=True):
        if start <= cj.CUBE_POS and (end is None or end > cj.CUBE_POS):
            job.run(cj.max(cj.CUBE_POS - start, 0))
