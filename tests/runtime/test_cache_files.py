"""`cubejit cache`, and the limit on the cache's size."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cached_program import PROGRAM
from processes import printed_by
from typer.testing import CliRunner

import cubejit as cj
from cubejit.cli import app
from cubejit.device import store
from cubejit.runtime.cache_files import import_cache

KEYS = [store.digest(number) for number in range(2000)]


def cache(*args):
    return CliRunner().invoke(app, ["cache", *map(str, args)], catch_exceptions=False)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Moves to another folder for the cache."""

    def move(name):
        monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path / name))
        return tmp_path / name

    move("cache")
    return move


@pytest.fixture
def exported(use, tmp_path):
    """A file of two kernels and a tuning result. The cache is then a new one, with an entry of its own."""
    store.write(KEYS[0], store.KERNEL, b"first" * 9)
    store.write(KEYS[1], store.KERNEL, b"second")
    store.write(KEYS[2], store.TUNING, b"1 abc")
    assert cache("export", tmp_path / "warm.zip").exit_code == 0
    use("new")
    store.write(KEYS[3], store.KERNEL, b"own")
    return tmp_path / "warm.zip"


def test_a_deployment_in_another_folder_neither_compiles_nor_tunes(use, tmp_path):
    def run(place):
        (tmp_path / place).mkdir()
        return printed_by(f"{PROGRAM}\nprint(run(with_cuda=True))", tmp_path / place).strip()

    assert run("built") == "llvm nvrtc tuning"
    assert "1 tuning result," in cache("export", tmp_path / "warm.zip").stdout
    use("deployed/cache")
    assert "nothing" in cache().stdout
    assert cache("import", tmp_path / "warm.zip").exit_code == 0
    assert run("elsewhere") == "warm"


def test_a_tuning_result_of_the_first_release_is_found(use, tmp_path):
    """It named entries by their digest alone, and the digest covered the file of a nested function."""
    first_release = """
from cubejit.runtime import tuning
tuning._movable_digest = tuning.store.digest
"""
    printed_by(f"{PROGRAM}{first_release}run()", tmp_path)
    for path in cj.cache_folder().iterdir():
        path.rename(path.with_suffix(""))
    assert printed_by(f"{PROGRAM}\nprint(run())", tmp_path).strip() == "warm"
    assert "older files" in cache("clear").stdout
    assert not os.listdir(cj.cache_folder())


def test_an_export_of_format_1_opens(use):
    assert cache("import", Path(__file__).with_name("cache_format_1.zip")).exit_code == 0
    assert store.read(bytes(range(32)), store.KERNEL) == b"binary"
    assert store.read(bytes(32), store.TUNING) == b"1 abc"


def test_an_import_keeps_the_results_that_the_cache_has_and_repairs_the_damaged(exported):
    store.write(KEYS[2], store.TUNING, b"0 def")
    (cj.cache_folder() / f"{KEYS[1].hex()}.kernel").write_bytes(b"damaged")
    assert "Damaged: 1" in cache("show").stdout
    assert "3 new, of 3" in cache("import", exported).stdout
    assert [store.read(key, store.KERNEL) for key in KEYS[:4]] == [b"first" * 9, b"second", None, b"own"]
    assert store.read(KEYS[2], store.TUNING) == b"0 def\n1 abc"
    assert "0 new, of 3" in cache("import", exported).stdout


def test_of_several_records_the_current_one_counts(use):
    @cj.kernel
    def fill(x):
        x[cj.ABSOLUTE_POS] = 1

    def choose():
        return cj.autotune([0, 1, 2])(lambda x, config: fill.over(4)(x) or config)(np.zeros(4))

    choose()
    (name,) = (entry.name for entry in store.entries() if entry.kind == store.TUNING)
    version = store.load(name).split()[1]
    for place in range(3):
        store.save(name, b"%d stale\n7 %s\n%d %s" % ((place + 1) % 3, version, place, version))
        assert choose() == place


def manifest(**fields):
    return {"cubejit-cache.json": json.dumps({"format": 1, "entries": 3} | fields)}


KERNEL, TUNING = f"{KEYS[1].hex()}.kernel", f"{KEYS[2].hex()}.tuning"


