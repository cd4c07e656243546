"""The path for CPUs. A cube's units are the lanes of a register, and each decodes a word at a time."""

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.products.cpu import evenly
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import Parts
from cubejit.ops.quantization.rows import Rows
from cubejit.ops.quantization.tensor import rows_of

_MOST_ROWS = 256
_TILES_EACH = 8  # of columns, for a cube of `_dots`
_SWEEP_WORDS, _SWEEP_DEPTH = 256, 8
_LEAST_PART = 256  # of k


def suits(a: cj.Array, rows: int, along_k: bool) -> bool:
    return a.device.target.vector_bytes > 0 and rows <= _MOST_ROWS


def run(problem: QuantizedProblem) -> None:
    (m, k), n, target, per_word = problem.a.shape, problem.n, problem.target, problem.format.per_word
    units, weight = target.vector_bytes // 4, rows_of(problem.weight, per_word)
    registers = target.vector_registers * 4 // problem.sum_type.size
    rows = evenly(m, 4 if problem.along_k else 8)
    if problem.along_k:
        columns = min(4, max(1, (registers - 4) // (rows + 2)))
        shape = cj.div_ceil(k, per_word * units), m, per_word, units
        spread = problem.a.device.empty(shape, problem.sum_type)
        _spread[shape[:2], units](problem.a, spread)
        launch = _dots[(cj.div_ceil(n, columns * _TILES_EACH), cj.div_ceil(m, rows)), units]
        launch(spread, weight, problem.out, problem.epilogue, rows, columns, k % (per_word * units) > 0)
    else:
        counts = cj.div_ceil(n, per_word * _SWEEP_WORDS), cj.div_ceil(m, rows)
        parts = Parts(problem, k, min(target.processors // (counts[0] * counts[1]), k // _LEAST_PART))
        launch = _sweeps[(*counts, parts.count), units]
        launch(problem.a, weight, parts.stacked, parts.epilogue, parts.steps_each, rows, problem.sum_type)
        parts.finish()


@cj.kernel(checked=False)
def _spread(a: cj.Tensor, spread: cj.Tensor) -> None:
    """Puts side by side the elements that meet the same place of neighbouring words."""
    chunk, i, per_word = cj.CUBE_POS_X, cj.CUBE_POS_Y, spread.shape[2]
    for place in range(per_word):
        k = (chunk * cj.CUBE_DIM + cj.UNIT_POS) * per_word + place
        spread[chunk, i, place, cj.UNIT_POS] = a[i].read_checked(k)


@cj.kernel(checked=False)
def _dots(
    a: cj.Tensor,
    weight: Rows,
    out: cj.Tensor,
    epilogue: Epilogue,
    height: cj.Const[int],
    width: cj.Const[int],
    ragged: cj.Const[bool],
) -> None:
    """For a weight that is packed along k."""
    (m, n), top, first = out.shape, cj.CUBE_POS_Y * height, cj.CUBE_POS_X * width * _TILES_EACH
    rows = [min(top + r, m - 1) for r in range(height)]
    for left in range(first, min(first + width * _TILES_EACH, n), width):
        columns = [min(left + c, n - 1) for c in range(width)]
        sums = [a.dtype(0)] * (height * width)
        for chunk in range(len(a)):
            loaded = [weight.load((j,), chunk * cj.CUBE_DIM + cj.UNIT_POS, ragged) for j in columns]
            for place in cj.unroll(range(weight.run)):
                right = [weight.value(run, place) for run in loaded]
                factors = [(a[chunk, i, place, cj.UNIT_POS], w) for i in rows for w in right]
                sums[:] = [cj.fma(x, w, total) for (x, w), total in zip(factors, sums, strict=True)]
        totals = cj.shared((len(sums), cj.CUBE_DIM), a.dtype)
        for place, total in enumerate(sums):
            totals[place, cj.UNIT_POS] = total
        cj.sync_cube()
        for place in range(cj.UNIT_POS, len(sums), cj.CUBE_DIM):
            position = top + place // width, left + place % width
            out.write_checked(position, cj.cast(epilogue(sum(totals[place]), position), out.dtype))
        cj.sync_cube()


@cj.kernel(checked=False)
def _sweeps(
    a: cj.Tensor,
    weight: Rows,
    out: cj.Tensor,
    epilogue: Epilogue,
    part: int,
    height: cj.Const[int],
    sum_type: cj.Const[cj.DType],
) -> None:
    """For a weight that is packed along n, which is read as it lies in memory, several rows side by side."""
    (m, k), top, unit, units = a.shape, cj.CUBE_POS_Y * height, cj.UNIT_POS, cj.CUBE_DIM
    first, offset = cj.CUBE_POS_Z * part, cj.CUBE_POS_X * (_SWEEP_WORDS // units)
    last, chunks = (
        min(first + part, k),
        min(_SWEEP_WORDS // units, cj.div_ceil(out.shape[2], weight.run * units) - offset),
    )
    totals = cj.shared((_SWEEP_WORDS // units, weight.run, height, units), sum_type, align=64)
    factors = cj.shared((height, _SWEEP_DEPTH), sum_type)
    for start in range(first, last, _SWEEP_DEPTH):
        steps = [min(start + step, last - 1) for step in range(_SWEEP_DEPTH)]
        cj.sync_cube()
        for r in range(height):
            for step in range(unit, _SWEEP_DEPTH, units):
                factors[r, step] = a[min(top + r, m - 1), :last].read_checked(start + step)
        cj.sync_cube()
        for chunk in range(chunks):
            loaded = [weight.load((at,), (offset + chunk) * units + unit, True) for at in steps]
            for place in cj.unroll(range(weight.run)):
                right = [weight.value(run, place) for run in loaded]
                for r in cj.unroll(range(height)):
                    earlier = sum_type(0) if start == first else totals[chunk, place, r, unit]
                    products = (factors[r, step] * w for step, w in enumerate(right))
                    totals[chunk, place, r, unit] = sum(products, earlier)
    cj.sync_cube()
    for r in range(min(height, m - top)):
        for column in range(unit, chunks * units * weight.run, units):
            word, place = divmod(column, weight.run)
            position = top + r, offset * units * weight.run + column
            value = epilogue(totals[word // units, place, r, word % units], position)
            out[cj.CUBE_POS_Z].write_checked(position, cj.cast(value, out.dtype))
