"""Making and evaluating operations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cubejit.errors import Line
from cubejit.ir import ops
from cubejit.ir.dtypes import DType, bool_
from cubejit.ir.nodes import Op, Opcode, Region, Value


def constant_of(value: Value) -> Any:
    """The NumPy scalar that every lane of `value` holds, or None if it is not a constant."""
    op = value.op
    return op.attr if op is not None and op.code is ops.CONST else None


def evaluate(code: Opcode, operands: Sequence[Any], source: DType, result: DType) -> Any:
    """Applies a lane-wise operation to NumPy arrays or scalars. `source` is the first operand's type."""
    assert code.meaning is not None
    with np.errstate(all="ignore"):
        if code in ops.CONVERSIONS:
            return code.meaning(*operands, source, result)[()]
        return code.meaning(*operands)[()]


def result_type(code: Opcode, args: Sequence[Value]) -> DType:
    """The type that a lane-wise operation other than a conversion gives."""
    return bool_ if code in ops.COMPARISONS else args[-1].dtype


class Builder:
    """Appends operations, stamped with `line`, to `region`."""

    def __init__(self, region: Region, line: Line) -> None:
        self.region = region
        self.line = line

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    def op(self, code: Opcode, *args: Value, attr: Any = None, regions: Sequence[Region] = ()) -> Op:
        """An operation with no results so far."""
        op = Op(code, list(args), [], self.line, attr, list(regions))
        self.region.ops.append(op)
        return op

    def value(self, code: Opcode, *args: Value, dtype: DType, lanes: int = 1, attr: Any = None) -> Value:
        return self.op(code, *args, attr=attr).add_result(dtype, lanes)

    def apply(self, code: Opcode, *args: Value, dtype: DType | None = None) -> Value:
        """A lane-wise operation. Only conversions need `dtype`."""
        return self.value(code, *args, dtype=dtype or result_type(code, args), lanes=args[0].lanes)

    def const(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        """A constant; for a storage float, `number` is its bits."""
        return self.value(ops.CONST, dtype=dtype, lanes=lanes, attr=dtype.carrier.type(number))
