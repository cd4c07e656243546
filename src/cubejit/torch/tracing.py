"""What Dynamo, the first stage of `torch.compile`, sees of a call of the library.

It gets one opaque call on tensors, numbers and strings. Later stages run that, as eager code does.
"""

import itertools
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard

from cubejit.ir import DType, dtypes
from cubejit.torch.trees import Form, flattened, rebuilt

_OF_GRAPHS = (torch.Tensor, int, float, str, torch.dtype, type(None))
_TENSOR = "<tensor>"
_constants: dict[str, object] = {}  # by the string that stands for each
_forms: dict[int, Form] = {}  # of each call's function and arguments, by its ticket
_results: dict[int, tuple[Form, tuple[Any, ...]]] = {}
_tickets = itertools.count()


def traced(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves: list[Any] = []
    form = flattened((function, args, kwargs), leaves)
    has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in leaves)
    if not (has_tensors and torch.compiler.is_dynamo_compiling()):
        return _outside_the_graph(function, args, kwargs)
    for value in leaves:  # after a break in a loop, Dynamo runs the whole function as it is
        if not isinstance(value, (*_OF_GRAPHS, DType)):
            comptime(_fix_in_graph)
    ticket = _ticket(form)
    tensors = list(_call(ticket, [_for_graph(leaf) for leaf in leaves]))
    form, outline = _result(ticket)
    return rebuilt(form, iter([tensors.pop(0) if _is_place(leaf) else leaf for leaf in outline]))


def _is_place(leaf: Any) -> bool:
    return isinstance(leaf, str) and leaf == _TENSOR


def _for_graph(value: Any) -> Any:
    if isinstance(value, _OF_GRAPHS):
        return value
    if isinstance(value, DType):
        return _named_type(value.name)
    return _named(value)


def _fix_in_graph(context: Any) -> None:
    """Ties the graph to the very object in its caller's `value`: Dynamo knows a function by its code."""
    variable = context.get_local("value")
    source = variable._i_will_not_complain_if_bc_breaks_VariableTracker().source  # none, if the code made it
    if not (
        variable.is_python_constant() and (source or _captures_only_literals(variable.as_python_constant()))
    ):
        context.graph_break(
            "cubejit's library got an argument that a graph cannot hold: a NumPy array, an object, or a "
            "function that is made in the compiled code and captures more than numbers. Make it outside."
        )
    if source:
        install_guard(source.make_guard(GuardBuilder.ID_MATCH))


def _captures_only_literals(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return isinstance(value, type | BuiltinFunctionType)
    defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
    captured = *defaults, *(cell.cell_contents for cell in value.__closure__ or ())
    return all(isinstance(x, int | float | str | None) for x in captured)


@torch.compiler.assume_constant_result
def _named(value: object) -> str:
    _constants[name := f"<constant {id(value)}>"] = value
    return name


@torch.compiler.assume_constant_result
def _named_type(name: str) -> str:
    (dtype,) = (x for x in vars(dtypes).values() if isinstance(x, DType) and x.name == name)
    return str(_named(dtype))


@torch.compiler.assume_constant_result
def _ticket(form: Form) -> int:
    _forms[ticket := next(_tickets)] = form
    return ticket


@torch.compiler.allow_in_graph
def _call(ticket: int, leaves: list[Any]) -> tuple[Any, ...]:
    """Gives the result's tensors. Dynamo runs it while it traces, so `_result` can then give the rest."""
    given = (_constants.get(leaf, leaf) if isinstance(leaf, str) else leaf for leaf in leaves)
    function, args, kwargs = rebuilt(_forms[ticket], given)
    results: list[Any] = []
    form = flattened(function(*args, **kwargs), results)
    _results[ticket] = form, tuple(_TENSOR if isinstance(x, torch.Tensor) else x for x in results)
    return tuple(x for x in results if isinstance(x, torch.Tensor))


@torch.compiler.assume_constant_result
def _result(ticket: int) -> tuple[Form, tuple[Any, ...]]:
    return _results[ticket]


@torch.compiler.disable(reason="this call of cubejit's library has no tensor among its arguments")
def _outside_the_graph(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
