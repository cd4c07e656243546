import pytest


@pytest.fixture(params=["wgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    """The name of each real GPU."""
    if request.param == "wgpu":
        request.getfixturevalue("webgpu")
    return request.param
