"""The simulator does, bit for bit, what an H100 was recorded doing. tools/record.py makes the recordings."""

from pathlib import Path

import numpy as np
import pytest
from recordings import matrix_units, tma

import cubejit as cj

CASES = [pytest.param(module, name, id=name) for module in (matrix_units, tma) for name in module.PROBES]


@pytest.mark.parametrize(("module", "name"), CASES)
def test_simulator_matches_the_h100(module, name):
    with cj.device("sim"), np.load(Path(module.__file__).with_suffix(".npz")) as recorded:
        np.testing.assert_array_equal(module.PROBES[name](), recorded[name], strict=True)
