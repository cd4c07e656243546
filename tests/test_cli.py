import dataclasses
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import cubejit as cj
from cubejit import demo
from cubejit.cli import app


def cubejit(*args, **environment):
    return CliRunner().invoke(app, args, env={"COLUMNS": "200", **environment}, catch_exceptions=False)


def test_version_through_python_dash_m():
    printed = subprocess.check_output([sys.executable, "-m", "cubejit", "--version"], text=True)
    assert printed == f"cubejit {cj.__version__}\n"


def test_demo_runs_on_the_best_device():
    result = cubejit("demo")
    assert result.exit_code == 0
    assert f"cubejit on {cj.best_device().name} " in result.stdout
    for name in demo.WORKLOADS:
        (row,) = [line for line in result.stdout.splitlines() if name in line]
        assert row.count(" ms") == 3


@pytest.mark.parametrize("name", demo.WORKLOADS)
def test_demo_kernels_on_every_device(name, device):
    case = demo.WORKLOADS[name](np.random.default_rng(1), 70)
    expected = case.reference(*case.inputs)
    out = np.zeros_like(expected)
    case.launch(*case.inputs, out)
    np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-6)


def test_a_wrong_result_fails_the_demo(monkeypatch):
    right = demo.WORKLOADS["GELU"]
    monkeypatch.setitem(
        demo.WORKLOADS, "GELU", lambda *size: dataclasses.replace(right(*size), reference=abs)
    )
    result = cubejit("demo", "--device", "sim")
    assert result.exit_code == 1
    assert "GELU on sim:sm_90 differs from NumPy" in result.stderr
    assert "matches" not in result.stdout


@pytest.mark.parametrize("name", ["tpu", "[/red]", "cuda:99", "sim:sm_1"])
def test_a_bad_device_is_a_message(name):
    for result in cubejit("demo", "--device", name), cubejit("demo", CUBEJIT_DEVICE=name):
        assert result.exit_code == 1
        assert result.stderr.startswith("cubejit: ")
        assert result.stderr.count("\n") == 1


def test_devices_says_what_a_missing_one_needs(monkeypatch):
    found = {"cuda": cj.LaunchError("pip install 'cubejit[cuda]'"), "sim": cj.device("sim")}
    monkeypatch.setattr(cj, "devices", lambda: found)
    missing, ready = [
        line for line in cubejit("devices").stdout.splitlines() if "cuda" in line or "sim" in line
    ]
    assert "pip install 'cubejit[cuda]'" in missing
    assert "sim:sm_90" in ready
    assert "132 processors, 227 KiB" in ready


def test_devices_lists_memory_and_the_limits_of_webgpu(webgpu):
    printed, limits = cubejit("devices").stdout, webgpu.gpu.limits
    assert f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.4g} GiB of memory" in printed
    assert f"at most {limits['max-storage-buffers-per-shader-stage']:,} bindings per kernel" in printed
    most = {
        what: int(count.replace(",", "")) for count, what in re.findall(r"(\S+) bytes per (\w+)", printed)
    }
    assert most["binding"] <= limits["max-storage-buffer-binding-size"]
    with pytest.raises(MemoryError, match=f"at most {most['buffer']:,} bytes"):
        webgpu.empty(most["buffer"] + 1, cj.u8)
