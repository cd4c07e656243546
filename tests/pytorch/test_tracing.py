"""PyTorch's tracers record a call, with its gradient, or are refused: none misses it."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import cubejit as cj
from cubejit import ops
from cubejit.torch import operator

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|jit.trace)")


def exported(function, x):
    module = torch.nn.Module()
    module.forward = lambda x: function(x)
    return torch.export.export(module, (x,)).module()


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "export": exported,
}
tracers = pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)


@cj.kernel
def square_kernel(x, out):
    out[cj.position()] = x[cj.position()] ** 2


def square(x):
    out = torch.empty_like(x)
    square_kernel.over(x.shape)(x, out)
    return out


square_op = cj.torch.op(square, fake=torch.empty_like, backward=lambda grad, x: 2 * x * grad)


def warm(function, x):
    for _ in range(3):
        function(x)
    return function


@tracers
def test_the_library_and_operators_are_recorded(place, trace):
    example, x = torch.zeros(5, 5).double(), torch.randn(5, 5).double().requires_grad_()
    graph = trace(warm(lambda x: ops.matmul(square_op(x), x), example), example)
    results = graph(x), x.square() @ x
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, x, x) for result in results))


@tracers
def test_a_bare_launch_is_refused(place, trace):
    x = torch.ones(3)
    with pytest.raises(cj.LaunchError, match=r"with cj\.torch\.op"):
        trace(warm(square, x), x)


def test_the_replay_of_a_graph_is_refused():
    x = torch.ones(3)
    with cj.Graph() as graph:
        result = square(x)
    with pytest.raises(cj.LaunchError, match="cannot record the replay"):
        make_fx(lambda x: (graph.replay(), x + result)[1])(x)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_torchscript_records_only_operators(requires_grad):
    x = torch.ones(3, requires_grad=requires_grad)
    assert torch.jit.trace(lambda x: square_op(x), x)(3 * x).tolist() == [9] * 3
    with pytest.raises(cj.LaunchError, match=r"jit\.trace"):
        torch.jit.trace(lambda x: ops.sum(x), x)


def test_a_traced_function_with_no_gradient_refuses_one():
    x = torch.ones(3)
    graph = make_fx(lambda x: ops.max(x))(x)
    with pytest.raises(cj.LaunchError, match=r"ops\.max has none"):
        graph(x.clone().requires_grad_())
    with forward_ad.dual_level(), pytest.raises(cj.LaunchError, match="forward-mode"):
        graph(forward_ad.make_dual(x, x))


def test_an_exported_kernel_may_use_pythons_max():
    @cj.func
    def positive(x):
        return max(x, 0)

    graph = exported(lambda x: ops.map(positive, x), torch.ones(2))
    assert graph(torch.tensor([-1.0, 2.0])).tolist() == [0, 2]


def test_functions_that_look_alike_stay_apart():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        @cj.func
        def apply(self, x):
            return x * self.factor

        def __repr__(self):
            return "Scale"

    def traced(factor):
        return make_fx(lambda x: ops.map(Scale(factor).apply, x))(torch.ones(1))

    assert [graph(torch.ones(1)).item() for graph in (traced(2), traced(3))] == [2, 3]


def test_a_graph_from_another_process_is_refused(monkeypatch):
    graph = make_fx(lambda x: ops.max(x))(torch.ones(3))
    monkeypatch.setattr(operator, "_calls", {})
    with pytest.raises(cj.LaunchError, match="traced in another process"):
        graph(torch.ones(3))
