"""Filters of one tap that meet every pixel: such a convolution is a matrix product as it stands."""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.convolutions.problem import Candidate, Convolution
from cubejit.ops.parts import packing, splitting
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.products.api import matmul


@dataclass(frozen=True)
class Pointwise:
    def run(self, problem: Convolution) -> None:
        (x, y), w = _matrices(problem), problem.w[:, *[0] * len(problem.taps)]
        if not problem.of_weights:
            bias, function = problem.epilogue.bias, problem.epilogue.function
            matmul(x, w.T, bias=bias and bias.array, epilogue=function, out=y)
        elif x.ndim == 2:
            matmul(y.T, x, out=w)
        else:
            by_image = splitting.new_parts(w, len(x), problem.sum_type)
            splitting.add_up(matmul(y.mT, x, out=by_image), w, Epilogue())


def _matrices(problem: Convolution) -> list[cj.Array]:
    """x and y with a row for each pixel: of all images or of each, if the strides allow either."""
    for batch in (), (len(problem.x),):
        try:
            return [x.reshape(*batch, -1, x.shape[-1]) for x in (problem.x, problem.y)]
        except ValueError:
            continue
    return []


def can_run(problem: Convolution) -> bool:
    x, w, y, window = problem.x, problem.w, problem.y, problem.window
    is_plain = problem.groups == math.prod(problem.taps) == 1 and not any(window.padding)
    if not (is_plain and x.shape[:-1] == y.shape[:-1] and max(window.stride) == 1 and _matrices(problem)):
        return False
    parts = len(x) * len(w) * packing.padded_length(w.shape[-1], problem.sum_type) * problem.sum_type.size
    return not problem.of_weights or _matrices(problem)[0].ndim == 2 or parts <= x.nbytes + y.nbytes


def suits(problem: Convolution) -> bool:
    return True


def candidates(problem: Convolution) -> list[Candidate]:
    return [Pointwise()]
