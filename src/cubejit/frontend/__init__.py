"""Runs a kernel's Python function on stand-ins for run-time values, and records what it does."""

from cubejit.frontend.captures import Captures
from cubejit.frontend.functions import func
from cubejit.frontend.kernels import deep_recursion, trace_kernel
from cubejit.frontend.objects import is_struct
from cubejit.frontend.primitives import fallback
from cubejit.frontend.scopes import terminate
from cubejit.frontend.structs import COMPILE_TIME, Const, struct, with_fields
from cubejit.frontend.trace import current
from cubejit.frontend.values import Number, Scalar, Vector, is_const

__all__ = [
    "COMPILE_TIME",
    "Captures",
    "Const",
    "Number",
    "Scalar",
    "Vector",
    "current",
    "deep_recursion",
    "fallback",
    "func",
    "is_const",
    "is_struct",
    "struct",
    "terminate",
    "trace_kernel",
    "with_fields",
]
