"""`cj.torch.op`: a function that launches kernels, as an operator of PyTorch."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, get_args, get_origin

import torch
from torch.library import CustomOpDef

from cubejit.errors import LaunchError
from cubejit.lang.tensor import Tensor
from cubejit.runtime import Kernel

_BY_NAME = inspect.Parameter.KEYWORD_ONLY
_TENSORS = (torch.Tensor, torch.Tensor | None)


def op(
    fn: Callable[..., Any],
    *,
    fake: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    writes: str | Sequence[str] = (),
    name: str | None = None,
) -> Any:
    """Makes a `torch.library` operator of a function that allocates its results and launches kernels.

    `fake(*args)` gives empty tensors like the results, for `torch.compile`. `backward(*grads, *args)` takes
    a gradient for each result, and gives one for each tensor among the arguments; it may launch kernels too.
    If it has the keyword-only parameter `result` it gets that, and in `needs`, which gradients are wanted.
    `writes` names the parameters that `fn` changes. A parameter or a result with no annotation is a tensor.
    """
    if isinstance(fn, Kernel) or not callable(fn):
        raise TypeError(f"cj.torch.op takes a function that allocates its results and launches, not {fn!r}")
    written = [writes] if isinstance(writes, str) else list(writes)
    if written and backward:
        raise ValueError("PyTorch has no gradients for an operator that writes its arguments")
    name = name or _name_for(fn)
    signature = _typed(fn)
    if backward:
        _check_differentiable(signature)
    operator = _operator(name, fn if written else _read_only(name, fn, signature), signature, written)
    operator.__class__ = _Checked
    operator.parameters = tuple(signature.parameters)
    operator.without_gradients = tuple(
        p.name for p in signature.parameters.values() if written or not _has_tensors(p.annotation)
    )
    if fake:
        operator.register_fake(fake)
    if backward:
        _Gradient(name, signature, backward).attach(operator)
    return operator


class _Checked(CustomOpDef):
    """PyTorch would take a tensor for a number, or let an operator write, and lose a gradient in silence."""

    parameters: tuple[str, ...]
    without_gradients: tuple[str, ...]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.without_gradients and torch.is_grad_enabled():
            for name, given in (*zip(self.parameters, args, strict=False), *kwargs.items()):
                if name in self.without_gradients and _requires_grad(given):
                    raise ValueError(  # which Dynamo can trace, unlike our own errors
                        f"{name} requires gradients, but {self._qualname} has none for a number, nor any if "
                        f"it writes; annotate it as a tensor, pass {name}.detach(), or use torch.no_grad()"
                    )
        return self._opoverload(*args, **kwargs)


def _requires_grad(given: Any) -> bool:
    if isinstance(given, (tuple, list)):
        return any(_requires_grad(x) for x in given)
    return isinstance(given, torch.Tensor) and given.requires_grad


def _has_tensors(annotation: Any) -> bool:
    return annotation is torch.Tensor or any(map(_has_tensors, get_args(annotation)))


def _check_differentiable(signature: inspect.Signature) -> None:
    result = signature.return_annotation
    results = get_args(result) if get_origin(result) is tuple else [result]
    kinds = [p.annotation for p in signature.parameters.values() if _has_tensors(p.annotation)]
    if any(kind is not torch.Tensor for kind in results) or any(kind not in _TENSORS for kind in kinds):
        raise TypeError(
            "an operator with a backward takes no lists of tensors, and gives a tensor or a tuple of them; "
            f"this one is {signature}"
        )


def _read_only(name: str, fn: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """Autograd and compiled graphs go wrong if an operator writes an argument and has not said so."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        named = zip(signature.parameters, args, strict=False)
        before = [(each, x, x._version) for each, x in named if torch.is_tensor(x) and not x.is_inference()]
        result = fn(*args, **kwargs)
        for each, x, version in before:
            if x._version != version:
                raise LaunchError(f"{name} has changed {each}; give cj.torch.op writes={each!r}")
        return result

    return checked


