"""The kernel library. Each family of functions loads on first use."""

import typing

from cubejit import lazy

_SOURCES = {
    "attending.api": ("attention",),
    "convolutions.api": ("conv", "conv_grad_input", "conv_grad_weight", "conv_transpose"),
    "elementwise.api": ("contiguous", "map"),
    "random": "random",
    "scans.api": ("cumsum", "scan"),
    "norms.api": ("layer_norm", "layer_norm_grad", "rms_norm", "rms_norm_grad", "softmax", "softmax_grad"),
    "products.api": ("matmul",),
    "quantization.api": ("dequantize", "quantize"),
    "quantization.tensor": ("Quantized",),
    "reductions.api": ("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "reduce", "sum"),
    "selection.api": ("topk",),
}

if typing.TYPE_CHECKING:
    from cubejit.ops import random as random
    from cubejit.ops.attending.api import attention as attention
    from cubejit.ops.convolutions.api import conv as conv
    from cubejit.ops.convolutions.api import conv_grad_input as conv_grad_input
    from cubejit.ops.convolutions.api import conv_grad_weight as conv_grad_weight
    from cubejit.ops.convolutions.api import conv_transpose as conv_transpose
    from cubejit.ops.elementwise.api import contiguous as contiguous
    from cubejit.ops.elementwise.api import map as map
    from cubejit.ops.norms.api import layer_norm as layer_norm
    from cubejit.ops.norms.api import layer_norm_grad as layer_norm_grad
    from cubejit.ops.norms.api import rms_norm as rms_norm
    from cubejit.ops.norms.api import rms_norm_grad as rms_norm_grad
    from cubejit.ops.norms.api import softmax as softmax
    from cubejit.ops.norms.api import softmax_grad as softmax_grad
    from cubejit.ops.products.api import matmul as matmul
    from cubejit.ops.quantization.api import dequantize as dequantize
    from cubejit.ops.quantization.api import quantize as quantize
    from cubejit.ops.quantization.tensor import Quantized as Quantized
    from cubejit.ops.reductions.api import all as all
    from cubejit.ops.reductions.api import any as any
    from cubejit.ops.reductions.api import argmax as argmax
    from cubejit.ops.reductions.api import argmin as argmin
    from cubejit.ops.reductions.api import max as max
    from cubejit.ops.reductions.api import mean as mean
    from cubejit.ops.reductions.api import min as min
    from cubejit.ops.reductions.api import prod as prod
    from cubejit.ops.reductions.api import reduce as reduce
    from cubejit.ops.reductions.api import sum as sum
    from cubejit.ops.scans.api import cumsum as cumsum
    from cubejit.ops.scans.api import scan as scan
    from cubejit.ops.selection.api import topk as topk
else:
    lazy.attach(globals(), _SOURCES)
