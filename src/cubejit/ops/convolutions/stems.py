"""The gradient of a filter with a stride and few channels, on Hopper, through folded images."""

import math
from dataclasses import dataclass, replace

import cubejit as cj
from cubejit.ops.convolutions import halo_folding, hopper
from cubejit.ops.convolutions.problem import Candidate, Convolution, Window


def can_run(problem: Convolution) -> bool:
    is_stem = problem.of_weights and max(problem.window.stride) > 1 and halo_folding.can_fold(problem)
    return is_stem and hopper.can_run(problem) and hopper.can_run(_folded(problem))


def suits(problem: Convolution) -> bool:
    """If it at least halves the boxes that a pixel is read in, each of which has 16 channels or more."""
    is_worth = problem.w.shape[-1] <= 8 and halo_folding.scratch_bytes(problem) < problem.room // 2
    fewer = 2 * math.prod(halo_folding.filter_shape(problem)[:-1]) <= math.prod(problem.taps)
    return is_worth and fewer and hopper.suits(_folded(problem))


def candidates(problem: Convolution) -> list[Candidate]:
    return [Stem(way) for way in hopper.candidates(_folded(problem))]


@dataclass(frozen=True)
class Stem:
    way: Candidate

    def run(self, problem: Convolution) -> None:
        folded, window = _folded(problem, halo_folding.new_arrays(problem)), problem.window
        halo_folding.fold(problem.x, folded.x, window.stride, window.padding)
        self.way.run(folded)
        _unfold.over(problem.w.shape)(folded.w, problem.w, window.stride)


def _folded(problem: Convolution, arrays: list[cj.Array] | None = None) -> Convolution:
    """Without `arrays` for its images and filters, it is only good for planning."""
    x, w = arrays or halo_folding.stand_ins(problem)
    rank = len(problem.taps)
    folded = Convolution(x, w, problem.y, Window((1,) * rank, (1,) * rank, (0,) * rank), of_weights=True)
    return replace(folded, taken_bytes=folded.room - problem.room + x.nbytes + w.nbytes)


@cj.kernel(checked=False)
def _unfold(folded: cj.Tensor, w: cj.Tensor, stride: cj.Const[tuple[int, ...]]) -> None:
    filter, *taps, channel = cj.position()
    phase = sum(
        tap % step * math.prod(stride[axis + 1 :])
        for axis, (tap, step) in enumerate(zip(taps, stride, strict=True))
    )
    steps = (tap // step for tap, step in zip(taps, stride, strict=True))
    w[filter, *taps, channel] = folded[filter, *steps, phase * w.shape[-1] + channel]
