"""Turns LLVM IR into object code.

It imports nothing of Foveal, so that it also starts quickly as the program of a `CompilerProcess`.
"""

from __future__ import annotations

import marshal
import sys
from typing import NamedTuple

import llvmlite.binding as llvm

ENTRY = "kernel"
"""The name of the one function in each module."""

_ATTRIBUTES = "attributes #0 = {"
"""The opening of a kernel's attributes, which are the only place to name a core to tune for."""

HAS_JITLINK = sys.platform != "win32"
_ADDRESSING = (
    {"reloc": "pic", "codemodel": "small"}
    if HAS_JITLINK
    else {"reloc": "static", "codemodel": "jitdefault"}
)
"""JITLink keeps code beside its constants. The older linker can part them by over 2 GB, so its
code has 64-bit addresses; with `jitdefault`, llvmlite also makes ELF objects on Windows."""


class Machine(NamedTuple):
    """A processor to compile for, in LLVM's names. The defaults give the barest of its kind."""

    triple: str
    instruction_set: str = ""
    """A name for the features, which LLVM does not see."""
    features: str = ""
    tuned_for: str = "generic"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def tuning(self) -> str:
        """The attribute that has a function scheduled for the core."""
        return f'"tune-cpu"="{self.tuned_for}"'


def initialize_llvm() -> None:
    """Registers every architecture, as compiling and linking both need. It may be repeated."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


class CodeGenerator:
    """LLVM's back end for one machine. It serves one thread at a time."""

    def __init__(self, machine: Machine) -> None:
        initialize_llvm()
        # Given as the `cpu`, a core's name would allow all that it has, even what the system hides.
        baseline = "x86-64" if machine.is_x86 else "generic"
        self._machine = llvm.Target.from_triple(machine.triple).create_target_machine(
            cpu=baseline, features=machine.features, opt=2, **_ADDRESSING
        )
        triple, layout = self._machine.triple, self._machine.target_data
        self._preamble = f'target triple = "{triple}"\ntarget datalayout = "{layout}"\n'
        self._tuning = machine.tuning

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

    def object_code(self, source: str) -> bytes:
        return bytes(self._machine.emit_object(self._module(source)))

    def assembly(self, source: str) -> str:
        return str(self._machine.emit_assembly(self._module(source)))


def _serve(machine: Machine) -> None:
    """Answers each name and source with the name and its object code, until the input ends."""
    generator = CodeGenerator(machine)
    while True:
        name, source = marshal.load(sys.stdin.buffer)
        sys.stdout.buffer.write(marshal.dumps((name, generator.object_code(source))))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(Machine(*sys.argv[1:]))
