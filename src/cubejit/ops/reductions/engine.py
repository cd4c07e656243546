"""Runs any reduction on any device."""

from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.reductions import cpu, gpu
from cubejit.ops.reductions.operators import Operator
from cubejit.ops.reductions.problem import Stage, plain_form


def run(x: cj.Array, axes: Sequence[int], out: cj.Array, operator: Operator, initial: Any = None) -> None:
    """`out` has the axes of `x`, with size 1 on `axes`, and does not overlap it."""
    if x.size:
        (cpu if x.device.target.vector_bytes else gpu).run(plain_form(x, axes, out, operator, initial))
    else:
        _of_nothing.over(out.shape)(out, Stage(operator, 0, initial))


@cj.kernel
def _of_nothing(out: cj.Tensor, stage: Stage) -> None:
    out[cj.position()] = cj.cast(stage.stored(stage.operator.identity())[0], out.dtype)
