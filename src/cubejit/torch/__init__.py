"""cubejit in PyTorch's autograd and compiler. `op` is for your own kernels; `cj.ops` needs nothing."""

from cubejit.torch.custom import op

__all__ = ["op"]
