"""The kernel library."""

from cubejit.ops.products.api import matmul

__all__ = ["matmul"]
