import pytest

import cubejit as cj


@pytest.fixture(autouse=True)
def sim():
    with cj.device("sim") as device:
        yield device
