"""Two f32 that are rounded to 16 bits and packed into a word take one instruction, where a dialect has it."""

from collections.abc import Sequence
from typing import NamedTuple

from cubejit.backends.cpp.dialect import Dialect
from cubejit.backends.cpp.types import from_bits
from cubejit.ir import DType, Op, constant_of, ops
from cubejit.ir.dtypes import bf16, f32, u16, u32


class _Half(NamedTuple):
    dtype: DType
    source: str  # the f32 that it was rounded from
    is_high: bool = False


class Pairs:
    """Follows the rounded numbers through the variables that hold their bits."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._halves: dict[str, _Half] = {}

    def follow(self, op: Op, args: Sequence[str], name: str) -> None:
        """Notes that the variable `name` holds one lane of a lane-wise operation."""
        half, source, result = self._halves.get(args[0]), op.args[0].dtype, op.result.dtype
        if op.code is ops.CAST and source is f32 and self._dialect.template(f"pair.{result}"):
            self._halves[name] = _Half(result, args[0])
        elif half and not half.is_high:
            if (op.code, result) in ((ops.BITCAST, u16), (ops.CAST, u32)):
                self._halves[name] = half
            elif op.code is ops.SHIFT_LEFT and result is u32 and constant_of(op.args[1]) == 16:
                self._halves[name] = half._replace(is_high=True)

    def shortcut(self, op: Op, args: Sequence[str]) -> str | None:
        """One lane of an operation, if a paired conversion gives it."""
        halves = [self._halves.get(arg) for arg in args]
        if op.code is ops.CAST and op.args[0].dtype is bf16 and halves[0]:  # a bf16 is the top of an f32
            return from_bits(self._dialect.statement("pair.bf16", "0.0f", halves[0].source), f32)
        if (
            op.code in (ops.ADD, ops.OR)
            and halves[0]
            and halves[1]
            and halves[0].is_high != halves[1].is_high
        ):
            return self.word(args[::-1] if halves[0].is_high else args)
        return None

    def word(self, lanes: Sequence[str]) -> str | None:
        """The word that holds these lanes, the low one first."""
        match [self._halves.get(lane) for lane in lanes]:
            case [_Half() as low, _Half() as high] if low.dtype is high.dtype:
                return self._dialect.statement(f"pair.{low.dtype}", low.source, high.source)
        return None
