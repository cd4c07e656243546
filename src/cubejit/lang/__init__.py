"""What a kernel can say."""

from cubejit.lang import arithmetic, builtins, fallbacks, libraries
from cubejit.lang.tensor import Tensor, Vectorized, vectorized

# Importing these registers the meanings of Python's and NumPy's own functions.
__all__ = ["Tensor", "Vectorized", "arithmetic", "builtins", "fallbacks", "libraries", "vectorized"]
