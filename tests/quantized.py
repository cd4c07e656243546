"""Quantised tensors in NumPy and ml_dtypes, by their documented layout."""

import ml_dtypes
import numpy as np

import cubejit as cj

BITS = {"i8": 8, "i4": 4, "i2": 2, "e4m3": 8, "e5m2": 8, "e2m1": 4}
GREATEST = {"i8": 127, "i4": 7, "i2": 1, "e4m3": 448, "e5m2": 57344, "e2m1": 6}
FLOATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}


def numbers_of(q):
    """What the codes stand for, before they are scaled."""
    bits, values = BITS[q.format], np.asarray(q.values).view(np.uint8)
    codes = np.stack([values >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    codes = codes.reshape(*values.shape[:-1], values.shape[-1] * 8 // bits)[..., : (q.shape or (1,))[q.axis]]
    codes = np.moveaxis(codes, -1, q.axis).reshape(q.shape)
    if q.table is not None:
        return np.asarray(q.table)[codes].astype(np.float64)
    if q.format in FLOATS:
        return codes.view(FLOATS[q.format]).astype(np.float64)
    return codes - (codes >> bits - 1) * 2.0**bits


def spread_scales(q):
    """Each element's scale, in f32."""
    scales = np.asarray(q.scales).astype(np.float32)
    for axis, edge in enumerate(q.block):
        scales = scales.take(np.arange(q.shape[axis]) // edge * (edge > 0), axis)
    return scales if q.tensor_scale is None else scales * np.asarray(q.tensor_scale)


def elements_of(q):
    return numbers_of(q) * spread_scales(q)


def random_weight(rng, shape, format, block, axis=-1, scale_dtype=cj.f32, **more):
    """Of random finite codes, without `quantize`."""
    bits, axis = BITS[format], axis % len(shape)
    edges = block if isinstance(block, tuple) else [block if n == axis else 1 for n in range(len(shape))]
    others = [size for n, size in enumerate(shape) if n != axis]
    values = rng.integers(0, 256, (*others, -(-shape[axis] * bits // 8)), np.uint8)
    if format in ("e4m3", "e5m2"):
        values[~np.isfinite(values.view(FLOATS[format]))] = 1
    grid = [1 if edge < 0 else -(-size // edge) for size, edge in zip(shape, edges, strict=True)]
    scales = (rng.uniform(0.5, 2, grid) / min(GREATEST[format], 256)).astype(scale_dtype.dtype)
    return cj.ops.Quantized(values, scales, shape, format, block, axis, **more)
