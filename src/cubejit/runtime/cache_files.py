"""The whole cache as one file, for a deployment that is to start warm.

It is a zip archive of the entries as they lie on the disk, and of a manifest that has the format's version.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from cubejit.device import files, store
from cubejit.errors import Error

FORMAT = 1

_MANIFEST = "cubejit-cache.json"
_LONGEST_MANIFEST = 1 << 16
_RECORDS = re.compile(rb"[0-9]{1,9} \S+(\n[0-9]{1,9} \S+)*")
_MOST_RECORDS = 16  # for one key
# What `zipfile` raises on bytes that it cannot make sense of.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError)


def export_cache(path: Path) -> list[store.Entry]:
    """Gives the entries that it wrote, which are all but the damaged ones."""
    written = []
    if path.is_file() and path.stat().st_size and not _is_export(path):
        raise Error(f"{path} exists, and is not an earlier export; remove it, or choose another name")
    with files.saving(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry in store.entries():
            if (content := store.load(entry.name)) is not None:
                archive.writestr(entry.name, store.sealed(entry.name, content))
                written.append(entry)
        if not written:
            raise Error(f"{store.cache_folder()} holds nothing to export; run your program first")
        archive.writestr(_MANIFEST, json.dumps({"format": FORMAT, "entries": len(written)}))
    return written


def import_cache(path: Path) -> tuple[int, int]:
    """Adds a file's entries to the cache, once all have been checked. Gives how many it has, and were new."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            names = _names(archive, path)
            _check_room(archive, names)
            new = [
                name
                for name, content in _contents(archive, names, path)
                if _merged(name, content) is not None
            ]
        except _UNREADABLE as error:
            raise Error(f"{path} is damaged, or is not from `cubejit cache export`: {error}") from error
        for name, content in _contents(archive, new, path):
            if (merged := _merged(name, content)) is not None:
                store.save(name, merged)
    return len(names), len(new)


def _is_export(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    except _UNREADABLE:
        return False


def _names(archive: zipfile.ZipFile, path: Path) -> list[str]:
    names = [name for name in archive.namelist() if name != _MANIFEST]
    manifest = (
        json.loads(_read(archive, _MANIFEST, _LONGEST_MANIFEST)) if _MANIFEST in archive.namelist() else 0
    )
    if not isinstance(manifest, dict) or type(version := manifest.get("format")) is not int:
        raise Error(f"{path} is not from `cubejit cache export`: it has no {_MANIFEST} with a format")
    if version != FORMAT:
        raise Error(f"{path} has format {version}, but this cubejit reads format {FORMAT}; upgrade it")
    if manifest.get("entries") != len(names):
        raise Error(f"{path} is damaged: it has {len(names)} entries, not {manifest.get('entries')!r:.20}")
    for name in names:
        if not store.NAME.fullmatch(name):
            raise Error(f"{path} is damaged: {name!r:.80} is not the name of an entry")
    return names


def _check_room(archive: zipfile.ZipFile, names: list[str]) -> None:
    """An import is to push nothing out."""
    sizes = {name: store.on_disk(archive.getinfo(name).file_size) for name in names}
    needed = sum(({entry.name: entry.nbytes for entry in store.entries()} | sizes).values())
    if needed > store.capacity():
        raise Error(
            f"the cache would take {needed / 2**20:.3g} MiB, but keeps {store.capacity() / 2**20:.3g}; "
            "raise CUBEJIT_CACHE_MIB, or run `cubejit cache clear`"
        )


def _contents(archive: zipfile.ZipFile, names: list[str], path: Path) -> Iterator[tuple[str, bytes]]:
    for name in names:
        content = store.unsealed(name, _read(archive, name, store.LARGEST_ENTRY))
        if content is None or (name.endswith(store.TUNING) and not _RECORDS.fullmatch(content)):
            raise Error(f"{path} is damaged: the entry {name} has been altered")
        yield name, content


def _read(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in another way")  # which may expand without a limit
    with archive.open(name) as member:
        return member.read(most)


def _merged(name: str, content: bytes) -> bytes | None:
    """What the entry is to hold, or None if it stays as it is.

    A tuning result has a line for each version of the winner's code, and the first that is current counts.
    """
    if (own := store.load(name)) is None:
        return content
    if not name.endswith(store.TUNING):
        return None
    lines = list(dict.fromkeys([*own.splitlines()[: _MOST_RECORDS - 1], *content.splitlines()]))
    return None if (merged := b"\n".join(lines[:_MOST_RECORDS])) == own else merged
