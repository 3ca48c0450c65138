"""Compiles LLVM IR to machine code, and loads it into this process.

llvmlite is kept off the main thread: Ctrl-C is lost in its finalisers, and can leave its lock held.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable

import llvmlite.binding as llvm

from foveal.backends.binaries import Binary, origins, restored, stored
from foveal.backends.llvm.object_code import (
    ENTRY,
    HAS_JITLINK,
    CodeGenerator,
    Machine,
    initialize_llvm,
)
from foveal.cache.keys import name_for
from foveal.core.errors import DeviceError
from foveal.core.interrupts import off_main_thread
from foveal.core.weak import Keeper, WeakValues

LIBRARIES_PER_LINKER = 64
"""A linker keeps some kilobytes for each library that it has had, until all of them are gone."""

_keeper = Keeper()


class NativeFunction:
    """A kernel's object code. Once linked, the code at `address` lives as long as this does."""

    def __init__(self, binary: Binary) -> None:
        self.binary, self.kernels, self.address = binary, binary.kernels, 0

    @off_main_thread
    def _link(self) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(self.binary.code).add_current_process()
        number = next(_numbers)
        try:
            linker = _linker(number // LIBRARIES_PER_LINKER)
            linked = library.export_symbol(ENTRY).link(linker, f"foveal{number}")
        except RuntimeError as error:
            raise DeviceError(f"LLVM cannot link a kernel: {error}") from None
        _keeper.keep(linked, owner=self)
        self.address = linked[ENTRY]


@off_main_thread
def _checked(binary: Binary) -> NativeFunction:
    """The unlinked function of a binary from the cache, if LLVM finds code in it."""
    parsed = llvm.ObjectFileRef.from_data(binary.code)
    if not (parsed and any(section.is_text() for section in parsed.sections())):
        raise DeviceError("a kernel's object file holds no code")
    return NativeFunction(binary)


class Compiler:
    """The compiler and linker for one machine. It compiles equal kernels once."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.identity = name_for(
            machine.triple,
            machine.tuning,
            machine.features,
            machine.instruction_set,
            llvm.llvm_version_info,
        )
        self._loaded: WeakValues[str, NativeFunction] = WeakValues()
        self._lock = threading.Lock()

    @functools.cached_property
    def _generator(self) -> CodeGenerator:
        """LLVM's back end, which a start that finds everything in the cache never makes."""
        _keeper.keep(generator := CodeGenerator(self.machine), owner=self)
        return generator

    @off_main_thread
    def object_code(self, source: str) -> bytes:
        with self._lock:
            return self._generator.object_code(source)

    @off_main_thread
    def assembly(self, source: str) -> str:
        with self._lock:
            return self._generator.assembly(source)

    def find(self, name: str, counts: Counter[str] = origins) -> NativeFunction | None:
        """The kernel of that name, if it is in memory or in the cache."""
        found = self._loaded.get(name) or restored(self.identity, (name,), _checked, counts)
        return found and self._loaded.setdefault(name, found)

    def add(self, name: str, object_code: bytes, counts: Counter[str] = origins) -> NativeFunction:
        """Remembers and caches a kernel that has just been compiled, here or elsewhere."""
        function = NativeFunction(Binary(self.identity, (name,), object_code))
        return self._loaded.setdefault(name, stored(function, counts))

    def load(self, source: str) -> NativeFunction:
        """The linked code of a kernel's source, which is compiled unless it can be found."""
        name = name_for(source)
        return self._linked(self.find(name) or self.add(name, self.object_code(source)))

    def load_named(self, name: str, source: Callable[[], str]) -> NativeFunction:
        """The linked code of a routine, whose `source` is written only if `name` cannot be found.

        The name and Foveal's own code must decide that source. It is not counted in `origins`.
        """
        found = self.find(name, Counter())
        return self._linked(found or self.add(name, self.object_code(source()), Counter()))

    def link(self, binary: Binary) -> NativeFunction:
        """The linked code of a binary, which must be for a machine that this process can run."""
        if (function := self._loaded.get(name := binary.kernels[0])) is None:
            # One that the linker refuses must not be remembered.
            function = self._loaded.setdefault(name, self._linked(NativeFunction(binary)))
        return self._linked(function)

    def _linked(self, function: NativeFunction) -> NativeFunction:
        with self._lock:
            if not function.address:
                function._link()
        return function


_numbers = itertools.count()


@functools.lru_cache(1)
def _linker(generation: int) -> llvm.LLJIT:
    initialize_llvm()
    return llvm.create_lljit_compiler(use_jit_link=HAS_JITLINK)


@functools.cache
def compiler_for(machine: Machine) -> Compiler:
    """The process's one compiler for that machine."""
    return Compiler(machine)


@functools.cache
@off_main_thread
def host_triple() -> str:
    """LLVM's name for this process's architecture and system."""
    return str(llvm.get_process_triple())
