"""On a CPU the compiler chooses the vectors, and turns tiles in registers."""

from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.problem import Problem, results


def run(problem: Problem) -> None:
    _each.over(problem.shape)(problem.function, problem.inputs, problem.outputs)


@cj.kernel(checked=False)
def _each(function: cj.Const[Any], inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
    place = cj.position()
    items = [x[place] if isinstance(x, cj.Tensor) else x for x in inputs]
    for out, value in zip(outputs, results(function, items), strict=True):
        out[place] = value
