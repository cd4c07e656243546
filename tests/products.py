"""Checks `ops.matmul` against float64, with any candidate forced and poison around every array."""

from unittest import mock

import numpy as np

import cubejit as cj
from cubejit.ops.products import api, choice

MARGIN = 32  # elements of poison before and after an array
GUARD = 77  # what surrounds a result


def operand(shape, dtype, layout="C", seed=0, poison=None):
    """Seeded numbers that every type holds exactly, in the middle of NaNs (for integers, of 127s).

    `layout` is "C", "F" (the last two axes swapped in memory), "padded" (rows at multiples of 16 bytes, with
    poison between), "odd" (misaligned, with such gaps), "stepped" or "reversed".
    """
    dtype = np.dtype(dtype)
    if layout == "F" and len(shape) > 1:
        return operand((*shape[:-2], shape[-1], shape[-2]), dtype, "C", seed, poison).mT
    if poison is None:
        poison = 127 if dtype.kind in "iu" else np.nan
    n = shape[-1]
    row = {"padded": n // 16 * 16 + 16, "odd": n + 3, "stepped": 2 * n}.get(layout, n)
    size, first = int(np.prod(shape[:-1])) * row, MARGIN + (layout == "odd")
    memory = np.full(size + 2 * MARGIN + 1, poison, dtype)
    rows = memory[first : first + size].reshape(*shape[:-1], row)
    x = rows[..., ::2] if layout == "stepped" else np.flip(rows) if layout == "reversed" else rows[..., :n]
    numbers = np.random.default_rng([seed, *shape]).integers(-7, 8, shape)
    x[...] = numbers if dtype.kind in "iu" else numbers / 4
    return x


def forced(run):
    """`ops.matmul`, which hands its `Problem` to `run`."""

    def matmul(*args, **options):
        with mock.patch.object(choice, "run", run):
            return cj.host_function(writes="out")(api.matmul.__wrapped__)(*args, **options)

    return matmul


def candidates(path, a, b, **options):
    """Those of a path for this call on the current device; none if it cannot run it."""
    found = []
    forced(lambda problem: found.extend(path.candidates(problem) if path.can_run(problem) else []))(
        a, b, **options
    )
    return found


def check(a, b, candidate=None, *, out_layout="C", out_dtype=None, reference=None, **options):
    """Multiplies on the current device, by the tuner's choice if there is no `candidate`.

    The operands' products are exact, so only the result's type may round. `reference` is the epilogue in
    NumPy, if it cannot take arrays itself.
    """
    expected = a.astype(np.float64) @ b.astype(np.float64)
    scale_a, scale_b, bias = (np.asarray(options.get(name, neutral), np.float64) for name, neutral in _TERMS)
    expected = expected * (scale_a[:, None] if scale_a.ndim == 1 else scale_a) * scale_b + bias
    expected = (reference or options.get("epilogue") or np.asarray)(expected)
    dtype = np.dtype(
        out_dtype or (np.int32 if a.dtype.kind in "iu" else cj.bf16 if a.itemsize == 1 else a.dtype)
    )
    out = operand(expected.shape or (1,), dtype, out_layout, seed=1, poison=GUARD).reshape(expected.shape)
    (forced(candidate.run) if candidate else api.matmul)(a, b, out=out, **options)
    tolerance = 0 if dtype.kind in "iu" else {1: 0.13, 2: 2**-7, 4: 2e-6, 8: 1e-13}[dtype.itemsize]
    np.testing.assert_allclose(
        out.astype(np.float64), expected, tolerance, tolerance, err_msg=repr(candidate)
    )
    out[...] = GUARD
    assert (out.base == dtype.type(GUARD)).all(), f"{candidate} wrote outside its result"


def check_path(path, a, b, **options):
    """Checks every candidate that a path has for this call."""
    matmul_options = {
        name: value for name, value in options.items() if name not in ("out_layout", "reference")
    }
    found = candidates(path, a, b, **matmul_options)
    assert found, f"{path.__name__} cannot run this"
    for candidate in found:
        check(a, b, candidate, **options)


_TERMS = (("scale_a", 1), ("scale_b", 1), ("bias", 0))
