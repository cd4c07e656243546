"""A product with a quantised weight, in the one form that every path takes."""

from dataclasses import dataclass

from cubejit.ops.products.problem import Problem
from cubejit.ops.quantization.formats import FORMATS, Format
from cubejit.ops.quantization.tensor import Quantized


@dataclass(frozen=True, kw_only=True)
class QuantizedProblem(Problem):
    """It has no batch axes, and `b` is the weight's packed values."""

    weight: Quantized  # (k, n)

    @property
    def along_k(self) -> bool:
        """Whether the weight is packed along k, or else along n."""
        return self.weight.axis == 0

    @property
    def format(self) -> Format:
        return FORMATS[self.weight.format]
