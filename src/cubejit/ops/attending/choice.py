"""Picks the path for a problem. Nothing is timed, so that every process sums in the same order."""

from cubejit.ops.attending import hopper, solo, thin, tiled
from cubejit.ops.attending.problem import Problem


def run(problem: Problem) -> None:
    (hopper.plan(problem) or tiled.plan(problem) or thin.plan(problem) or solo.plan(problem)).run(problem)
