"""The front of the convolutions: PyTorch's semantics, layouts, kinds of array and refusals."""

import numpy as np
import pytest
import torch
from convolutions import FUNCTIONS, Case, check, forced, images

import cubejit as cj
from cubejit.ops.convolutions import pointwise
from cubejit.ops.convolutions.depthwise import Depthwise
from cubejit.ops.convolutions.grouped import Grouped

F = torch.nn.functional


def by_numpy(problem):
    """Computes a `Convolution` from its definition, so that the front is tested without compiling a path."""
    x, w, y = (np.from_dlpack(each) for each in (problem.x, problem.w, problem.y))
    window, (filters, *taps, channels) = problem.window, w.shape
    out = w if problem.of_weights else y
    out[...] = 0 if problem.epilogue.bias is None else np.from_dlpack(problem.epilogue.bias.array)
    for pixel in np.ndindex(y.shape[1:-1]):
        for tap in np.ndindex(*taps):
            place = np.multiply(pixel, window.stride) + np.multiply(tap, window.dilation) - window.padding
            if (place >= 0).all() and (place < x.shape[1:-1]).all():
                seen = x[:, *place].reshape(len(x), problem.groups, channels)
                seen = seen.repeat(filters // problem.groups, axis=1)
                if problem.of_weights:
                    w[:, *tap] += np.einsum("nkc,nk->kc", seen, y[:, *pixel])
                else:
                    y[:, *pixel] += np.einsum("nkc,kc->nk", seen, w[:, *tap])


def tensor(*shape):
    return torch.from_numpy(images(shape, np.float64, "first").copy())


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_strides_dilations_and_paddings_of_one_axis(kind):
    for taps, stride, dilation, padding, size in np.ndindex(4, 4, 3, 3, 2):
        case = Case((1, 2, 10 + size), 2, (taps + 1,), stride + 1, 2 * padding, dilation + 1)
        if (taps + 2 * stride + 3 * dilation + padding + size) % 7 == len(kind) % 7:
            check(case, kind, np.float64, by_numpy, bias=kind in ("forward", "transpose"))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_padding_with_even_and_odd_filters(kind, padding):
    check(Case((2, 4, 9, 8), 6, (4, 3), 1, padding, (1, 2), groups=2), kind, np.float64, by_numpy)


def test_arguments_come_in_the_order_of_pytorch_and_a_batch_is_optional():
    w, bias = tensor(4, 3, 3, 2), tensor(1, 6)[0]
    for x in tensor(2, 6, 7, 8), tensor(6, 7, 8):
        args = x, w, bias[:4], (2, 1), [1, 2], (1, 2), 2
        y = forced("conv", by_numpy)(*args)
        torch.testing.assert_close(y, F.conv2d(*args))
        transposed = y, w, bias, (2, 1), 1, (1, 2), 2, (1, 3)
        torch.testing.assert_close(
            forced("conv_transpose", by_numpy)(*transposed), F.conv_transpose2d(*transposed)
        )
        whole, dy = x.reshape(-1, 6, 7, 8), y.reshape(-1, *y.shape[-3:])
        torch.testing.assert_close(
            forced("conv_grad_input", by_numpy)(x.shape, w, y, *args[3:]),
            torch.nn.grad.conv2d_input(whole.shape, w, dy, *args[3:]).reshape(x.shape),
        )
        torch.testing.assert_close(
            forced("conv_grad_weight", by_numpy)(x, w.shape, y, *args[3:]),
            torch.nn.grad.conv2d_weight(whole, w.shape, dy, *args[3:]),
        )


@pytest.mark.parametrize("shape", [(2, 3, 5, 4), (2, 1, 5, 4), (2, 3, 1, 1), (2, 3, 5, 1)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_result_has_the_layout_of_the_input(shape, layout):
    x = torch.empty(shape, dtype=torch.float64, memory_format=layout).copy_(tensor(*shape))
    y = forced("conv", by_numpy)(x, tensor(4, shape[1], 2, 2), padding=2)
    w = forced("conv_grad_weight", by_numpy)(x, (4, shape[1], 2, 2), y, padding=2)
    assert y.is_contiguous(memory_format=layout) and w.is_contiguous(memory_format=layout)


def test_warm_calls_give_the_callers_kind_and_fresh_values():
    x, w = images((2, 3, 6, 5), np.float32), images((4, 3, 2, 2), np.float32)
    for turn in range(4):
        x[0, 0, 0, 0] = turn
        expected = F.conv2d(torch.tensor(x), torch.tensor(w), padding=1).numpy()
        for kind in np.asarray, torch.from_numpy, cj.from_dlpack:
            y = cj.ops.conv(kind(x), kind(w), padding=1)
            assert type(y) is type(kind(x)) and np.from_dlpack(y).strides[1] == 4
            np.testing.assert_array_equal(np.from_dlpack(y), expected)


def test_out_may_overlap_the_input_or_the_weight():
    x, w = tensor(2, 3, 3, 3), tensor(3, 3, 3, 3)
    expected = F.conv2d(x, w, padding=1)
    for place in 0, 1:
        arrays = x.clone(), w.clone()
        out = arrays[place][:2]
        assert forced("conv", by_numpy)(*arrays, padding=1, out=out) is out
        torch.testing.assert_close(out, expected)


def test_empty_sums_and_empty_results(device):
    w, bias = images((4, 3, 2), np.float32), np.array([1, -2, 3, -4], np.float32)
    x, y = np.empty((0, 3, 5), np.float32), np.empty((0, 4, 4), np.float32)
    assert cj.ops.conv(x, w, bias).shape == y.shape
    assert cj.ops.conv_transpose(y, w).shape == cj.ops.conv_grad_input(x.shape, w, y).shape == x.shape
    np.testing.assert_array_equal(cj.ops.conv_grad_weight(x, w.shape, y, out=w + 1), np.zeros(w.shape))
    result = cj.ops.conv(np.empty((2, 0, 3), np.float32), w[:, :0], bias, epilogue=lambda v: v * v)
    np.testing.assert_array_equal(result, np.broadcast_to(bias[:, None] ** 2, (2, 4, 2)))


@pytest.mark.parametrize(("way", "count"), [(Depthwise(2, 2), 9), (Grouped(2, 2, planes=1), 1)], ids=str)
def test_infinities_spoil_only_the_gradients_of_taps_that_meet_them(hopper, way, count):
    case = Case((count, 16, 8, 7), 16, (3, 3), (2, 1), groups=4)
    x, y = images(case.input, cj.f16), images((count, 16, 3, 5), cj.f16, seed=1)
    x[0, 0, 0, 0], x[0, 5, 7, 6], x[0, 14, 0, 6] = np.nan, np.nan, np.inf  # no window reaches row 7
    wide_x, wide_y = (torch.tensor(each.astype(np.float64)) for each in (x, y))
    expected = torch.nn.grad.conv2d_weight(wide_x, case.weight, wide_y, **case.options).numpy()
    assert (~np.isfinite(expected)).sum() == 8
    found = forced("conv_grad_weight", way.run)(x, case.weight, y, **case.options)
    np.testing.assert_allclose(found, expected, 2**-7)


def test_pixels_that_no_tap_reaches_get_the_bias_and_the_epilogue():
    check(Case((1, 2, 9, 2000), 3, (2, 1), (3, 1000)), "transpose", bias=True, epilogue=lambda v: v * v - 1)


@pytest.mark.parametrize("layout", ["last", "first"])
@pytest.mark.parametrize("kind", ["forward", "input", "weight"])
def test_one_tap_is_a_matrix_product(kind, layout):
    def run(problem):
        assert pointwise.can_run(problem)
        pointwise.Pointwise().run(problem)

    fused = {"bias": True, "epilogue": lambda v: 2 * v} if kind == "forward" else {}
    with cj.device("sim"):
        check(Case((3, 5, 4, 6), 7, (1, 1)), kind, run=run, layout=layout, **fused)


def test_the_stride_of_one_pixel_and_the_dilation_of_one_tap_may_be_anything():
    x, w = tensor(2, 3, 4, 5), tensor(2, 3, 1, 2)
    with cj.device("sim"):
        y = cj.ops.conv(x.numpy(), w.numpy(), stride=(2**40, 1), dilation=(2**40, 1))
    np.testing.assert_array_equal(y, F.conv2d(x[:, :, :1], w))


def test_phases_share_one_copy_of_a_channels_first_input():
    seen = []
    with cj.device("sim"):
        y, w = images((1, 8, 3, 3), cj.f16, "first"), images((8, 8, 2, 2), cj.f16)
        forced("conv_transpose", lambda problem: seen.append(problem.x))(y, w, stride=2)
        np.testing.assert_array_equal(seen[0].numpy(), np.moveaxis(y, 1, -1))
    assert len(seen) == 4 and len({x.address for x in seen}) == 1 and seen[0].steps[-1] == 1


def test_one_tap_is_no_matrix_product_when_pixels_move_or_groups_part_them():
    def run(problem):
        assert not pointwise.can_run(problem)
        by_numpy(problem)

    for options in {"stride": 2, "padding": 1}, {"stride": 2}, {"padding": 1}, {"groups": 2}:
        check(Case((2, 4, 3, 3), 6, (1, 1), **options), dtype=np.float64, run=run)


X, W, Y = (np.ones(shape, np.float32) for shape in ((2, 4, 6, 5), (6, 4, 3, 3), (2, 6, 4, 3)))


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: cj.ops.conv(X, W, dilation=3), ValueError, r"spans \(7, 7\), more than images of \(6, 5\)"),
        (lambda: cj.ops.conv(X, W, groups=2), ValueError, r"\(2, 4, 6, 5\).*groups=2 needs \(\[images,\] 8,"),
        (lambda: cj.ops.conv(X, W, groups=4), ValueError, r"4 groups do not divide.*\(6, 4, 3, 3\)"),
        (lambda: cj.ops.conv(X, W, groups=0), ValueError, "groups is 0, but must be at least 1"),
        (lambda: cj.ops.conv(X, W, groups=(1, 1)), TypeError, r"groups is \(1, 1\), not one integer"),
        (lambda: cj.ops.conv(X[0, 0], W), ValueError, r"input has the shape \(6, 5\)"),
        (lambda: cj.ops.conv(X, W[0, 0]), ValueError, r"weight has the shape \(3, 3\)"),
        (lambda: cj.ops.conv(X, W, stride=0), ValueError, "stride is 0, but must be at least 1"),
        (lambda: cj.ops.conv(X, W, padding=(1, -1)), ValueError, "must be at least 0"),
        (lambda: cj.ops.conv(X, W, stride=(1, 1, 1)), ValueError, "2 spatial axes"),
        (lambda: cj.ops.conv(X, W, stride=1.5), TypeError, "not integers"),
        (lambda: cj.ops.conv(X, W, stride=2, padding="same"), ValueError, r"stride of 1, not \(2, 2\)"),
        (lambda: cj.ops.conv(X, W, padding="full"), ValueError, "'full'"),
        (lambda: cj.ops.conv(X, W, X[0, 0, 0]), ValueError, r"bias has the shape \(5,\).* 6 channels"),
        (lambda: cj.ops.conv(X, W, 1.0), TypeError, "bias is a float"),
        (lambda: cj.ops.conv(X, W, epilogue=3), TypeError, "not a function"),
        (lambda: cj.ops.conv(X, W.astype(np.float16)), TypeError, "input holds f32 and weight holds f16"),
        (lambda: cj.ops.conv(X.astype(int), W.astype(int)), TypeError, "holds i64"),
        (lambda: cj.ops.conv(X, W, out=X.copy()), ValueError, r"\(2, 4, 6, 5\).*\(2, 6, 4, 3\)"),
        (lambda: cj.ops.conv_transpose(Y, W, output_padding=1), ValueError, r"output_padding \(1, 1\)"),
        (lambda: cj.ops.conv_transpose(Y, W, padding=3), ValueError, r"images of \(0, -1\)"),
        (lambda: cj.ops.conv_grad_input(X.shape, W, Y, 2), ValueError, r"\(2, 6, 4, 3\).*\(2, 6, 2, 2\)"),
        (lambda: cj.ops.conv_grad_weight(X, W, Y), TypeError, "weight_size"),
    ],
)
def test_refusals_show_the_numbers(call, kind, words):
    with pytest.raises(kind, match=words) as caught:
        call()
    assert isinstance(caught.value, cj.Error)
