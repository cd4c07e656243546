"""Operations that a target may lack, written in the kernel language. Importing a module registers its own."""

from cubejit.lang.fallbacks import arithmetic, exponentials, logarithms, planes, small_floats, trigonometry

__all__ = ["arithmetic", "exponentials", "logarithms", "planes", "small_floats", "trigonometry"]
