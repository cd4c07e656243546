"""The kernel library. Each family of functions loads on first use."""

import typing

from cubejit import lazy

_SOURCES = {
    "convolutions.api": ("conv", "conv_grad_input", "conv_grad_weight", "conv_transpose"),
    "elementwise.api": ("contiguous", "map"),
    "products.api": ("matmul",),
}

if typing.TYPE_CHECKING:
    from cubejit.ops.convolutions.api import conv as conv
    from cubejit.ops.convolutions.api import conv_grad_input as conv_grad_input
    from cubejit.ops.convolutions.api import conv_grad_weight as conv_grad_weight
    from cubejit.ops.convolutions.api import conv_transpose as conv_transpose
    from cubejit.ops.elementwise.api import contiguous as contiguous
    from cubejit.ops.elementwise.api import map as map
    from cubejit.ops.products.api import matmul as matmul
else:
    __all__ = lazy.exported(_SOURCES)

    def __getattr__(name: str) -> object:
        return lazy.export(globals(), _SOURCES, name)

    def __dir__() -> list[str]:
        return __all__
