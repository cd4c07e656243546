"""The cache's folder under crowds, kills, damage and refusals. Every run checks its own results."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from cached_program import PROGRAM
from processes import printed_by

from cubejit.device import store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's limits and capabilities")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run(tmp_path):
    return lambda before="": printed_by(f"{PROGRAM}\n{before}\nprint(run())", tmp_path).strip()


def assert_sound(folder):
    names = os.listdir(folder)
    assert names and all(store.NAME.fullmatch(name) and store.load(name) for name in names)


def test_eight_processes_fill_one_empty_cache(folder, tmp_path, run):
    crowd = """
import os
gate, opener = os.pipe()
for _ in range(8):
    if not os.fork():
        os.close(opener)
        os.read(gate, 1)
        run()
        os._exit(0)
os.close(opener)
assert [os.wait()[1] for _ in range(8)] == [0] * 8
"""
    assert run(crowd) == "warm"
    assert_sound(folder)


def test_writers_readers_and_trimmers_meet_only_whole_entries(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_MIB", "1")
    script = """
import os, random
from cubejit.device import store
for seed in range(8):
    if not os.fork():
        rng, whole = random.Random(seed), store.unsealed
        store.unsealed = lambda name, data: whole(name, data) or os._exit(1)
        for _ in range(100):
            key = store.digest(rng.randrange(20))
            assert store.binary(key, lambda: key * 3000) == key * 3000
        os._exit(0)
assert [os.wait()[1] for _ in range(8)] == [0] * 8
"""
    printed_by(script, tmp_path)
    assert_sound(folder)
    assert sum(entry.nbytes for entry in store.entries()) <= 1 << 20


def test_a_process_is_killed_in_the_middle_of_a_write(folder, tmp_path, run):
    (tmp_path / "script.py").write_text(
        f"""{PROGRAM}
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the write that passes the limit ends the process
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
run()"""
    )
    assert subprocess.run([sys.executable, tmp_path / "script.py"]).returncode == -signal.SIGXFSZ
    halves = list(folder.iterdir())
    assert 500 in [half.stat().st_size for half in halves]
    assert not store.entries()
    assert run() == "llvm tuning"

    store.trim()
    assert all(half.exists() for half in halves)  # their writers could still be at work
    for half in halves:
        os.utime(half, (0, 0))
    store.trim()
    assert_sound(folder)


def test_damaged_entries_are_made_again(folder, run):
    def flipped(data, rng):
        place = rng.integers(len(data))
        return data[:place] + bytes([data[place] ^ 1 << rng.integers(8)]) + data[place + 1 :]

    assert run() == "llvm tuning"
    rng, whole = np.random.default_rng(0), {path: path.read_bytes() for path in sorted(folder.iterdir())}
    others = [*whole.values()]
    damages = [flipped, lambda data, rng: data[: rng.integers(len(data))], lambda data, rng: data + b"\0"]
    damages.append(lambda data, rng: others[others.index(data) - 1])
    for path, data in whole.items():
        for damage in damages * 10:
            path.write_bytes(damage(data, rng))
            assert store.load(path.name) is None
    for number, (path, data) in enumerate(whole.items()):
        path.write_bytes(damages[number % len(damages)](data, rng))
    assert run() == "llvm tuning"
    assert run() == "warm"


def test_a_read_only_folder_is_read_and_an_empty_one_costs_only_time(folder, run):
    # Without its capabilities, root obeys permissions as anyone does.
    obey = f"""
import ctypes, os
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
assert not os.access({str(folder)!r}, os.W_OK, effective_ids=True)
"""
    folder.mkdir(0o500)
    assert run(obey) == "llvm tuning"
    assert not os.listdir(folder)
    folder.chmod(0o700)
    run()
    for path in [*folder.iterdir(), folder]:
        path.chmod(stat.S_IRUSR | stat.S_IXUSR)
    assert run(obey) == "warm"
    folder.chmod(0o700)


def test_a_full_disk_costs_only_time_and_is_left_clean(folder, run):
    # Each write stops after 40 bytes with an OSError, as on a full disk.
    assert run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))") == "llvm tuning"
    assert not os.listdir(folder)
