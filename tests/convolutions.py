"""Checks convolutions against PyTorch in float64, with any candidate forced and poison around every array.

check_path(portable, Case((2, 3, 9, 7), 8, (3, 2), stride=(2, 1), padding=1), "forward", cj.f16, bias=True)
"""

import dataclasses
from unittest import mock

import numpy as np
import torch
from products import GUARD, operand

import cubejit as cj
from cubejit.ops.convolutions import choice

FUNCTIONS = {
    "forward": "conv",
    "transpose": "conv_transpose",
    "input": "conv_grad_input",
    "weight": "conv_grad_weight",
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A forward convolution. Its transpose goes the other way, from its result's shape to `input`."""

    input: tuple  # (images, channels, *sizes)
    filters: int
    taps: tuple
    stride: object = 1
    padding: object = 0
    dilation: object = 1
    groups: int = 1

    @property
    def weight(self):
        return (self.filters, self.input[1] // self.groups, *self.taps)

    @property
    def options(self):
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    def convolve(self, x, w):
        return getattr(torch.nn.functional, f"conv{len(self.taps)}d")(x, w, **self.options)


def random_case(seed, channels=(1, 3, 8, 100), filters=(1, 3, 8, 20), groups=(1, 1, 2, 3), rank=None):
    """A small geometry, in which the filter is often larger than the image. The counts are for each group."""
    rng = np.random.default_rng(seed)
    rank = rank or int(rng.integers(1, 4))
    taps, stride, dilation, sizes, spare = (
        rng.integers(least, most + 1, rank)
        for least, most in ((1, 6 - rank), (1, 3), (1, 2), (1, (40, 12, 6)[rank - 1]), (0, 2))
    )
    padding = np.maximum(spare, -((sizes - dilation * (taps - 1) - 1) // 2))
    count, depth, width = (int(rng.choice(choices)) for choices in (groups, channels, filters))
    options = (tuple(each.tolist()) for each in (taps, stride, padding, dilation))
    return Case((int(rng.integers(1, 4)), depth * count, *sizes.tolist()), width * count, *options, count)


def images(shape, dtype, layout="last", seed=0, poison=None):
    """`products.operand` of the shape (images, channels, *sizes).

    `layout` is "first" or "last", for the place of the channels in memory, and then optionally one of
    `operand`'s layouts, as in "last odd".
    """
    channels, _, gaps = layout.partition(" ")
    if channels == "first":
        return operand(shape, dtype, gaps or "C", seed, poison)
    return np.moveaxis(operand((shape[0], *shape[2:], shape[1]), dtype, gaps or "C", seed, poison), -1, 1)


def forced(name, run):
    """The function `cj.ops.<name>`, which hands each `Convolution` to `run`."""

    def call(*args, **options):
        with mock.patch.object(choice, "run", run):
            return cj.host_function(writes="out")(getattr(cj.ops, name).__wrapped__)(*args, **options)

    return call


def check(
    case,
    kind="forward",
    dtype=np.float32,
    run=None,
    *,
    layout="last",
    weight_layout=None,
    out_layout=None,
    bias=False,
    epilogue=None,
    reference=None,
):
    """Computes one of `FUNCTIONS` on the current device: by `run(problem)`, or else by the tuner's choice.

    `out_layout` is that of the forward result or its gradient. The operands' products are exact, so only the
    result's type may round. `reference` is the epilogue in NumPy, if it cannot take arrays itself.
    """
    layouts = {"x": layout, "w": weight_layout or layout, "y": out_layout or layout}
    arrays = {"x": images(case.input, dtype, layouts["x"]), "w": images(case.weight, dtype, layouts["w"], 1)}
    x, w = (torch.tensor(each.astype(np.float64), requires_grad=True) for each in arrays.values())
    y = case.convolve(x, w)
    arrays["y"] = images(tuple(y.shape), dtype, layouts["y"], 2)
    y.backward(torch.tensor(arrays["y"].astype(np.float64)))
    written, expected, args = {
        "forward": ("y", y.detach(), (arrays["x"], arrays["w"])),
        "transpose": ("x", x.grad, (arrays["y"], arrays["w"])),
        "input": ("x", x.grad, (case.input, arrays["w"], arrays["y"])),
        "weight": ("w", w.grad, (arrays["x"], case.weight, arrays["y"])),
    }[kind]
    expected, options = expected.numpy(), case.options
    if kind == "transpose" and not isinstance(case.padding, str):
        spans = np.multiply(case.dilation, np.subtract(case.taps, 1)) + 1
        options["output_padding"] = (
            (case.input[2:] + np.multiply(case.padding, 2) - spans) % case.stride
        ).tolist()
    if bias:
        options["bias"] = operand(expected.shape[1:2], dtype, seed=3)
        expected = expected + options["bias"].astype(np.float64).reshape(-1, *[1] * len(case.taps))
    if epilogue:
        options["epilogue"], expected = epilogue, (reference or epilogue)(expected)
    out, name = images(expected.shape, dtype, layouts[written], 4, GUARD), FUNCTIONS[kind]
    (forced(name, run) if run else getattr(cj.ops, name))(*args, out=out, **options)
    tolerance, label = {2: 2**-7, 4: 2e-6, 8: 1e-13}[out.itemsize], f"{kind} of {case} by {run}"
    np.testing.assert_allclose(out.astype(np.float64), expected, tolerance, tolerance, err_msg=label)
    out[...] = GUARD
    assert (out.base == out.dtype.type(GUARD)).all(), f"{label} wrote outside its result"


def check_path(path, case, kind="forward", dtype=np.float32, **options):
    """Checks every candidate that a path has for this call, which it must be able to run."""
    counts = [1]  # of the candidates, for each phase of a stride

    @dataclasses.dataclass
    class Run:
        place: int
        candidate: object = None

        def __call__(self, problem):
            assert path.can_run(problem), f"{path.__name__} cannot run this"
            found = path.candidates(problem)
            counts.append(len(found))
            self.candidate = found[self.place % len(found)]
            self.candidate.run(problem)

    place = 0
    while place < max(counts):
        check(case, kind, dtype, Run(place), **options)
        place += 1
