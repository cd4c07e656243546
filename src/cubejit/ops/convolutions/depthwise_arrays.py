"""What the depthwise and grouped kernels share: arrays with three spatial axes, and sums in parts."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.arrays import spanned
from cubejit.ops.convolutions.problem import Convolution, Window
from cubejit.ops.parts import splitting
from cubejit.ops.parts.packing import ALIGN
from cubejit.ops.parts.scheduler import unravel

DEPTH, ROWS, COLUMNS, CHANNELS = 1, 2, 3, 4  # the axes after the images
_REGISTER_FILE = 1 << 16
_NEAR = 1 << 30  # the sum of two such offsets fits an i32


class Axis(NamedTuple):
    """Results that are `spacing` apart share inputs, as those of an undilated filter of stride `hop` do."""

    taps: int
    stride: int
    dilation: int

    @staticmethod
    def of(problem: Convolution) -> tuple["Axis", ...]:
        return tuple(map(Axis, problem.taps, problem.window.stride, problem.window.dilation))

    def reach(self, results: int) -> int:
        """The inputs that so many neighbouring results span."""
        return (results - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def spacing(self) -> int:
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def hop(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    def runs(self, size: int, length: int) -> int:
        """How many runs of spaced results cover an axis."""
        return min(size, self.spacing * cj.div_ceil(size, self.spacing * length))

    def first(self, run: Any, length: Any) -> Any:
        block, phase = divmod(run, self.spacing)
        return cj.i32(block) * length * self.spacing + cj.i32(phase)


def in_three_dimensions(problem: Convolution) -> Convolution:
    """The same work. The signals of a 1-D batch become the rows of one image."""
    missing, window = 3 - len(problem.taps), problem.window
    after_first, before_all = (slice(None), *[None] * missing), (None,) * missing
    images = before_all if missing == 2 else after_first
    ones = (1,) * missing
    return replace(
        problem,
        x=problem.x[images],
        w=problem.w[after_first],
        y=problem.y[images],
        window=Window(ones + window.stride, ones + window.dilation, (0,) * missing + window.padding),
    )


def fits_32_bits(problem: Convolution) -> bool:
    """Whether positions do, with a margin for tiles that overhang, and counts of tiles."""
    axes = zip(Axis.of(problem), problem.y.shape[1:], problem.window.padding, strict=False)
    reach = max(axis.reach(size + 64 * axis.dilation) + abs(padding) for axis, size, padding in axes)
    return max(reach, *problem.x.shape, problem.y.size // 4) < 2**29


def is_small(problem: Convolution) -> bool:
    """Whether latency counts for more than throughput."""
    return problem.y.size < 8000 * problem.target.processors


def registers_for(needed: int) -> int:
    """The limit to compile with: the most that leaves room for as many planes as `needed` does."""
    return next((limit for limit in (64, 80, 96, 128, 168) if needed <= limit), 255)


def resident_cubes(target: cj.Target, units: int, registers: int, shared_bytes: int = 0) -> int:
    """How many the device runs at once."""
    by_memory = (target.shared_bytes + 1024) // (shared_bytes + 1024)
    return target.processors * min(_REGISTER_FILE // (registers * units), by_memory)


def is_channels_last(x: cj.Array) -> bool:
    """Whether neighbours in memory are channels rather than pixels."""
    steps = [abs(step) if size > 1 else math.inf for size, step in zip(x.shape, x.steps, strict=True)]
    return steps[-1] <= min(steps[1:])


def widest(x: cj.Array, axis: int) -> int:
    """The most elements along an axis that one access can take."""
    if x.steps[axis] != 1:
        return 1
    others = [step for k, step in enumerate(x.steps) if k != axis and x.shape[k] > 1]
    return math.gcd(math.gcd(ALIGN, x.alignment) // x.dtype.size, x.shape[axis], *others)


@cj.struct(frozen=True)
class Flat:
    """An array as vectors along one axis, which positions on that axis count.

    Its offsets have 32 bits where they can, and pairs of 16-bit numbers stay packed until they are used.
    """

    memory: Any
    origin: Any
    shape: tuple[Any, ...]
    steps: tuple[Any, ...]
    known: cj.Const[tuple[int | None, ...]]  # the steps that are compiled in
    axis: cj.Const[int]
    width: cj.Const[int]
    dtype: cj.Const[cj.DType]

    def offset(self, position: tuple[Any, ...]) -> Any:
        steps = [step if known is None else known for step, known in zip(self.steps, self.known, strict=True)]
        return sum((k * step for k, step in zip(position, steps, strict=True)), self.origin)

    def moved(self, offset: Any, *moves: tuple[int, int]) -> Any:
        """By a constant along some axes. Added last and in 64 bits, a known distance costs nothing."""
        known = 0
        for axis, distance in moves:
            step = self.known[axis]
            if step is not None and abs(distance * step) < _NEAR // len(moves):
                known += distance * step
            else:
                offset += distance * self.steps[axis]
        return int(offset) + known

    def has(self, axis: int, k: Any) -> Any:
        return cj.u32(k) < cj.u32(self.shape[axis])

    def read(self, offset: Any, exists: Any) -> Any:
        """A vector as registers hold it, or zeros."""
        dtype = cj.u32 if self.memory.dtype is cj.u16 else self.memory.dtype
        zeros = cj.Vector.fill(dtype(0), self.memory.vector_size)
        return cj.cast(self.memory.unchecked[offset], dtype) if exists else zeros

    def numbers(self, held: Any, dtype: cj.DType) -> list[Any]:
        """Of what `read` gave."""
        if held.dtype is self.dtype:
            return list(cj.cast(held, dtype))
        if self.dtype is cj.bf16 and dtype is cj.f32:  # one instruction each
            halves = [
                cj.reinterpret(bits, dtype) for word in held for bits in (word << 16, word & 0xFFFF0000)
            ]
            return halves[: self.width]
        return list(cj.cast(cj.reinterpret(held, self.dtype), dtype))[: self.width]

    def write(self, offset: Any, exists: Any, values: list[Any]) -> None:
        vector = cj.vector(*(cj.cast(value, self.dtype) for value in values))
        self.store(offset, exists, cj.reinterpret(vector, self.memory.dtype))

    def store(self, offset: Any, exists: Any, vector: Any) -> None:
        if exists:
            self.memory.unchecked[offset] = vector


def as_flat(
    x: cj.Array, axis: int = CHANNELS, most: int = 1, fixed: int | None = None, packed: bool = True
) -> Flat:
    """The vectors' width divides `most`. The step along the axis `fixed` is compiled in."""
    width = math.gcd(widest(x, axis), most)
    memory, below = spanned(x)
    offset = cj.i32 if memory.size < _NEAR else cj.i64
    shape = [size // width if k == axis else size for k, size in enumerate(x.shape)]
    steps = [step if k == axis else step // width * (shape[k] > 1) for k, step in enumerate(x.steps)]
    known = tuple(
        step if offset is cj.i32 and (k == fixed or (k, step) == (axis, 1)) else None
        for k, step in enumerate(steps)
    )
    words = memory.view(cj.u32 if width > 1 else cj.u16) if packed and x.dtype.size == 2 else memory
    vectors = cj.vectorized(words, width * x.dtype.size // words.dtype.size)
    sizes, strides = tuple(map(cj.i32, shape)), tuple(map(offset, steps))
    return Flat(vectors, offset(below // width), sizes, strides, known, axis, width, x.dtype)


def in_parts(problem: Convolution, wanted: int, launch: Callable[[cj.Array, int], None]) -> None:
    """Computes the filter's gradient as the sum of at most `wanted` parts, each like `problem.w`.

    `launch` gets (*w.shape, parts) to fill, and their number.
    """
    w = problem.w
    room = problem.room // (w.size * problem.sum_type.size)
    count = max(1, min(wanted, room))
    parts = w.device.empty((count, *w.shape), problem.sum_type) if count > 1 else w[None]
    launch(parts.transpose(1, 2, 3, 4, 5, 0), count)
    padding = tuple(map(cj.i32, problem.window.padding))
    group = len(w) // problem.groups, w.shape[-1]
    splitting.add_up(parts, w, _Recount(problem.x, problem.y, Axis.of(problem), padding, *group))


@cj.struct(frozen=True)
class _Recount:
    """An epilogue that sums an element of the filter's gradient again, from its definition, if it is NaN.

    Tiles overhang y and have zeros there, which spread an infinity or a NaN in x to taps that never meet it.
    """

    x: Any
    y: Any
    axes: cj.Const[tuple[Axis, ...]]
    padding: tuple[Any, ...]
    filters: int  # of a group
    channels: int

    def __call__(self, total: Any, position: tuple[Any, ...]) -> Any:
        if cj.isnan(total):
            filter, *tap, channel = position
            channel += filter // self.filters * self.channels
            dtype = cj.f64 if total.dtype is cj.f64 else cj.f32
            exact = dtype(0)
            for row in range(math.prod(self.y.shape[:-1])):
                image, *pixel = unravel(row, self.y.shape[:-1])
                axes = zip(pixel, tap, self.axes, self.padding, strict=True)
                source = [p * axis.stride + t * axis.dilation - before for p, t, axis, before in axes]
                value = dtype(self.x.read_checked((image, *source, channel)))
                exact += value * dtype(self.y[image, *pixel, filter])
                if cj.isnan(exact):
                    break
            total = cj.cast(exact, total.dtype)
        return total
