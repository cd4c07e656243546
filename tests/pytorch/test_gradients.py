"""The library's gradients, against PyTorch's own in float64."""

import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional

import cubejit as cj
from cubejit import ops


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_gradients(ours, theirs, inputs, **tolerance):
    result, expected = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(result, expected, **tolerance)
    weights, wanted = torch.randn_like(expected), [x for x in inputs if x.requires_grad]
    found = torch.autograd.grad(result, wanted, weights)
    torch.testing.assert_close(found, torch.autograd.grad(expected, wanted, weights), **tolerance)
    return found


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 3), (3, 4), (4,)],
        [(3,), (3,), ()],
        [(3,), (2, 3, 4), (2, 1)],
        [(2, 5, 3), (3,), (1,)],
        [(2, 5, 3), (3, 4), (5, 4)],
        [(2, 1, 5, 3), (6, 3, 4), (6, 1, 1)],
        [(1, 1, 5, 3), (3, 4), (1, 1, 5, 4)],
        [(0, 5, 3), (3, 4), (4,)],
        [(5, 0), (0, 4), (4,)],
    ],
    ids=str,
)
def test_matmul(place, shapes):
    assert_same_gradients(
        lambda a, b, c: ops.matmul(a, b, bias=c), lambda a, b, c: a @ b + c, leaves(*shapes)
    )


def test_a_transposed_weights_gradient_needs_no_copy(place):
    x, weight = leaves((5, 3), (4, 3))
    assert assert_same_gradients(lambda x, w: ops.matmul(x, w.T), functional.linear, [x, weight])[
        1
    ].is_contiguous()


def test_narrow_operands_with_a_wide_bias_and_result(place):
    a, b = leaves((40, 8), (8, 8), dtype=torch.float16)
    (bias,) = leaves((8,), dtype=torch.float32)
    ops.matmul(a.detach(), b.detach(), bias=bias).backward(torch.full((40, 8), 2000, dtype=torch.float16))
    assert bias.grad.tolist() == [80_000] * 8  # past the greatest f16
    assert_same_gradients(
        lambda a, b: ops.matmul(a, b, out_dtype=cj.f32),
        lambda a, b: a.float() @ b.float(),
        [a, b.detach()],
        rtol=0,
        atol=0.03,
    )


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 4, 7, 6), (6, 2, 3, 2), (6,)], {"stride": (2, 1), "padding": 1, "groups": 2}),
        ([(4, 7, 6), (2, 4, 4, 2), (2,)], {"padding": "same", "dilation": (1, 3)}),
        ([(2, 3, 9), (1, 3, 2), (1,)], {"stride": 3}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using padding")
def test_conv(place, shapes, options):
    theirs = getattr(functional, f"conv{len(shapes[1]) - 2}d")
    assert_same_gradients(
        lambda *x: ops.conv(*x, **options), lambda *x: theirs(*x, **options), leaves(*shapes)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2},
        {"padding": 1, "output_padding": (2, 1), "dilation": 3, "groups": 2},
    ],
    ids=str,
)
def test_conv_transpose(place, options):
    def theirs(*inputs):  # cuDNN has no output_padding of a stride or more
        return functional.conv_transpose2d(*(x.cpu() for x in inputs), **options).to(place)

    inputs = leaves((2, 4, 4, 3), (4, 3, 3, 2), (6,))
    assert_same_gradients(lambda *x: ops.conv_transpose(*x, **options), theirs, inputs)


def test_channels_stay_last(place):
    inputs = [
        x.detach().to(memory_format=torch.channels_last).requires_grad_()
        for x in leaves((2, 4, 7, 6), (6, 4, 3, 2))
    ]
    gradients = assert_same_gradients(  # in place, which autograd would forbid on a view
        lambda *x: ops.conv(*x).relu_(), lambda *x: functional.conv2d(*x).relu_(), inputs
    )
    assert [x.stride() for x in gradients] == [x.stride() for x in inputs]


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize(
    ("shape", "axis", "keepdims"),
    [
        ((3, 4, 5), None, False),
        ((3, 4, 5), (0, -1), False),
        ((3, 4), 1, True),
        ((), 0, False),
        ((0, 3), 1, False),
    ],
)
def test_sum_and_mean(place, name, shape, axis, keepdims):
    assert_same_gradients(
        lambda x: getattr(ops, name)(x, axis, keepdims=keepdims),
        lambda x: getattr(x, name)(axis, keepdims),
        leaves(shape),
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [
        (lambda x: ops.softmax(x, 0), lambda x: x.softmax(0), [(4, 6)]),
        (lambda x: ops.layer_norm(x, eps=0.1), lambda x: functional.layer_norm(x, [6], eps=0.1), [(4, 6)]),
        (
            lambda *x: ops.layer_norm(*x),
            lambda x, *rest: functional.layer_norm(x, [6], *rest),
            [(2, 4, 6), (6,), (6,)],
        ),
        (lambda *x: ops.rms_norm(*x), lambda x, weight: functional.rms_norm(x, [6], weight), [(4, 6), (6,)]),
    ],
    ids=["softmax", "plain layer_norm", "layer_norm", "rms_norm"],
)
def test_softmax_and_the_norms(place, ours, theirs, shapes):
    inputs = leaves(*shapes)
    assert_same_gradients(ours, theirs, inputs)
    if len(inputs) > 1:
        assert_same_gradients(ours, theirs, [inputs[0].detach(), *inputs[1:]])
        assert_same_gradients(ours, theirs, [inputs[0], *(x.detach() for x in inputs[1:])])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.matmul(x, x.T),
        lambda x: ops.conv(x, x[None]),
        lambda x: ops.conv_transpose(x, x[:, None]),
        lambda x: ops.mean(x, 0, keepdims=True),
        lambda x: ops.softmax(x),
        lambda x: ops.layer_norm(x),
    ],
)
def test_gradients_that_have_no_plain_memory(call):
    (x,) = leaves((4, 6))
    result = call(x)
    weights = torch.randn_like(result)
    for odd, plain in [
        (weights.to_sparse(), weights),
        (torch._neg_view(weights), -weights),
        (torch._efficientzerotensor(weights.shape, dtype=x.dtype), 0 * weights),
    ]:
        torch.testing.assert_close(*(torch.autograd.grad(result, x, g, True) for g in (odd, plain)))


