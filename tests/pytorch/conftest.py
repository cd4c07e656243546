import pytest
import torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Each of PyTorch's devices in turn, made its default one, with seeded numbers."""
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


@pytest.fixture
def compiled():
    """`torch.compile` from a clean start. Only Inductor needs a C++ compiler, and most of the time."""
    torch.compiler.reset()
    return lambda function, **options: torch.compile(
        function, **{"fullgraph": True, "backend": "aot_eager"} | options
    )