def _name_for(fn: Callable[..., Any]) -> str:
    """A name of its own: an operator of the same name would be replaced, and live on in compiled graphs."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    stem = re.sub(r"[\W_]+", "_", f"{fn.__module__}.{code.co_qualname if code else 'op'}", flags=re.ASCII)
    name, count = stem.strip("_"), 1
    while hasattr(torch.ops.cubejit, name):
        name, count = f"{stem.strip('_')}_{count + 1}", count + 1
    return f"cubejit::{name}"


def _typed(fn: Callable[..., Any]) -> inspect.Signature:
    """With the annotations from which PyTorch makes a schema."""

    def of(annotation: Any, default: Any = inspect.Parameter.empty) -> Any:
        if annotation == Tensor | None:
            return torch.Tensor | None
        if annotation not in (inspect.Parameter.empty, Any, Tensor):
            return annotation
        if default is inspect.Parameter.empty:
            return torch.Tensor
        return torch.Tensor | None if default is None else type(default)

    signature = inspect.signature(fn, eval_str=True)
    parameters = [p.replace(annotation=of(p.annotation, p.default)) for p in signature.parameters.values()]
    return signature.replace(parameters=parameters, return_annotation=of(signature.return_annotation))


def _operator(name: str, fn: Callable[..., Any], signature: inspect.Signature, written: list[str]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:  # PyTorch would drop the tangents
            raise LaunchError(f"{name} has no forward-mode gradient")
        with torch._C._DisableAutocast():  # as in a compiled graph, so that `fake` holds for both
            result = fn(*args, **kwargs)
        if signature.return_annotation is torch.Tensor and not isinstance(result, torch.Tensor):
            raise TypeError(f"{name} gives a {type(result).__name__}, not one tensor; annotate its result")
        return result

    vars(run)["__signature__"] = signature
    return torch.library.custom_op(name, run, mutates_args=written)


class _Gradient:
    """Runs `backward` as a second operator, so that the compiler never meets its launches."""

    def __init__(self, name: str, signature: inspect.Signature, backward: Callable[..., Any]) -> None:
        self._name, self._backward = name, backward
        parameters = list(signature.parameters.values())
        self._names = [p.name for p in parameters if p.kind is not _BY_NAME]
        kinds = [p.annotation for p in parameters if p.kind is not _BY_NAME]
        self._places = [at for at, kind in enumerate(kinds) if kind in _TENSORS]
        wanted = inspect.signature(backward).parameters.values()
        self._extras = {p.name for p in wanted if p.kind is _BY_NAME} & {"result", "needs"}
        self._has_several = signature.return_annotation is not torch.Tensor
        first = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
            for name, kind in (
                ("grads_", list[torch.Tensor]),
                ("results_", list[torch.Tensor]),
                ("needs_", list[bool]),
            )
        ]
        own = [p.replace(default=p.empty) for p in parameters]  # so that PyTorch passes them all
        whole = inspect.Signature([*first, *own], return_annotation=list[torch.Tensor])
        self._operator = _operator(f"{name}_backward", self._run, whole, [])
        self._operator.register_fake(self._fake)

    def attach(self, operator: Any) -> None:
        operator.register_autograd(self._differentiate, setup_context=self._remember)

    def _remember(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        results = (output if self._has_several else [output]) if "result" in self._extras else []
        ctx.save_for_backward(*(inputs[at] for at in self._places), *results)
        ctx.others = [None if at in self._places else x for at, x in enumerate(inputs)]
        ctx.options = keyword_only_inputs or {}

    def _differentiate(self, ctx: Any, *grads: Any) -> Any:
        args, saved = list(ctx.others), iter(ctx.saved_tensors)
        for at in self._places:
            args[at] = next(saved)
        asked = dict(enumerate(ctx.needs_input_grad))  # PyTorch leaves out trailing defaults
        needs = [asked.get(at, False) for at in self._places]
        found = self._operator(list(grads), list(saved), needs, *args, **ctx.options)
        by_place = dict(zip(self._needed(needs), found, strict=True))
        return tuple(by_place.get(at) for at in asked)

    def _needed(self, needs: list[bool]) -> list[int]:
        return [at for at, is_needed in zip(self._places, needs, strict=True) if is_needed]

    def _fake(self, grads: Any, results: Any, needs: list[bool], *args: Any, **options: Any) -> list[Any]:
        return [torch.empty_like(args[at]) for at in self._needed(needs)]

    def _run(self, grads: Any, results: Any, needs: list[bool], *args: Any, **options: Any) -> list[Any]:
        extras = {
            "result": tuple(results) if self._has_several else next(iter(results), None),
            "needs": tuple(needs),
        }
        given = self._backward(*grads, *args, **options, **{name: extras[name] for name in self._extras})
        given = given if isinstance(given, tuple | list) else [given]
        if len(given) != len(self._places):
            raise LaunchError(
                f"the backward of {self._name} gave {len(given)} gradients, for {len(self._places)} tensors"
            )
        by_place, held = dict(zip(self._places, given, strict=True)), [*grads, *results, *args]
        for at in self._needed(needs):
            held.append(self._fitted(by_place[at], at, args[at], held))
        return held[len(held) - sum(needs) :]

    def _fitted(self, gradient: Any, at: int, x: Any, held: list[Any]) -> Any:
        """As `_fake` promises it: laid out like its argument, in memory of its own."""
        if not isinstance(gradient, torch.Tensor) or gradient.shape != x.shape:
            found = f"the shape {tuple(gradient.shape)}" if isinstance(gradient, torch.Tensor) else gradient
            raise LaunchError(
                f"{self._names[at]} requires a gradient of shape {tuple(x.shape)}, "
                f"but the backward of {self._name} gave {found}"
            )
        is_like = (
            gradient.dtype is x.dtype and gradient.stride() == torch.empty_like(x, device="meta").stride()
        )
        is_shared = any(isinstance(y, torch.Tensor) and torch._C._is_alias_of(gradient, y) for y in held)
        return gradient if is_like and not is_shared else torch.empty_like(x).copy_(gradient)
