"""From LLVM's text to an object file, and from that to running code."""

import itertools
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Protocol

import llvmlite.binding as llvm

from cubejit.backends.cpu.machine import Machine

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

_library_numbers = itertools.count()


class Library(Protocol):
    """Loaded code, which is unloaded with the last reference to this."""

    def __getitem__(self, symbol: str) -> int: ...


@cache
def host_machine() -> Machine:
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


def assemble(text: str, machine: Machine, optimize: bool = True) -> bytes:
    target_machine = _target_machine(machine, optimize)
    # A context never forgets a constant, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(target_machine.target_data)
        module.verify()
        if optimize:
            _tidy(module, target_machine)
        return bytes(target_machine.emit_object(module))


def load(binary: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
    """Symbols that are not in `imports` come from the process: the C library, and Python's C API."""
    builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
    for symbol in exports:
        builder.export_symbol(symbol)
    for symbol, address in (imports or {}).items():
        builder.import_symbol(symbol, address)
    library: Library = builder.link(_linker(), f"cubejit{next(_library_numbers)}")
    return library


def _tidy(module: Any, target_machine: Any) -> None:
    """The generator folds, shares and hoists by itself; LLVM's full pipeline would only cost time."""
    tuning = llvm.create_pipeline_tuning_options()
    with (
        llvm.create_new_module_pass_manager() as passes,
        llvm.create_pass_builder(target_machine, tuning) as builder,
    ):
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, builder)


@cache
def _target_machine(machine: Machine, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.name, machine.features, opt=2 if optimize else 0, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    linker._owned = True  # never disposed of: other threads may be in its code while Python exits
    return linker
