"""Builds a routine's IR, and writes that as LLVM IR.

A routine has no tensors. Its parameters, the addresses that it works on and its result are indices.
"""

from __future__ import annotations

from foveal.backends.llvm.codegen import LlvmEmitter
from foveal.backends.llvm.object_code import Machine
from foveal.core.dtypes import INDEX
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.stmt import Call, Kernel

PARAMETERS = tuple(Var(f"parameter{number}") for number in range(4))
"""The arguments of any routine. A caller need pass only those that the routine reads."""


class RoutineBuilder(Builder):
    """A builder that reads and writes memory atomically, as 64-bit words counted from a `base`."""

    def read(self, base: Expr, word: Extent) -> Expr:
        """A word that is known to hold an address or a count."""
        return self.query(
            Var("word", bounds=(-(2**57), 2**57)), "atomic_load", base + word * INDEX.size
        )

    def read_bits(self, base: Expr, word: Extent, first: int = 0, mask: int = -1) -> Expr:
        """A word that may hold anything, shifted down by `first` bits and masked."""
        return self.query(Var("word"), "atomic_load", base + word * INDEX.size) >> first & mask

    def write(self, base: Expr, word: Extent, value: Extent) -> None:
        self.call("atomic_store", base + word * INDEX.size, value)

    def update(self, effect: str, base: Expr, word: Extent, value: Extent) -> Expr:
        """Does an atomic "add" or "exchange", and returns what the word held before."""
        return self.query(Var("old"), f"atomic_{effect}", base + word * INDEX.size, value)


def generate(routine: Kernel, machine: Machine) -> str:
    """The routine as a module of LLVM IR."""
    return _RoutineEmitter(routine, machine).module()


class _RoutineEmitter(LlvmEmitter):
    """The code generator for a routine, which is a C function of `PARAMETERS`."""

    def __init__(self, routine: Kernel, machine: Machine) -> None:
        super().__init__(routine)
        self._machine = machine

    def module(self) -> str:
        for parameter in PARAMETERS:
            self.bind(parameter, f"%{parameter.name}")
        return self.function(f"i64 %{parameter.name}" for parameter in PARAMETERS)

    def call(self, statement: Call) -> None:
        if statement.effect != "pause":
            super().call(statement)
        elif self._machine.is_x86:
            self.line(self.instructions.call_of("x86.sse2.pause", "void", []))
        else:
            self.line(self.instructions.call_of("aarch64.isb", "void", ["i32 15"]))