@pytest.mark.parametrize("wanted", range(3))
def test_only_the_gradients_that_are_needed_are_computed(wanted, monkeypatch):
    inputs, calls = leaves((2, 3, 9), (1, 3, 2), (1,)), []
    names = ["conv_grad_input", "conv_grad_weight", "sum"]
    for name in names:
        real = getattr(ops, name)
        monkeypatch.setattr(
            ops, name, lambda *x, real=real, **y: calls.append(real.__name__) or real(*x, **y)
        )
    inputs = [x.requires_grad_(at == wanted) for at, x in enumerate(inputs)]
    assert_same_gradients(lambda *x: ops.conv(*x, 3), lambda *x: functional.conv1d(*x, 3), inputs)
    assert calls == [names[wanted]]


def test_a_warm_call_still_records(place):
    a, b = leaves((5, 3), (3, 4))
    for is_recorded in [False] * 4 + [True] * 4 + [False]:
        with torch.set_grad_enabled(is_recorded):
            assert ops.matmul(a, b).requires_grad == is_recorded


def test_an_input_that_changes_before_the_backward_pass_is_noticed():
    a, b = leaves((5, 3), (3, 4))
    a = a.detach()
    result = ops.matmul(a, b)
    ops.matmul(a, torch.eye(3, dtype=a.dtype), out=a)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("call", "subject"),
    [
        (lambda x: ops.matmul(x, x, epilogue=cj.exp), "ops.matmul with epilogue= has none"),
        (lambda x: ops.matmul(x, x, out=torch.empty_like(x)), "ops.matmul with out="),
        (lambda x: ops.matmul(x.detach(), x.detach(), out=x), "ops.matmul with out="),
        (lambda x: ops.matmul(x.detach(), x.detach(), scale_a=x[0]), "ops.matmul with scale_a="),
        (lambda x: ops.conv(x, x[None], epilogue=cj.exp), "ops.conv with epilogue="),
        (lambda x: ops.sum(x, 0, None, x[0].detach()), "ops.sum with out="),
        (lambda x: ops.max(x), "ops.max has none"),
        (lambda x: ops.topk(x.detach(), 3, out=(x, x.long())), "ops.topk has none"),
        (lambda x: torch.autograd.grad(ops.softmax(x).sum(), x, create_graph=True), "second derivative"),
        (lambda x: torch.autograd.grad(ops.rms_norm(x).sum(), x, create_graph=True), "second derivative"),
        (
            lambda x: torch.autograd.grad(ops.conv(x, x[None]).sum(), x, create_graph=True),
            "second derivative",
        ),
    ],
)
def test_what_has_no_gradient_refuses(call, subject):
    with pytest.raises(cj.LaunchError, match=subject):
        call(*leaves((3, 3)))


def test_results_that_do_not_vary_with_x_need_no_gradient():
    (x,) = leaves((3, 4))
    assert torch.equal(ops.argmax(x, 1), x.argmax(1))
    assert ops.random.bernoulli(p=1.0, seed=0, like=x).all()


def test_products_and_sums_have_second_derivatives():
    def loss(a, b, bias):
        return ops.mean(ops.matmul(a, b, bias=bias) ** 2)

    assert torch.autograd.gradgradcheck(loss, leaves((5, 3), (3, 4), (4,)), fast_mode=True)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_forward_mode_refuses(requires_grad):
    x = torch.ones(3, 3, requires_grad=requires_grad)
    with forward_ad.dual_level(), pytest.raises((cj.LaunchError, NotImplementedError), match=r"forward.mode"):
        ops.matmul(forward_ad.make_dual(x, torch.ones(3, 3)), x)


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.vmap, torch.func.functionalize])
def test_transforms_refuse(transform):
    with pytest.raises(cj.LaunchError, match=r"a transform of torch\.func"):
        transform(ops.sum)(torch.ones(3, 3))


def test_a_wrong_call_is_told_as_one():
    with pytest.raises(TypeError, match=r"softmax\(\): got an unexpected keyword argument 'dim'"):
        ops.softmax(*leaves((3, 3)), dim=1)


def test_pytorch_is_imported_only_by_its_users():
    program = "import sys, numpy, cubejit as cj; cj.ops.sum(numpy.ones(2)); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
