"""The HIP device, which has never met a GPU: its calls against AMD's real bindings, and what is missing."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import amd
import pytest

import cubejit as cj
from cubejit.device import alarm

WITHOUT_GPUS = {"HIP_VISIBLE_DEVICES": "-1", "ROCR_VISIBLE_DEVICES": "-1"}


def python(*args, **environment):
    done = subprocess.run(
        [sys.executable, *args], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_call_suits_the_real_bindings():
    amd.require_hiprtc()
    python(Path(__file__).with_name("stand_in.py"), **WITHOUT_GPUS)


@pytest.mark.parametrize(
    ("removal", "advice"),
    [
        ("sys.modules['rocm'] = None", "pip install 'cubejit[hip]'"),
        (
            "from rocm.bindings.util import paths; paths.get_library_path = lambda _: b'absent'",
            "install ROCm",
        ),
    ],
    ids=["bindings", "ROCm"],
)
def test_a_missing_piece_is_named(removal, advice):
    amd.require_hiprtc()
    said = python(
        "-c",
        f"""import sys; {removal}
import cubejit as cj
from cubejit.backends.hip import compiler
for attempt in lambda: cj.device("hip"), compiler._hiprtc:
    try:
        attempt()
    except cj.Error as error:
        print(error)""",
    )
    assert said.count(advice) == 2


@pytest.mark.parametrize("name", ["hip:-1", "hip:gfx942", "hip:01", "sim:gfx950"])
def test_other_names_are_refused(name):
    with pytest.raises(cj.LaunchError, match=r"there is no device|not a supported"):
        cj.device(name)


def test_the_alarm_of_a_driver_that_was_opened_earlier_is_heard(monkeypatch):
    heard, first, second = [], ctypes.c_int64(), ctypes.c_int64()
    monkeypatch.setattr(alarm, "_word", ctypes.pointer(alarm._SILENT))
    monkeypatch.setattr(alarm, "_earlier", [])
    monkeypatch.setattr(alarm, "_listeners", [lambda: heard.append(True)])
    for word in first, second:
        alarm.install(ctypes.addressof(word))
    first.value = 1
    alarm.poll()
    alarm.poll()
    assert heard == [True]
