"""The library inside `torch.compile`."""

import pytest
import torch
from torch.nn import functional

import cubejit as cj
from cubejit import ops


def network(x, filters, weight, bias):
    rows = ops.mean(ops.conv(x, filters, stride=2, padding=1), (2, 3))
    return ops.softmax(ops.rms_norm(ops.matmul(ops.layer_norm(rows), weight.T, bias=bias).tanh(), bias))


def plain_network(x, filters, weight, bias):
    rows = functional.conv2d(x, filters, stride=2, padding=1).mean((2, 3))
    hidden = functional.linear(functional.layer_norm(rows, [4]), weight, bias).tanh()
    return functional.rms_norm(hidden, [6], bias).softmax(-1)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_one_graph_trains_on_every_size(place, compiled, backend):
    ours = compiled(network, backend=backend)
    parameters = [torch.randn(shape).double().requires_grad_() for shape in [(4, 3, 3, 3), (6, 4), (6,)]]
    for images, side in (5, 9), (7, 11), (8, 14):
        x = torch.randn(images, side, side, 3).double().movedim(-1, 1).requires_grad_()
        inputs, weights = [x, *parameters], torch.randn(images, 6).double()
        with torch.compiler.set_stance("fail_on_recompile" if images > 7 else "default"):
            results = [ours(*inputs), plain_network(*inputs)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result, inputs, weights) for result in results))


CALLS = {
    "conv_transpose": lambda x: ops.conv_transpose(x, x[:1, :2, :2].expand(x.shape[1], 2, 2), stride=2),
    "argmax": lambda x: ops.argmax(x, -1, keepdims=True),
    "reduce": lambda x: ops.reduce(cj.max, x, 1),
    "cumsum": lambda x: ops.cumsum(x),
    "topk": lambda x: ops.topk(x, 2),
    "map": lambda x: ops.map(lambda a, b, c: (a + b * c, a > b), x, x[0], 3),
    "contiguous": lambda x: (ops.contiguous(x), ops.contiguous(x.mT)),
    "attention": lambda x: ops.attention(x, x, x, causal=True),
    "random": lambda x: ops.random.normal(seed=len(x[0]), like=x),
    "out_dtype": lambda x: ops.matmul(x, x.mT, out_dtype=cj.f64),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_function_gives_what_it_does_outside(place, compiled, call):
    ours = compiled(call, dynamic=True)
    for size in 5, 6:
        x = torch.randn(3, size, 8)
        with torch.compiler.set_stance("fail_on_recompile" if size == 6 else "default"):
            torch.testing.assert_close(ours(x), call(x), rtol=0, atol=0, check_stride=True)


def test_structs_go_in_and_come_out(place, compiled):
    def again(q):
        return ops.quantize(ops.dequantize(q) * 2, "i8", block=8)

    for rows in 4, 5:
        q = ops.quantize(torch.randn(rows, 16), "i8", block=8)
        assert torch.equal(ops.dequantize(compiled(again)(q)), ops.dequantize(again(q)))


def test_a_quantised_weight_is_transposed_inside_the_graph(place, compiled):
    def linear(x, q):
        return ops.matmul(x, q.T)

    x, q = torch.randn(3, 16), ops.quantize(torch.randn(5, 16), "i4", block=8)
    torch.testing.assert_close(compiled(linear)(x, q), x @ ops.dequantize(q).T)


def test_out_is_written(place, compiled):
    def square(x):
        return ops.matmul(x, x, out=x) + 1

    x = torch.full((3, 3), 2.0)
    assert (compiled(square)(x).unique().tolist(), x.unique().tolist()) == ([13], [12])


def times(factor):
    @cj.func
    def scaled(x):
        return x * factor

    return scaled


def test_no_function_or_number_goes_stale(compiled):
    @compiled
    def both(x, function, epilogue, bias):
        return function(ops.matmul(ops.matmul(x, x, epilogue=epilogue, bias=bias), x, epilogue=lambda v: -v))

    x, twice, thrice = torch.ones(2, 2), times(2), times(3)
    for function, epilogue, bias, expected in [
        (ops.sum, twice, 1.0, -48),
        (ops.sum, thrice, 1.0, -72),
        (ops.mean, thrice, 1.0, -18),
        (ops.mean, thrice, 2.0, -24),
        (ops.mean, thrice, 3.0, -30),
    ]:
        assert both(x, function, epilogue, bias).item() == expected


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_an_epilogue_that_a_graph_cannot_hold_breaks_it(compiled):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return ops.matmul(x + x, x, epilogue=lambda v: v * self.factor)

    layer, x = Scaled(), torch.ones(2, 2)
    for layer.factor in 2, 3:
        assert compiled(layer, fullgraph=False)(x).unique().tolist() == [4 * layer.factor]
    torch.compiler.reset()
    with pytest.raises(Exception, match="Make it outside"):
        compiled(layer)(x)


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_function_that_an_inner_one_captures_does_not_go_stale(compiled):
    ours = compiled(lambda x, inner: ops.map(lambda v: inner(v) + 1, x), fullgraph=False)
    assert [ours(torch.ones(1), times(factor)).item() for factor in (2, 3)] == [3, 4]


def test_a_result_whose_type_has_changed_is_refused(compiled):
    def converted(x):
        return dtype(x)

    ours, dtype = compiled(lambda x: ops.map(converted, x)), cj.f32
    assert ours(torch.ones(1)).item() == 1
    dtype = cj.i32
    with pytest.raises(cj.LaunchError, match="when the graph was compiled"):
        ours(torch.ones(1))


@pytest.mark.parametrize(
    ("call", "reason"),
    [(lambda x: ops.matmul(x, x), "differ in the summed axis"), (lambda x: ops.max(x), "ops.max has none")],
)
def test_refusals_keep_their_words(compiled, call, reason):
    with pytest.raises(Exception, match=reason):
        compiled(call)(torch.ones(2, 3, requires_grad=True))


@pytest.mark.gpu
def test_inductor_replays_the_library_in_its_own_graphs(compiled):
    ours = compiled(
        lambda x: ops.sum(ops.matmul(x + 1, x.T), 0) * 2, backend="inductor", mode="reduce-overhead"
    )
    for _ in range(4):
        x = torch.randint(-1, 2, (64, 4096), device="cuda").float()
        assert torch.equal(ours(x), ((x + 1) @ x.T).sum(0) * 2)
