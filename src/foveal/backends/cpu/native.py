"""Compiles LLVM IR to machine code, and loads it into this process.

llvmlite is kept off the main thread: Ctrl-C is lost in its finalisers, and can leave its lock held.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from collections.abc import Callable

import llvmlite.binding as llvm

from foveal.backends.binaries import Binary, cached
from foveal.backends.cpu.target import Target
from foveal.cache.keys import name_for
from foveal.core.errors import DeviceError
from foveal.core.interrupts import off_main_thread
from foveal.core.weak import Keeper, WeakValues

ENTRY = "kernel"

_ATTRIBUTES = "attributes #0 = {"
"""Opens a kernel's attributes, which are the only place where LLVM takes a core to tune for."""

LIBRARIES_PER_LINKER = 64
"""A linker keeps some kilobytes for each library that it has had, until all of them are gone."""

_HAS_JITLINK = sys.platform != "win32"
_ADDRESSING = (
    {"reloc": "pic", "codemodel": "small"}
    if _HAS_JITLINK
    else {"reloc": "static", "codemodel": "jitdefault"}
)
"""JITLink keeps code beside its constants. The older linker can part them by over 2 GB, so its
code has 64-bit addresses; with `jitdefault`, llvmlite also makes ELF objects on Windows."""

_keeper = Keeper()


class NativeFunction:
    """The code at `address` lives as long as this object does."""

    @off_main_thread
    def __init__(self, binary: Binary) -> None:
        self.binary, self.kernels = binary, binary.kernels
        library = llvm.JITLibraryBuilder().add_object_img(binary.code).add_current_process()
        number = next(_numbers)
        try:
            linker = _linker(number // LIBRARIES_PER_LINKER)
            linked = library.export_symbol(ENTRY).link(linker, f"foveal{number}")
        except RuntimeError as error:
            raise DeviceError(f"LLVM cannot link a kernel: {error}") from None
        _keeper.keep(linked, owner=self)
        self.address: int = linked[ENTRY]


class Compiler:
    """Compiles equal kernels once."""

    @off_main_thread
    def __init__(self, target: Target) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        features = ",".join(f"+{feature}" for feature in sorted(target.features))
        # Given as the `cpu`, a core's name would allow all that it has, even what the system hides.
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.baseline, features=features, opt=2, **_ADDRESSING
        )
        _keeper.keep(self._machine, owner=self)
        triple, layout = self._machine.triple, self._machine.target_data
        self._preamble = f'target triple = "{triple}"\ntarget datalayout = "{layout}"\n'
        self._tuning = f'"tune-cpu"="{target.processor}"'
        self.identity = name_for(
            triple, self._tuning, features, target.instructions.name, llvm.llvm_version_info
        )
        self._loaded: WeakValues[str, NativeFunction] = WeakValues()
        self._lock = threading.Lock()

    def _module(self, source: str) -> llvm.ModuleRef:
        tuned = source.replace(_ATTRIBUTES, f"{_ATTRIBUTES} {self._tuning}")
        module = llvm.parse_assembly(self._preamble + tuned, llvm.create_context())
        module.verify()
        # The emitter has already shared and hoisted; only variables still need to become registers.
        passes = llvm.create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        builder = llvm.create_pass_builder(self._machine, llvm.PipelineTuningOptions())
        passes.run(module.get_function(ENTRY), builder)
        return module

    @off_main_thread
    def _object_code(self, source: str) -> bytes:
        return bytes(self._machine.emit_object(self._module(source)))

    @off_main_thread
    def assembly(self, source: str) -> str:
        with self._lock:
            return str(self._machine.emit_assembly(self._module(source)))

    def load(self, source: str) -> NativeFunction:
        return self.load_named(name_for(source), lambda: source)

    def load_named(self, name: str, source: Callable[[], str]) -> NativeFunction:
        """For a source that `name` and Foveal's own code decide, and that is slow to write."""

        def build() -> NativeFunction:
            code = self._object_code(source())
            return NativeFunction(Binary(self.identity, (name,), code))

        return self._once(name, lambda: cached(self.identity, (name,), NativeFunction, build))

    def link(self, binary: Binary) -> NativeFunction:
        return self._once(binary.kernels[0], lambda: NativeFunction(binary))

    def _once(self, name: str, make: Callable[[], NativeFunction]) -> NativeFunction:
        with self._lock:
            return self._loaded.get(name) or self._loaded.setdefault(name, make())


_numbers = itertools.count()


@functools.lru_cache(1)
def _linker(generation: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(use_jit_link=_HAS_JITLINK)


@functools.cache
def compiler_for(target: Target) -> Compiler:
    return Compiler(target)
