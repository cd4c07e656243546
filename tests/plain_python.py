"""Holds a helper, run in a kernel, to what the same function does as plain Python on NumPy scalars."""

import numpy as np

import cubejit as cj


@cj.kernel
def _each(function: cj.Const, inputs, outputs):
    i = cj.ABSOLUTE_POS
    results = function(*[x[i] for x in inputs])
    for out, result in zip(outputs, results if isinstance(results, tuple) else [results], strict=True):
        out[i] = result


def in_python(function, *inputs):
    with np.errstate(all="ignore"):
        rows = [function(*row) for row in zip(*inputs, strict=True)]
    return [
        np.array(column) for column in zip(*(r if isinstance(r, tuple) else [r] for r in rows), strict=True)
    ]


def in_kernel(function, inputs, dtypes):
    outputs = [np.zeros(len(inputs[0]), dtype) for dtype in dtypes]
    _each.over(len(inputs[0]))(function, inputs, outputs)
    return outputs


def assert_means_the_same(function, *inputs, rtol=0):
    expected = in_python(function, *inputs)
    actual = in_kernel(function, inputs, [column.dtype for column in expected])
    for k, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if rtol:
            np.testing.assert_allclose(ours, theirs, rtol=rtol, err_msg=f"result {k}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"result {k}")
