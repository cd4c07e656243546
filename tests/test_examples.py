"""Each example checks itself against NumPy or PyTorch."""

import os
import runpy
from pathlib import Path

import pytest

import cubejit as cj

RESNET = Path(__file__).parents[1] / "examples/resnet18.py"
EXAMPLES = sorted(set(RESNET.parent.glob("*.py")) - {RESNET})
# Small enough for the simulator, with several cubes and a ragged edge.
SIZES = {
    "convolution": 5,
    "gelu": 1003,
    "histogram": 10_003,
    "hopper_matmul": 72,
    "nbody": 70,
    "scan": 20_003,
    "transpose": 70,
}


def where(example, device):
    lacking = example.stem.startswith("hopper") and not device.target.has("wgmma")
    return (cj.device("sim") if lacking else device).name


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_on_every_device(example, device, capsys):
    runpy.run_path(str(example))["main"](SIZES[example.stem])
    assert f"on {where(example, device)} matches NumPy" in capsys.readouterr().out


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_as_a_script(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert f"on {where(example, cj.device())} matches NumPy" in capsys.readouterr().out


def test_resnet18_gives_the_logits_of_pytorch(capsys):
    example = runpy.run_path(str(RESNET))
    try:
        example["download"]()
    except OSError as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the weights cannot be had: {reason}")
    example["main"](64)
    assert "matches PyTorch" in capsys.readouterr().out
