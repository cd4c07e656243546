"""Each example checks itself against NumPy."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
# Small enough for the simulator, with several cubes and a ragged edge.
SIZES = {"gelu": 1003, "histogram": 10_003, "nbody": 70, "scan": 20_003, "transpose": 70}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_on_every_device(example, device, capsys):
    runpy.run_path(str(example))["main"](SIZES[example.stem])
    assert f"on {device.name} matches NumPy" in capsys.readouterr().out


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_as_a_script(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "on cpu matches NumPy" in capsys.readouterr().out
