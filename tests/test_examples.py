"""Each example checks itself against NumPy or PyTorch."""

import os
import re
import runpy
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import cubejit as cj

RESNET = Path(__file__).parents[1] / "examples/resnet18.py"
TRAINING, RANKS = RESNET.with_name("training.py"), RESNET.with_name("two_ranks.py")
EXAMPLES = sorted(set(RESNET.parent.glob("*.py")) - {RESNET, TRAINING, RANKS})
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


def test_training_follows_the_loss_curve_of_pytorch(capsys, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # on a busy machine, OpenMP's would spin for seconds
    runpy.run_path(str(TRAINING))["main"](40)
    first, last = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert last < first / 2


@pytest.mark.parametrize("ranks", [2, pytest.param(1, marks=pytest.mark.gpu)])
def test_ranks_share_a_cache_and_reduce_their_results(ranks, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    local = {"CUBEJIT_CACHE_DIR": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", RANKS],
        env=os.environ | local,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    backend = "nccl" if torch.cuda.device_count() >= ranks else "gloo"
    assert sorted(line for line in done.stdout.splitlines() if line.startswith("Rank")) == [
        f"Rank {rank} of {ranks}, through {backend}: 3.1415926536 matches pi." for rank in range(ranks)
    ]
    assert any(path.is_file() for path in tmp_path.rglob("*"))
