"""Under `torch.autocast` the library gives the types and values that PyTorch does."""

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import cubejit as cj
from cubejit import ops


def assert_near(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype is theirs.dtype
        assert (ours.float() - theirs.float()).norm() < 0.03 * theirs.float().norm()


def network(images, filters, gain, weight, bias):
    rows = ops.layer_norm(ops.conv(images, filters, gain).mT, gain)
    return ops.sum(ops.softmax(ops.matmul(b=weight.T, a=rows, bias=bias)) ** 2, 1)


def plain_network(images, filters, gain, weight, bias):
    rows = functional.layer_norm(functional.conv1d(images, filters, gain).mT, [8], gain)
    return (functional.linear(rows, weight, bias).softmax(-1) ** 2).sum(1)


@pytest.mark.parametrize("manner", ["eager", "checkpointed", "compiled"])
def test_a_network_trains(place, compiled, manner):
    ours = {
        "eager": network,
        "checkpointed": lambda *x: checkpoint(network, *x, use_reentrant=False),
        "compiled": compiled(network),
    }[manner]
    inputs = [(torch.randn(shape) / 2).requires_grad_() for shape in [(4, 8, 16), (8, 8, 1), 8, (8, 8), 8]]
    with torch.autocast(place, torch.float16):
        results = ours(*inputs), plain_network(*inputs)
    weights = torch.randn_like(results[1])
    assert_near(*([result, *torch.autograd.grad(result, inputs, weights)] for result in results))


def test_types_follow_pytorchs(place):
    x = torch.rand(2, 8, 8)
    narrow = x.half()
    with torch.autocast(place, torch.float16):
        pairs = [
            (ops.attention(x, narrow, x), functional.scaled_dot_product_attention(x, narrow, x)),
            (ops.conv_transpose(x, x.permute(1, 0, 2)), functional.conv_transpose1d(x, x.permute(1, 0, 2))),
            (ops.matmul(x.double(), x.double()), x.double() @ x.double()),
            (ops.matmul(x, x, out=torch.empty_like(x)), torch.bmm(x, x, out=torch.empty_like(x))),
            (ops.rms_norm(narrow, eps=0.1), functional.rms_norm(narrow, [8], eps=0.1)),
            (ops.prod(narrow, 0), narrow.prod(0)),
            (ops.cumsum(narrow, 0), narrow.cumsum(0)),
            (ops.sum(narrow, 0, cj.f16), narrow.sum(0, dtype=torch.float16)),
        ]
    assert_near(*zip(*pairs, strict=True))


def test_a_warm_call_follows_the_state(place):
    x = torch.ones(8, 8)
    for dtype in [torch.float32] * 4 + [torch.float16] * 4 + [torch.float32]:
        with torch.autocast(place, torch.float16, enabled=dtype is torch.float16):
            assert ops.matmul(x, x).dtype is dtype


def test_an_operator_keeps_the_type_that_its_fake_promises():
    square, x = cj.torch.op(lambda x: ops.matmul(x, x), fake=torch.empty_like), torch.ones(8, 8)
    with torch.autocast("cpu"):
        assert square(x).dtype is torch.float32
