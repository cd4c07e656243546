"""AMD without its GPUs: whatever runs on one of its simulators is also compiled by hiprtc, in batches."""

import ctypes
import dataclasses
import os
import struct
from collections import defaultdict

import pytest

import cubejit as cj
from cubejit.backends.cpp import ENTRY
from cubejit.backends.hip import compiler
from cubejit.frontend import deep_recursion
from cubejit.runtime import catalog

ARCHITECTURES = ["gfx1100", "gfx1201", "gfx90a", "gfx942"]
SIMULATORS = ["sim:gfx1100", "sim:gfx1201", "sim:gfx942"]
_BATCH_BYTES = 600_000


def require_hiprtc():
    try:
        compiler._hiprtc()
    except cj.CompileError as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason.message)


class Batches:
    """Starting hiprtc takes longer than compiling most kernels."""

    def __init__(self):
        self._waiting = defaultdict(dict)
        self._seen = set()

    def watch(self, patch, with_gfx90a=True):
        """Unless it is simulated itself, gfx90a gets the kernels of gfx942, which has the same planes."""
        trace = cj.Kernel._trace

        def trace_for_both(kernel, target, *launch):
            if target.name.startswith("sim:gfx"):
                for arch in [
                    target.architecture,
                    *["gfx90a"] * (with_gfx90a and target.name == "sim:gfx942"),
                ]:
                    hip = catalog.compiler_for(f"hip:{arch}")
                    program = trace(kernel, hip.target, *launch)
                    with deep_recursion():
                        self._add(hip, hip.generate(program))
            return trace(kernel, target, *launch)

        patch.setattr(cj.Kernel, "_trace", trace_for_both)

    def compile(self, only_full=False):
        """Gives the code objects."""
        keys = [
            key
            for key, batch in self._waiting.items()
            if not only_full or sum(map(len, batch)) > _BATCH_BYTES
        ]
        return [_together(key[0], list(self._waiting.pop(key).values())) for key in keys]

    def _add(self, hip, source):
        if (key := hash((source.options, source.text))) not in self._seen:
            self._seen.add(key)
            self._waiting[hip, source.options][source.text] = source


def _together(hip, sources):
    parts = [
        f"namespace part_{k} {{\n{s.text.replace(ENTRY, f'entry_{k}_')}}}\n" for k, s in enumerate(sources)
    ]
    try:
        binary = hip.assemble(dataclasses.replace(sources[0], text="".join(parts)))
    except cj.CompileError:
        for source in sources:  # to name the kernel
            hip.assemble(source)
        raise
    assert binary.startswith(b"\x7fELF")
    assert all(f"entry_{k}_.kd".encode() in binary for k in range(len(sources)))
    return binary


def mnemonics(binary, arch):
    """Those of a code object's instructions, by AMD's own disassembler."""
    from rocm.bindings.util.paths import get_library_path

    comgr, code, found = ctypes.CDLL(get_library_path("amd_comgr").decode()), _text_section(binary), set()
    word, pointer = ctypes.c_uint64, ctypes.c_void_p

    @ctypes.CFUNCTYPE(word, word, pointer, word, pointer)
    def read(start, into, size, _):
        piece = code[start : start + size]
        ctypes.memmove(into, piece, len(piece))
        return len(piece)

    show = ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)(
        lambda text, _: found.add(text.split()[0].decode())
    )
    ignore, info, size, place = ctypes.CFUNCTYPE(None, word, pointer)(lambda *_: None), word(), word(), 0
    isa = f"amdgcn-amd-amdhsa--{arch}".encode()
    assert not comgr.amd_comgr_create_disassembly_info(isa, read, show, ignore, ctypes.byref(info))
    while place < len(code):
        is_padding = comgr.amd_comgr_disassemble_instruction(info, word(place), None, ctypes.byref(size))
        place += 4 if is_padding else size.value
    comgr.amd_comgr_destroy_disassembly_info(info)
    return found


def matrix_instructions(binary, arch):
    return {name for name in mnemonics(binary, arch) if name.startswith(("v_wmma", "v_mfma"))}


def _text_section(elf):
    start, size, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [struct.unpack_from("<8xQ8xQQ", elf, start + k * size) for k in range(count)]
    return next(
        elf[offset : offset + length] for flags, offset, length in sections if flags & 4
    )  # executable
