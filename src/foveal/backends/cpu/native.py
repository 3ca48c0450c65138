"""Compiles LLVM IR to machine code, and loads it into this process."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import weakref

import llvmlite.binding as llvm

from foveal.backends.cpu.codegen import ENTRY
from foveal.backends.cpu.target import Target


class NativeFunction:
    """The code at `address` lives as long as this object does."""

    def __init__(self, library: llvm.ResourceTracker) -> None:
        self._library = library
        self.address: int = library[ENTRY]


class Compiler:
    """Compiles equal kernels once."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._target = target
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.processor,
            features=",".join(f"+{feature}" for feature in sorted(target.features)),
            opt=2,
            reloc="pic",
            codemodel="small",
        )
        self._loaded: weakref.WeakValueDictionary[str, NativeFunction]
        self._loaded = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def _module(self, source: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = self._target.triple, str(self._machine.target_data)
        module.verify()
        # The emitter has already shared and hoisted; only variables still need to become registers.
        passes = llvm.create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        builder = llvm.create_pass_builder(self._machine, llvm.PipelineTuningOptions())
        passes.run(module.get_function(ENTRY), builder)
        return module

    def assembly(self, source: str) -> str:
        with self._lock:
            return str(self._machine.emit_assembly(self._module(source)))

    def load(self, source: str) -> NativeFunction:
        with self._lock:
            function = self._loaded.get(source)
            if function is None:
                code = self._machine.emit_object(self._module(source))
                library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
                name = f"foveal{next(_library_numbers)}"
                function = NativeFunction(library.export_symbol(ENTRY).link(_linker(), name))
                self._loaded[source] = function
            return function


_library_numbers = itertools.count()


@functools.cache
def _linker() -> llvm.LLJIT:
    """JITLink keeps code beside its constants; the older linker can part them by over 2 GB."""
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")


@functools.cache
def compiler_for(target: Target) -> Compiler:
    return Compiler(target)
