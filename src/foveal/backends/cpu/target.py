"""The processors that the back end knows, and which of them this machine is."""

from __future__ import annotations

import functools
import importlib
import os
from dataclasses import dataclass
from typing import NamedTuple

import llvmlite.binding as llvm

from foveal.backends.llvm.compiler import host_triple
from foveal.backends.llvm.object_code import Machine
from foveal.core.dtypes import FLOAT32, DType
from foveal.core.errors import DeviceError, InputError
from foveal.core.interrupts import off_main_thread

TARGET_VARIABLE = "FOVEAL_CPU_TARGET"

CACHE_LINE = 64

GATHERED_BYTES = 8
"""The most that a gather reads for one lane. An array smaller than this needs room after it."""

ACCUMULATORS_IN_FLIGHT = 8
"""How many independent sums keep a core's multipliers from waiting for their own results."""


@dataclass(frozen=True)
class InstructionSet:
    """A level of an architecture, such as AVX2, that a user can ask for by name."""

    name: str
    architecture: str
    features: frozenset[str]
    """The LLVM features that a processor must have."""
    vector_bytes: int
    registers: int
    extensions: tuple[frozenset[str], ...] = ()
    """Groups of further features, each of which is used where the system grants all of it.

    A feature turns on those that it implies, so they are in its group or in `features`.
    """


def _x86(name: str, features: str, vector_bytes: int, extensions: list[str]) -> InstructionSet:
    registers = 32 if vector_bytes == 64 else 16
    required, *groups = (frozenset(each.split()) for each in (features, *extensions))
    return InstructionSet(name, "x86_64", required, vector_bytes, registers, tuple(groups))


_SSSE3 = "sse2 sse3 ssse3"
_SSE4 = f"{_SSSE3} sse4.1 sse4.2 crc32"
_AVX = f"{_SSE4} avx"
_AVX2 = f"{_AVX} avx2 fma f16c bmi bmi2"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512dq avx512vl"

_EXTENSIONS = ["popcnt", "lzcnt", "movbe", "gfni"]
_SSE2_EXTENSIONS = [*_EXTENSIONS, _SSSE3, _SSE4, _AVX, f"{_AVX} f16c", f"{_AVX} fma"]
_AVX512_EXTENSIONS = [
    *_EXTENSIONS,
    *(f"avx512{each}" for each in ("cd", "vbmi", "vbmi2", "ifma", "bitalg", "vpopcntdq", "fp16")),
]

INSTRUCTION_SETS = {
    each.name: each
    for each in (
        _x86("avx512-vnni", f"{_AVX512} avx512vnni", 64, _AVX512_EXTENSIONS),
        _x86("avx512", _AVX512, 64, _AVX512_EXTENSIONS),
        _x86("avx2-vnni", f"{_AVX2} avxvnni", 32, _EXTENSIONS),
        _x86("avx2", _AVX2, 32, _EXTENSIONS),
        _x86("sse2", "sse2", 16, _SSE2_EXTENSIONS),
        InstructionSet("neon-dot", "aarch64", frozenset({"neon", "dotprod"}), 16, 32),
        InstructionSet("neon", "aarch64", frozenset({"neon"}), 16, 32),
    )
}
"""Every instruction set by name, with the best first within each architecture."""


@dataclass(frozen=True)
class Target:
    """A processor to generate code for."""

    instructions: InstructionSet
    triple: str
    processor: str
    """LLVM's name for the core. It steers scheduling, and allows no instruction."""
    features: frozenset[str]
    """All that generated code may use beyond the architecture's baseline."""

    @property
    def machine(self) -> Machine:
        """The same processor, as LLVM is told of it."""
        features = ",".join(f"+{feature}" for feature in sorted(self.features))
        return Machine(self.triple, self.instructions.name, features, self.processor)

    @property
    def is_x86(self) -> bool:
        return self.instructions.architecture == "x86_64"

    @property
    def has_mask_registers(self) -> bool:
        """Whether leaving some lanes out of an instruction is free."""
        return self.instructions.vector_bytes == 64

    @property
    def permutes_bytes(self) -> bool:
        """Whether one instruction picks any bytes from two registers, as with AVX-512 VBMI."""
        return "avx512vbmi" in self.features and self.instructions.vector_bytes == 64

    @property
    def permutes_halves(self) -> bool:
        """Whether registers shuffle bytes within each of two 128-bit halves, as with AVX2."""
        return self.instructions.vector_bytes == 32

    @property
    def has_permutes(self) -> bool:
        return self.permutes_bytes or self.permutes_halves

    @property
    def cache_bytes(self) -> int:
        """The cache that a core has to itself: about the least among such processors."""
        return 2**20 if self.instructions.vector_bytes == 64 else 2**19

    def masks_loads_of(self, dtype: DType) -> bool:
        is_plain = dtype is FLOAT32 or dtype.is_integer
        return is_plain and ("avx512bw" if dtype.size < 4 else "avx2") in self.features

    def lanes(self, dtype: DType) -> int:
        return self.instructions.vector_bytes // dtype.size

    def __str__(self) -> str:
        return f"{self.processor}, {self.instructions.name}"

    def device_name(self, threads: int) -> str:
        return f"{self}, {threads} thread{'s' * (threads > 1)}"


def generic_target(instructions: InstructionSet, triple: str | None = None) -> Target:
    """A target for any processor with these instructions, which uses no others."""
    triple = triple or f"{instructions.architecture}-unknown-linux-gnu"
    return Target(instructions, triple, "generic", instructions.features)


class _Host(NamedTuple):
    """This machine, as LLVM finds it."""

    triple: str
    processor: str
    x86_features: frozenset[str]


@functools.cache
@off_main_thread
def _host() -> _Host:
    triple = host_triple()
    features = llvm.get_host_cpu_features() if triple.startswith("x86_64") else {}
    return _Host(triple, llvm.get_host_cpu_name(), frozenset(filter(features.get, features)))


def runnable_instruction_sets() -> list[InstructionSet]:
    """The instruction sets that this machine can run, best first."""
    architecture = _host().triple.split("-")[0].replace("arm64", "aarch64")
    return [
        each
        for each in INSTRUCTION_SETS.values()
        if each.architecture == architecture and each.features <= host_features()
    ]


def host_target(forced: str = "") -> Target:
    """This machine, or the lesser one named by `forced` or by `FOVEAL_CPU_TARGET`."""
    triple, runnable = _host().triple, runnable_instruction_sets()
    if not runnable:
        raise DeviceError(f"the cpu back end supports x86-64 and AArch64, not {triple}")
    forced = forced or os.environ.get(TARGET_VARIABLE, "")
    if not forced:
        best = runnable[0]
        granted = (group for group in best.extensions if group <= host_features())
        return Target(best, triple, _host().processor, best.features.union(*granted))
    if INSTRUCTION_SETS.get(forced) not in runnable:
        names = ", ".join(each.name for each in runnable)
        raise InputError(f"this processor runs the instruction sets {names}, not {forced!r}")
    return generic_target(INSTRUCTION_SETS[forced], triple)


@functools.cache
def host_features() -> frozenset[str]:
    """The features that the system grants, which may be fewer than the core has."""
    if _host().triple.startswith("x86_64"):
        return _host().x86_features
    # LLVM can miss Arm's dot product; NumPy asks the operating system.
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(["neon", "dotprod"] if features.get("ASIMDDP") else ["neon"])
