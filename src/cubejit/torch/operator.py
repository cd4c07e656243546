"""`cubejit::call`, the one operator that stands for any function of the library in PyTorch's graphs."""

import inspect
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from cubejit.device.array import Array
from cubejit.errors import LaunchError
from cubejit.ir import DType
from cubejit.torch import shapes
from cubejit.torch.rehearsal import hollow, rehearsed
from cubejit.torch.trees import Form, flattened, leaves_of, rebuilt


class _Place(Enum):
    """A leaf of the arguments that the graph supplies."""

    TENSOR = auto()
    OUT = auto()  # the operator writes a new tensor instead, which the graph then copies
    INT = auto()


@dataclass
class _Call:
    function: Callable[..., Any]
    form: Form
    leaves: list[Any]
    results: list[tuple[torch.dtype, int]]  # each one's type and rank


_calls: dict[str, _Call] = {}  # by a description, which is all that PyTorch's caches know of them
_PROCESS = uuid.uuid4().hex


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Puts a call into the graph that is being traced."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    leaves: list[Any] = []
    form = flattened((bound.args, bound.kwargs), leaves)
    leaves = [float(leaf) if isinstance(leaf, torch.SymFloat) else leaf for leaf in leaves]
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    stand_ins = [*map(_stand_in, leaves)]
    outline: list[Any] = []
    result_form = flattened(rehearsed(function, *rebuilt(form, iter(stand_ins))), outline)
    arrays = [x for x in outline if isinstance(x, Array)]
    sizes = shapes.symbolic(function.__name__, bound.arguments, [x.shape for x in arrays], leaves)

    places = [*map(_place, leaves, _are_written(bound))]
    results = [(getattr(torch, x.dtype.host_name), x.ndim) for x in arrays]
    key = f"{function.__module__}.{function.__name__} {form} {[*map(_described, places)]} -> {results}"
    _calls[key] = _Call(function, form, places, results)
    layouts = [n for x, shape in zip(arrays, sizes, strict=True) for n in (*shape, *_dense_strides(x, shape))]
    ints = [leaf for leaf in leaves if isinstance(leaf, torch.SymInt)]
    made = iter(torch.ops.cubejit.call(key, tensors, ints, layouts))

    outs = {id(x): leaf for x, leaf, at in zip(stand_ins, leaves, places, strict=True) if at is _Place.OUT}
    finished = (
        outs[id(x)].copy_(next(made)) if id(x) in outs else next(made) if isinstance(x, Array) else x
        for x in outline
    )
    return rebuilt(result_form, finished)


def _stand_in(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return hollow(leaf.device, leaf.dtype, shapes.hints(leaf.shape), shapes.hints(leaf.stride()))
    return shapes.hints([leaf])[0] if isinstance(leaf, torch.SymInt) else leaf


def _are_written(bound: inspect.BoundArguments) -> list[bool]:
    """For each leaf of the arguments, whether it is in `out`."""
    marked = inspect.BoundArguments(bound.signature, bound.arguments.copy())
    marked.arguments["out"] = rebuilt(flattened(bound.arguments.get("out"), []), itertools.repeat(_Place.OUT))
    return [leaf is _Place.OUT for leaf in leaves_of((marked.args, marked.kwargs))]


def _place(leaf: Any, is_written: bool) -> Any:
    if isinstance(leaf, torch.Tensor):
        return _Place.OUT if is_written else _Place.TENSOR
    return _Place.INT if isinstance(leaf, torch.SymInt) else leaf


def _described(leaf: Any) -> str:
    """Objects that differ may look alike. `_calls` keeps each alive, so its address is its own."""
    is_plain = isinstance(leaf, _Place | int | float | str | DType | torch.dtype | None)
    return repr(leaf) if is_plain else f"<{id(leaf)} in {_PROCESS}>"


def _known(key: str) -> _Call:
    if key not in _calls:
        raise LaunchError(
            f"this graph calls {key.split(maxsplit=1)[0]}, and was traced in another process; trace it here"
        )
    return _calls[key]


def _dense_strides(model: Array, shape: Sequence[Any]) -> list[Any]:
    strides, step = [1] * model.ndim, 1
    for axis in sorted(range(model.ndim), key=lambda axis: (model.strides[axis], -axis)):
        strides[axis], step = step, step * torch.sym_max(shape[axis], 1)
    return strides


def _layouts(known: _Call, numbers: Sequence[Any]) -> Iterator[tuple[torch.dtype, Any, Any]]:
    for dtype, rank in known.results:
        yield dtype, numbers[:rank], numbers[rank : 2 * rank]
        numbers = numbers[2 * rank :]


_library = torch.library.Library("cubejit", "FRAGMENT")
_library.define("call(str key, Tensor[] tensors, SymInt[] ints, SymInt[] layouts) -> Tensor[]")


@torch.library.register_fake("cubejit::call")
def _fake(key: str, tensors: list[Any], ints: list[Any], layouts: list[Any]) -> list[Any]:
    like = tensors[0].new_empty_strided
    return [like(shape, strides, dtype=dtype) for dtype, shape, strides in _layouts(_known(key), layouts)]


@torch.library.impl(_library, "call", "Autograd")
def _differentiated(key: str, tensors: list[Any], ints: list[Any], layouts: list[Any]) -> Any:
    """An exported graph holds only the forward pass. The function then records its gradient, or refuses."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return _run(key, tensors, ints, layouts)
    if torch.autograd.forward_ad._current_level >= 0:
        raise LaunchError("cubejit's library has no forward-mode gradients")
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.cubejit.call.default(key, tensors, ints, layouts)


@torch.library.impl(_library, "call", "CompositeExplicitAutograd")
def _run(key: str, tensors: list[Any], ints: list[int], layouts: list[int]) -> list[Any]:
    known, more_tensors, more_ints = _known(key), iter(tensors), iter(ints)

    def supplied(leaf: Any) -> Any:
        if not isinstance(leaf, _Place):
            return leaf
        given = next(more_ints if leaf is _Place.INT else more_tensors)
        return torch.empty_like(given) if leaf is _Place.OUT else given

    args, kwargs = rebuilt(known.form, map(supplied, known.leaves))
    with torch._C._DisableAutocast():  # the graph has its casts
        made = [x for x in leaves_of(known.function(*args, **kwargs)) if isinstance(x, torch.Tensor)]
    for place, (dtype, shape, strides) in enumerate(_layouts(known, layouts)):
        if made[place].dtype is not dtype or list(made[place].shape) != shape:
            raise LaunchError(
                f"ops.{known.function.__name__} gives {made[place].dtype} of {list(made[place].shape)}, but "
                f"gave {dtype} of {shape} when the graph was compiled; compile or trace it again"
            )
        made[place] = _laid_out(made[place], shape, strides, tensors)
    return made


def _laid_out(x: Any, shape: Sequence[int], strides: Sequence[int], inputs: Sequence[Any]) -> Any:
    """An operator's result must have the strides that it promised, and share no memory with an input."""
    is_new = not any(x is other for other in inputs)
    if is_new and all(n == 1 or has == due for n, has, due in zip(shape, x.stride(), strides, strict=True)):
        return x
    return x.new_empty_strided(shape, strides).copy_(x)