@pytest.mark.parametrize(
    "changes, reason",
    [
        (manifest(format=2), "has format 2, but this cubejit reads format 1"),
        (manifest(format="1"), "is not from `cubejit cache export`"),
        ({"cubejit-cache.json": None}, "is not from `cubejit cache export`"),
        ({"cubejit-cache.json": "[" * 60000}, "is damaged"),
        ({KERNEL: None}, "it has 2 entries, not 3"),
        ({KERNEL: store.sealed(KERNEL, b"second")[:-1]}, "has been altered"),
        ({KERNEL: store.sealed(TUNING, b"second")}, "has been altered"),
        ({TUNING: store.sealed(TUNING, b"no record")}, "has been altered"),
        ({KERNEL: None, f"../{KERNEL}": b""}, "is not the name of an entry"),
        ({KERNEL: None, f"{KERNEL}/../../outside": store.sealed(KERNEL, b"")}, "is not the name of an entry"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_and_nothing_is_written(exported, tmp_path, changes, reason):
    with zipfile.ZipFile(exported) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(exported, "w") as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)
    before, result = files(tmp_path), cache("import", exported)
    assert (result.exit_code, files(tmp_path)) == (1, before)
    assert reason in result.stderr


def test_a_file_with_any_byte_changed_or_cut_off_is_refused_or_means_the_same(exported, use):
    whole, folder = exported.read_bytes(), use("expected")
    import_cache(exported)
    expected = sorted(files(folder).values())
    for place in range(len(whole)):
        changed = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for data in changed, whole[:place]:
            store.clear()
            exported.write_bytes(data)
            try:
                import_cache(exported)
                assert sorted(files(folder).values()) == expected
            except cj.Error as error:
                assert str(exported) in str(error) or "MiB" in str(error)
                assert not files(folder)


def test_an_import_that_would_push_entries_out_is_refused(exported, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_MIB", str(16 / 1024))
    assert "raise CUBEJIT_CACHE_MIB" in cache("import", exported).stderr
    assert len(store.entries()) == 1


def test_failures_are_messages_and_leave_an_earlier_export_alone(exported, use, tmp_path):
    before = exported.read_bytes()
    assert "there is no folder" in cache("export", tmp_path / "missing/warm.zip").stderr
    assert "No such file" in cache("import", tmp_path / "missing.zip").stderr
    use("empty")
    assert "holds nothing to export" in cache("export", exported).stderr
    use("warm.zip/cache")
    assert "Not a directory" in cache("import", exported).stderr
    assert exported.read_bytes() == before
    assert not list(tmp_path.glob("*.partial"))


def test_an_export_replaces_only_an_earlier_one_and_keeps_its_link_and_mode(exported, tmp_path):
    (tmp_path / "program.py").write_text("precious")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("photo", "precious")
    os.mkfifo(tmp_path / "pipe")
    before = files(tmp_path)
    for name, reason in {
        "program.py": "earlier export",
        "photos.zip": "earlier export",
        "pipe": "a pipe",
    }.items():
        assert reason in cache("export", tmp_path / name).stderr
    assert files(tmp_path) == before

    exported.chmod(0o640)
    (tmp_path / "link.zip").symlink_to(exported)
    assert cache("export", tmp_path / "link.zip").exit_code == 0
    assert (import_cache(exported), exported.stat().st_mode & 0o777) == ((1, 0), 0o640)


def test_a_tilde_in_the_folders_name_is_the_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", "~/kernels")
    assert cj.cache_folder() == tmp_path / "kernels"


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        ended = subprocess.run(
            [sys.executable, "-m", "cubejit", "cache"], stdout=pipe, stderr=subprocess.PIPE
        )
    assert ended.stderr == b""


def test_clearing_and_trimming_spare_what_is_not_the_caches(use, tmp_path, monkeypatch):
    folder = use("shared")
    (folder / f"{KEYS[5].hex()}.kernel").mkdir(parents=True)
    for name in "notes.txt", "download.partial", KEYS[6].hex(), f"{KEYS[5].hex()}.kernel/{KERNEL}":
        (folder / name).write_bytes(b"someone's data" * 9)
    (folder / TUNING).symlink_to(folder / "notes.txt")
    before = files(folder)
    store.write(KEYS[0], store.KERNEL, b"first")
    assert "Removed: 1 kernel," in cache("clear").stdout
    monkeypatch.setenv("CUBEJIT_CACHE_MIB", "0")
    store.trim()
    store.write(KEYS[0], store.KERNEL, b"first")
    assert files(folder) == before


def test_the_least_recently_used_go_first(use, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_MIB", str(20 / 1024))  # nine tenths of it hold four entries
    for age, key in enumerate(KEYS[:4]):
        store.write(key, store.KERNEL, b"binary")
        os.utime(cj.cache_folder() / f"{key.hex()}.kernel", (age, age))
    store.read(KEYS[0], store.KERNEL)
    store.write(KEYS[4], store.KERNEL, b"binary")
    store.write(KEYS[5], store.KERNEL, bytes(30_000))  # it could only push all the others out
    assert [bool(store.read(key, store.KERNEL)) for key in KEYS[:6]] == [True, False, True, True, True, False]


def test_the_limit_holds_although_the_folder_is_seldom_measured(use, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_MIB", "4")
    counts, entries = [], store.entries
    monkeypatch.setattr(store, "entries", lambda: counts.append(len(found := entries())) or found)
    for key in KEYS[:1200]:
        store.write(key, store.KERNEL, b"binary")
    assert 900 < max(counts) <= 1024
    assert len(counts) < 150


@pytest.mark.parametrize("limit", ["1G", "-1", "nan"])
def test_a_bad_limit_is_named(use, monkeypatch, limit):
    monkeypatch.setenv("CUBEJIT_CACHE_MIB", limit)
    assert f"CUBEJIT_CACHE_MIB is '{limit}'; set it to a number of MiB" in cache().stderr
