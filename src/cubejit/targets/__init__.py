"""Plain data about what kernels are compiled for."""

from cubejit.targets.target import Target

__all__ = ["Target"]
