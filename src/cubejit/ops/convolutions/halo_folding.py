"""Space to depth: a strided convolution of few channels becomes one of stride 1.

The pixels of each step of the stride become the channels of one pixel, and likewise the filter's taps. Taps
are added, with weight 0, to fill the last step. They would turn an infinity or a NaN beside a window into a
NaN, so if the images hold one, `repair` computes the result again without them.
"""

import itertools
import math
from dataclasses import replace

import cubejit as cj
from cubejit.ops.convolutions.problem import Convolution, Window
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.packing import ALIGN
from cubejit.ops.parts.scheduler import unravel

_MOST_CHANNELS = 64  # after folding


def can_fold(problem: Convolution) -> bool:
    return problem.groups == max(problem.window.dilation) == 1 and filter_shape(problem)[-1] <= _MOST_CHANNELS


def filter_shape(problem: Convolution) -> tuple[int, ...]:
    """Its taps and channels, once folded."""
    stride = problem.window.stride
    return *map(cj.div_ceil, problem.taps, stride), math.prod(stride) * problem.w.shape[-1]


def scratch_bytes(problem: Convolution) -> int:
    return math.prod(_shapes(problem)[0]) * problem.x.dtype.size


def folded(problem: Convolution) -> tuple[cj.Array, cj.Array, cj.Array]:
    """The images, with their padding; the filters; and a flag that is set if any of them is not finite."""
    flag = problem.x.device.zeros(1, cj.i32)
    x, w = new_arrays(problem)
    stride = problem.window.stride
    fold(problem.w, w, stride, (0,) * len(stride), flag)
    fold(problem.x, x, stride, problem.window.padding, flag)
    return x, w, flag


def stand_ins(problem: Convolution) -> list[cj.Array]:
    """Laid out as `new_arrays`, for planning. They take no memory, and must not reach a kernel."""
    x = problem.x

    def dense(shape: tuple[int, ...]) -> cj.Array:
        strides = tuple(math.prod(shape[axis + 1 :]) * x.dtype.size for axis in range(len(shape)))
        return replace(x, address=x.address - x.address % ALIGN, shape=shape, strides=strides)

    return list(map(dense, _shapes(problem)))


def new_arrays(problem: Convolution) -> list[cj.Array]:
    """Uninitialised folded images and filters."""
    return [problem.x.device.empty(shape, problem.x.dtype) for shape in _shapes(problem)]


def fold(
    x: cj.Array,
    out: cj.Array,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    flag: cj.Array | None = None,
) -> None:
    vectors = cj.vectorized(out, ALIGN // out.dtype.size)
    _fold.over(out.shape[:-1])(x, vectors, flag, padding, stride, x.shape[-1])


def repair(problem: Convolution, flag: cj.Array) -> None:
    if any(taps % step for taps, step in zip(problem.taps, problem.window.stride, strict=True)):
        arrays = problem.x, problem.w, problem.y, flag
        _repair[4 * problem.target.processors, 256](*arrays, problem.window, problem.epilogue)


def _shapes(problem: Convolution) -> tuple[tuple[int, ...], tuple[int, ...]]:
    (*taps, channels), lanes = filter_shape(problem), ALIGN // problem.x.dtype.size
    sizes = [pixels + reach - 1 for pixels, reach in zip(problem.y.shape[1:-1], taps, strict=True)]
    padded = cj.div_ceil(channels, lanes) * lanes
    return (len(problem.x), *sizes, padded), (len(problem.w), *taps, padded)


@cj.kernel(checked=False)
def _fold(
    x: cj.Tensor,
    out: cj.Tensor,
    flag: cj.Tensor | None,
    padding: tuple[int, ...],
    stride: cj.Const[tuple[int, ...]],
    channels: cj.Const[int],
) -> None:
    image, *pixel = cj.position()
    corner = [k * step - before for k, step, before in zip(pixel, stride, padding, strict=True)]
    values = [
        x.read_checked((image, *(k + d for k, d in zip(corner, phase, strict=True)), channel))
        for *phase, channel in itertools.product(*map(range, stride), range(channels))
    ]
    lanes = out.vector_size
    for number in cj.unroll(range(cj.div_ceil(len(values), lanes))):
        some = values[number * lanes : (number + 1) * lanes]
        out[image, *pixel, number] = cj.vector(*some, *[0] * (lanes - len(some)))
    if flag is not None and cj.isnan(sum(cj.f32(value) * 0 for value in values)):
        flag[0] = 1


@cj.kernel(checked=False)
def _repair(
    x: cj.Tensor, w: cj.Tensor, y: cj.Tensor, flag: cj.Tensor, window: cj.Const[Window], epilogue: Epilogue
) -> None:
    cj.wait_for_previous()
    for element in range(cj.ABSOLUTE_POS, y.size * int(flag[0]), cj.CUBE_COUNT * cj.CUBE_DIM):
        image, *pixel, filter = place = unravel(element, y.shape)
        total = cj.f32(0)
        for term in range(w[0].size):
            *tap, channel = unravel(term, w.shape[1:])
            axes = zip(pixel, window.stride, tap, window.padding, strict=True)
            value = x.read_checked((image, *(p * step + t - before for p, step, t, before in axes), channel))
            total += cj.f32(value) * w[filter, *tap, channel]
        y[place] = cj.cast(epilogue(total, place), y.dtype)
