"""The caches of binaries, and compiling without running."""

import os
import subprocess
import sys

import numpy as np
import pytest

import cubejit as cj
from cubejit.runtime import cache


def store_five(out):
    out[0] = 5


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Launches as a new process would, and says whether that compiled."""
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path / "cache"))
    compiler, assembled = cj.device("cpu").compiler, []
    assemble = compiler.assemble
    monkeypatch.setattr(compiler, "assemble", lambda source: assembled.append(source) or assemble(source))

    def run(forget=True):
        if forget:
            monkeypatch.setattr(cache, "_binaries", cache.Recent(8))
        assembled.clear()
        out = np.zeros(1, np.int32)
        cj.kernel(store_five).over(1)(out)
        assert out[0] == 5
        return bool(assembled)

    return run


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"\xff"]
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(launch, damage):
    assert [launch(), launch()] == [True, False]
    (entry,) = cj.cache_folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [launch(), launch()] == [True, False]


def test_an_unusable_folder_leaves_the_cache_in_memory(launch):
    cj.cache_folder().write_text("a file is in the way")
    assert [launch(), launch(forget=False), launch()] == [True, False, True]


def test_processes_with_different_hash_seeds_share_one_entry(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, cubejit as cj\n"
        "@cj.kernel\n"
        "def apply(f, out):\n"
        "    out[0] = f(out[0])\n"
        "out = np.ones(1)\n"
        "apply.over(1)(lambda x: x + 2, out)\n"
        "assert out[0] == 3\n"
    )
    environment = os.environ | {"CUBEJIT_CACHE_DIR": str(tmp_path / "cache")}
    runs = [
        subprocess.Popen([sys.executable, script], env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_compiling_for_a_gpu_needs_none_and_runs_nothing():
    out = np.zeros(1, np.int32)
    compiled = cj.kernel(store_five)[1, 1].compile(out, target="cuda:sm_90")
    assert "store" in compiled.ir
    assert "__global__" in compiled.source
    assert compiled.binary.startswith(b"\x7fELF")
    assert out[0] == 0


def test_a_later_process_finds_the_binary_until_a_global_is_edited(tmp_path):
    script, cache_folder = tmp_path / "script.py", tmp_path / "cache"

    def run(value, seed):
        script.write_text(
            f"import numpy as np, cubejit as cj\nVALUE = {value}\n"
            "@cj.kernel\n"
            "def apply(f, out):\n"
            "    out[0] = f()\n"
            "apply.over(1)(lambda: VALUE, out := np.ones(1))\n"
            "print(out[0])\n"
        )
        environment = os.environ | {"CUBEJIT_CACHE_DIR": str(cache_folder), "PYTHONHASHSEED": seed}
        assert float(subprocess.check_output([sys.executable, script], env=environment)) == value
        return {entry.stat().st_ino for entry in cache_folder.iterdir()}

    assert run(4, "1") == run(4, "2") < run(5, "1")
