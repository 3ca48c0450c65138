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

from foveal.backends.binaries import Binary, cached, is_cached, origins
from foveal.backends.cpu.object_code import ENTRY, HAS_JITLINK, CodeGenerator, Machine
from foveal.backends.cpu.target import Target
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
    parsed = llvm.ObjectFileRef.from_data(binary.code)
    if not (parsed and any(section.is_text() for section in parsed.sections())):
        raise DeviceError("a kernel's object file holds no code")
    return NativeFunction(binary)


class Compiler:
    """Compiles equal kernels once."""

    @off_main_thread
    def __init__(self, target: Target) -> None:
        features = ",".join(f"+{feature}" for feature in sorted(target.features))
        self.machine = Machine(target.triple, target.baseline, features, target.processor)
        self._generator = generator = CodeGenerator(self.machine)
        _keeper.keep(generator, owner=self)
        self.identity = name_for(
            generator.triple,
            generator.tuning,
            features,
            target.instructions.name,
            llvm.llvm_version_info,
        )
        self._loaded: WeakValues[str, NativeFunction] = WeakValues()
        self._lock = threading.Lock()

    @off_main_thread
    def _object_code(self, source: str) -> bytes:
        return self._generator.object_code(source)

    @off_main_thread
    def assembly(self, source: str) -> str:
        with self._lock:
            return self._generator.assembly(source)

    def has(self, name: str) -> bool:
        """Whether that kernel is in memory or in the cache."""
        return bool(self._loaded.get(name)) or is_cached(self.identity, (name,))

    def compile(self, source: str, object_code: bytes | None = None) -> NativeFunction:
        """Links nothing. `object_code` is that of `source`, if it has been compiled elsewhere."""
        return self._compile(name_for(source), lambda: object_code or self._object_code(source))

    def load(self, source: str) -> NativeFunction:
        return self._linked(self.compile(source))

    def load_named(self, name: str, source: Callable[[], str]) -> NativeFunction:
        """For a source that `name` and Foveal's own code decide, and that is slow to write.

        It is no kernel, and so is not counted among their `origins`.
        """
        return self._linked(self._compile(name, lambda: self._object_code(source()), Counter()))

    def link(self, binary: Binary) -> NativeFunction:
        """The target must be one that this process can run."""

        def linked() -> NativeFunction:
            """One that the linker refuses must not be remembered."""
            (function := NativeFunction(binary))._link()
            return function

        return self._linked(self._once(binary.kernels[0], linked))

    def _compile(
        self, name: str, object_code: Callable[[], bytes], counts: Counter[str] = origins
    ) -> NativeFunction:
        def build() -> NativeFunction:
            return NativeFunction(Binary(self.identity, (name,), object_code()))

        return self._once(name, lambda: cached(self.identity, (name,), _checked, build, counts))

    def _linked(self, function: NativeFunction) -> NativeFunction:
        with self._lock:
            if not function.address:
                function._link()
        return function

    def _once(self, name: str, make: Callable[[], NativeFunction]) -> NativeFunction:
        with self._lock:
            return self._loaded.get(name) or self._loaded.setdefault(name, make())


_numbers = itertools.count()


@functools.lru_cache(1)
def _linker(generation: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(use_jit_link=HAS_JITLINK)


@functools.cache
def compiler_for(target: Target) -> Compiler:
    return Compiler(target)
