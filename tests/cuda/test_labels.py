"""What NVIDIA's profilers find in a binary: the kernel's name, and its Python lines."""

import re
import runpy

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.cuda.compiler import CudaCompiler

SCRIPT = """import cubejit as cj
@cj.kernel
def größe(x):
    i = cj.ABSOLUTE_POS
    if i % 3:
        x[i] = cj.sqrt(x[i])
    x[i] += 7
"""


@pytest.mark.parametrize(
    "folder, shown", [("plain", "plain"), ('é"\n#error ??', "____error __")], ids=["plain", "odd"]
)
def test_lines_are_added_on_request_and_leave_the_code_alone(folder, shown, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    (script := tmp_path / folder / "script.py").write_text(SCRIPT, encoding="utf-8")
    launch, x = runpy.run_path(str(script))["größe"].over(64), np.ones(64, np.float32)
    sources, assemble = [], CudaCompiler.assemble
    monkeypatch.setattr(CudaCompiler, "assemble", lambda *args: sources.append(args[1]) or assemble(*args))
    plain = launch.compile(x, target="cuda:sm_90")
    monkeypatch.setenv("CUBEJIT_LINE_INFO", "1")
    lined = launch.compile(x, target="cuda:sm_90")

    assert plain.source == lined.source
    assert b"cubejit_gr__e\0" in plain.binary
    assert b"script.py" not in plain.binary
    assert f"/{shown}\0".encode() in lined.binary
    assert b"script.py\0" in lined.binary
    lines = re.findall(r'#line (\d+) ".*script.py"\n(.*)', sources[-1].text_with_lines)
    assert {number for number, text in lines if "sqrt" in text} == {"6"}
    assert {number for number, text in lines if "% " in text} == {"5"}


@pytest.mark.gpu
def test_a_kernel_with_lines_runs(monkeypatch):
    monkeypatch.setenv("CUBEJIT_LINE_INFO", "1")

    @cj.kernel
    def count(x):
        x[cj.ABSOLUTE_POS] = cj.ABSOLUTE_POS

    count.over(5)(x := cj.device("cuda").zeros(5, cj.i32))
    assert x.numpy().tolist() == [0, 1, 2, 3, 4]
