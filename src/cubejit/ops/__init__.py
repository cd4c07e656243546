"""The kernel library."""

from cubejit.ops.convolutions.api import conv, conv_grad_input, conv_grad_weight, conv_transpose
from cubejit.ops.products.api import matmul

__all__ = ["conv", "conv_grad_input", "conv_grad_weight", "conv_transpose", "matmul"]
