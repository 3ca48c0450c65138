"""Writes native code that works on addresses, each of which is an index."""

from __future__ import annotations

from foveal.backends.cpu.runner.abi import WORD
from foveal.backends.llvm.codegen import PARAMETERS
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent, Var


class RoutineBuilder(Builder):
    def parameters(self, count: int) -> list[Expr]:
        """The routine's first arguments, without the ranges that a kernel's are known to have."""
        words = [Var(f"parameter{number}") for number in range(count)]
        for word, parameter in zip(words, PARAMETERS, strict=False):
            self.define(word, parameter)
        return [*words]

    def read(self, base: Expr, word: Extent) -> Expr:
        """An address or a count."""
        return self.query(Var("word", bounds=(-(2**57), 2**57)), "atomic_load", base + word * WORD)

    def read_bits(self, base: Expr, word: Extent, first: int = 0, mask: int = -1) -> Expr:
        """The word may hold anything."""
        return self.query(Var("word"), "atomic_load", base + word * WORD) >> first & mask

    def write(self, base: Expr, word: Extent, value: Extent) -> None:
        self.call("atomic_store", base + word * WORD, value)

    def update(self, effect: str, base: Expr, word: Extent, value: Extent) -> Expr:
        """Returns what the word held before."""
        return self.query(Var("old"), f"atomic_{effect}", base + word * WORD, value)
