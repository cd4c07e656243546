"""NumPy's copies, for `cj.Array`s of any strides."""

import cubejit as cj


def assign(out: cj.Array, x: cj.Array) -> None:
    """`out[...] = x`, for arrays of one shape that do not overlap."""
    order = sorted(range(out.ndim), key=lambda axis: (out.shape[axis] > 1, -abs(out.strides[axis])))
    _copy.over(out.transpose(order).shape)(x.transpose(order), out.transpose(order))


def reshaped(x: cj.Array, shape: tuple[int, ...]) -> cj.Array:
    """A view if the strides allow one, or else a copy."""
    try:
        return x.reshape(shape)
    except ValueError:
        copy = x.device.empty(shape, x.dtype)
        assign(copy.reshape(x.shape), x)
        return copy


@cj.kernel
def _copy(source: cj.Tensor, out: cj.Tensor) -> None:
    out[cj.position()] = source[cj.position()]
