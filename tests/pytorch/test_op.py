"""`cj.torch.op`."""

import pytest
import torch
from torch.autograd import forward_ad

import cubejit as cj


@cj.kernel
def multiply(a, b, factor, out):
    out[cj.position()] = a[cj.position()] * b[cj.position()] * factor


def product(a, b, factor=1.0):
    out = torch.empty_like(a)
    multiply.over(a.shape)(a, b, factor, out)
    return out


def like_first(a, *others, **options):
    return torch.empty_like(a)


scaled_product = cj.torch.op(
    product,
    fake=like_first,
    backward=lambda grad, a, b, factor: (product(grad, b, factor), product(grad, a, factor)),
)


def leaves(count=2):
    return [torch.randn(4, 3, dtype=torch.float64).T.requires_grad_() for _ in range(count)]


def test_pytorchs_own_checks_pass(place):
    torch.library.opcheck(scaled_product, (*leaves(), 2.0))
    assert torch.autograd.gradcheck(scaled_product, leaves())
    assert torch.autograd.gradcheck(lambda a: scaled_product(a, torch.full_like(a, 3), factor=2.0), leaves(1))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_a_whole_graph_with_its_backward_pass(place, compiled, backend):
    a, b = leaves()
    compiled(lambda a, b: scaled_product(a.sin(), b, 2.0).sum(), backend=backend)(a, b).backward()
    torch.testing.assert_close((a.grad, b.grad), (2 * a.cos() * b, 2 * a.sin()))


def test_several_results_options_and_a_backward_that_asks_for_more(place):
    def powers(
        x: cj.Tensor, shift: cj.Tensor | None = None, *, factor: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return product(x, x, factor), x.exp() + (0 if shift is None else shift)

    def backward(of_square, of_exp, x, shift, *, factor, result, needs):
        asked.append(needs)
        exp = result[1] - (0 if shift is None else shift)
        return product(of_square, x, 2 * factor) + of_exp * exp, of_exp  # the second is an input

    asked, op = (
        [],
        cj.torch.op(powers, fake=lambda x, shift=None, *, factor: (x.clone(), x.clone()), backward=backward),
    )
    assert torch.autograd.gradcheck(lambda *x: op(*x, factor=3.0), leaves())
    assert torch.autograd.gradcheck(lambda x: op(x, factor=3.0), leaves(1))
    assert set(asked) == {(True, True), (True, False)}


def test_an_operator_that_writes(place, compiled):
    def square(x) -> None:
        multiply.over(x.shape)(x, x, 1.0, x)

    op, x = cj.torch.op(square, writes="x"), torch.full((3,), 3.0)
    torch.library.opcheck(op, (x,))
    assert compiled(lambda x: (op(x), x + 1)[1])(x).tolist() == [10] * 3 and x.tolist() == [9] * 3


def test_operators_of_one_name_stay_apart():
    ops = [cj.torch.op((lambda factor: lambda x: product(x, x, factor))(factor)) for factor in (2.0, 3.0)]
    assert [op(torch.ones(1)).item() for op in ops] == [2, 3]


@pytest.mark.parametrize(
    ("backward", "reason"),
    [
        (None, "no autograd formula"),
        (lambda grad, a, b, factor: grad, "1 gradients, for 2 tensors"),
        (lambda grad, a, b, factor: (grad, None), "b requires a gradient"),
        (lambda grad, a, b, factor: (grad[0], grad), r"a requires a gradient of shape \(3, 4\)"),
    ],
)
def test_no_gradient_is_dropped(backward, reason):
    with pytest.raises(Exception, match=reason):
        cj.torch.op(product, backward=backward)(*leaves()).sum().backward()


def test_a_tensor_given_for_a_number_keeps_no_gradient(compiled):
    a, factor = torch.ones(3), torch.tensor(2.0, requires_grad=True)
    with pytest.raises(ValueError, match="factor requires gradients"):
        scaled_product(a, a, factor)
    with pytest.raises(Exception, match="factor requires gradients"):
        compiled(lambda: scaled_product(a, a, factor=factor))()
    assert scaled_product(a, a, factor.detach()).tolist() == [2] * 3


def test_writes_that_autograd_would_miss_are_refused():
    def square(x, out) -> None:
        multiply.over(x.shape)(x, x, 1.0, out)

    (x,), plain = leaves(1), torch.ones(3, 4, dtype=torch.float64)
    op = cj.torch.op(square, writes="out")
    for name, args in ("x", (x, plain)), ("out", (plain, x + 1)):
        with pytest.raises(ValueError, match=f"{name} requires gradients"):
            op(*args)
    with pytest.raises(cj.LaunchError, match="has changed out"):
        cj.torch.op(square)(plain.clone(), plain)


def test_results_and_lists_that_an_operator_cannot_have():
    def stacked(xs: list[torch.Tensor]):
        return torch.stack(xs)

    def counted(x) -> tuple[torch.Tensor, int]:
        return x + 1, len(x)

    for function in stacked, counted:
        with pytest.raises(TypeError, match="an operator with a backward"):
            cj.torch.op(function, backward=lambda *x: x[0])
    with pytest.raises(TypeError, match="gives a tuple, not one tensor"):
        cj.torch.op(lambda x: (x + 1, x + 2))(torch.ones(1))


def test_second_derivatives_and_forward_mode_refuse():
    a, b = leaves()
    (gradient,) = torch.autograd.grad(scaled_product(a, b).sum(), a, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()
    a, b = a.detach(), b.detach()
    with forward_ad.dual_level(), pytest.raises(cj.LaunchError, match="forward-mode"):
        scaled_product(forward_ad.make_dual(a, b), b)
    with pytest.raises(cj.LaunchError, match="forward-mode"):
        torch.func.jvp(scaled_product, (a, b), (a, b))


def test_a_bare_kernel_is_refused():
    with pytest.raises(TypeError, match="allocates its results"):
        cj.torch.op(multiply)
