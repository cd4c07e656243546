"""From LLVM's text to an object file, and from that to running code."""

import itertools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from cubejit.backends.cpu.machine import Machine
from cubejit.device import store

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

# A linker keeps 10 KB of every library that it ever loaded, and takes 116 KB itself.
LIBRARIES_PER_LINKER = 16

_library_numbers = itertools.count()
_in_llvm = threading.RLock()  # a fork waits for it, or the child would find LLVM half way through a call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_llvm.acquire, after_in_parent=_in_llvm.release, after_in_child=_in_llvm.release
    )


class Library(dict[str, int]):
    """The addresses of loaded code, which is unloaded with the last reference to this."""


@cache
def host_machine() -> Machine:
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


def assemble(text: str, machine: Machine, optimize: bool = True) -> bytes:
    # A context never forgets a constant, so each module gets its own.
    with _in_llvm, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        target_machine = _target_machine(machine, optimize)
        module.triple = machine.triple
        module.data_layout = str(target_machine.target_data)
        module.verify()
        if optimize:
            _tidy(module, target_machine)
        return bytes(target_machine.emit_object(module))


def assemble_once(text: str, machine: Machine, optimize: bool = True) -> bytes:
    """For code that is no kernel's own binary, which the runtime keeps."""
    key = store.digest(LLVM_VERSION, machine, optimize, text)
    return store.binary(key, lambda: assemble(text, machine, optimize))


def load(binary: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> Library:
    """Symbols that are not in `imports` come from the process: the C library, and Python's C API."""
    builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
    for symbol in exports:
        builder.export_symbol(symbol)
    for symbol, address in (imports or {}).items():
        builder.import_symbol(symbol, address)
    with _in_llvm:
        number = next(_library_numbers)
        linker = _linker(number // LIBRARIES_PER_LINKER)
        code = builder.link(linker, f"cubejit{number}")
    library = Library({symbol: code[symbol] for symbol in exports})
    # Not at exit, when other threads may still be in the code.
    weakref.finalize(library, _unload, code, [linker]).atexit = False
    return library


def _unload(code: Any, linker: list[Any]) -> None:
    """The linker must outlive its code. It goes with the last of its libraries."""
    with _in_llvm:
        code.close()
        linker.clear()


def _tidy(module: Any, target_machine: Any) -> None:
    with llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options()) as builder:
        _passes().run(module, builder)


@cache
def _passes() -> Any:
    """The generator folds, shares and hoists by itself; LLVM's full pipeline would only cost time."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    return passes


@cache
def _target_machine(machine: Machine, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.name, machine.features, opt=2 if optimize else 0, reloc="pic", codemodel="small"
    )


@lru_cache(1)
def _linker(generation: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
