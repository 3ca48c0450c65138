"""Writes a CPU kernel as LLVM IR: its calling convention, gathers, masked loads and prefetches.

A kernel is `void kernel(ptr arguments, ptr frame, i64 first_task, i64 end_task, i64 worker)`.
Argument `n` is `frame[arguments[2n]] + arguments[2n + 1]`, so one table of steps serves every call,
wherever that call's arrays lie.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from foveal.backends.cpu.isel.arm.instructions import ArmInstructions
from foveal.backends.cpu.isel.gathers import in_order, listed_offsets
from foveal.backends.cpu.isel.instructions import CpuInstructions
from foveal.backends.cpu.isel.masked_loads import MaskedLoad, as_masked_load
from foveal.backends.cpu.isel.prefetching import PREFETCHING
from foveal.backends.cpu.isel.x86.instructions import X86Instructions
from foveal.backends.cpu.target import Target
from foveal.backends.llvm.codegen import LlvmEmitter
from foveal.backends.llvm.instructions import suffix_of, type_of
from foveal.backends.lowering.emitter import access_offset
from foveal.backends.lowering.loops.vectors import varying_part
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.expr import Cast, Expr, Load, Op, Var
from foveal.ir.stmt import Kernel
from foveal.ir.traverse import tensors_read

FRAME = Var("frame")
FIRST_TASK = Var("first_task", bounds=(0, 2**47))
END_TASK = Var("end_task", bounds=(1, 2**47))
WORKER = Var("worker", bounds=(0, 2**15))
ARGUMENTS = Var("arguments")

PARAMETERS = (ARGUMENTS, FRAME, FIRST_TASK, END_TASK, WORKER)

THREADS = Var("threads", bounds=(1, 2**15))
"""The size of the thread pool, which any kernel may use, as for scratch memory per `WORKER`."""

LONGEST_REDUCED_LOOP = 48
"""A loop of more instructions hides its counter from LLVM's strength reduction, which would take a
quarter of the time to compile it. x86's addressing modes leave that pass little to gain."""

MOST_UNREDUCED_SUMS, MOST_REDUCED_ADDRESSES = 4, 16
"""The exception is a loop whose few addresses each take a sum, as rows do that are found at run
time. Those sums would take registers, and LLVM would then spill accumulators."""


def scalar_arguments(kernel: Kernel) -> list[Var]:
    """The run-time numbers that the kernel finds among its arguments, after its tensors."""
    return [scalar for scalar in kernel.scalars if scalar not in PARAMETERS]


def generate(kernel: Kernel, target: Target) -> str:
    """The kernel as a module of LLVM IR."""
    return _CpuEmitter(kernel, target).module()


class _CpuEmitter(LlvmEmitter):
    """The code generator for one kernel on one processor."""

    instructions: CpuInstructions

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel)
        self._target = target
        architecture = X86Instructions if target.is_x86 else ArmInstructions
        self.instructions = architecture(self.define, self.line, target)
        self.instructions.renderer_of[PREFETCHING] = self._prefetch

    def module(self) -> str:
        for parameter in PARAMETERS:
            self.bind(parameter, f"%{parameter.name}")
        for table in (ARGUMENTS, FRAME):
            self.line(f"%{table.name}.words = inttoptr i64 %{table.name} to ptr")
        for number, name in enumerate(self.tensor_names.values()):
            self.line(f"%{name} = inttoptr i64 {self._argument(number)} to ptr")
        for number, scalar in enumerate(scalar_arguments(self.kernel), len(self.tensor_names)):
            assert scalar.dtype is INDEX
            self.bind(scalar, self._argument(number))
        widest = 8 * self._target.instructions.vector_bytes
        parameters = (f"i64 %{parameter.name}" for parameter in PARAMETERS)
        return self.function(parameters, f'"prefer-vector-width"="{widest}"')

    def _word(self, base: str, number: str | int) -> str:
        pointer = self.define(f"getelementptr i64, ptr {base}.words, i64 {number}")
        return self.define(f"load i64, ptr {pointer}")

    def _argument(self, number: int) -> str:
        base = self._word("%frame", self._word("%arguments", 2 * number))
        return self.define(f"add i64 {base}, {self._word('%arguments', 2 * number + 1)}")

    def hides_counter(self, body: Sequence[str], *, is_innermost: bool) -> bool:
        if not (self._target.is_x86 and is_innermost):
            return self._target.is_x86
        # Only the emitted lines say what was not hoisted out of the loop.
        sums, addresses = map("".join(body).count, ("add i64", "getelementptr"))
        has_much_to_gain = sums > MOST_UNREDUCED_SUMS and addresses <= MOST_REDUCED_ADDRESSES
        return len(body) > LONGEST_REDUCED_LOOP and not has_much_to_gain

    def lowered(self, node: Expr) -> Expr | None:
        if type(node) is Load and self._target.masks_loads_of(node.dtype):
            return as_masked_load(node)
        if type(node) is Cast and node.dtype is INT32:
            (source,) = node.args
            if type(source) is Op and source.name == "round":
                return self.instructions.rounded_to_integer(*source.args)
        return self.instructions.lowered(node)

    def operands(self, node: Expr) -> Sequence[Expr]:
        if type(node) is Op and node.name == PREFETCHING:
            access, distance = node.args
            return access, access_offset(access.args[0]) + distance
        if type(node) is MaskedLoad:
            return node.args
        if type(node) is not Load or self.first_offset(node) is not None:
            return super().operands(node)
        offsets, _ = in_order(node.args[0])
        if (listed := listed_offsets(offsets)) is not None:
            return access_offset(listed.args[0]), offsets - varying_part(offsets)
        return (offsets,)

    def _prefetch(self, out: CpuInstructions, node: Op, operands: list[str]) -> str:
        """Asks for a line to be brought into the second-level cache. No address makes it fault."""
        hint = [self.address(tensors_read(node.args[0])[0], operands[1]), "i32 0", "i32 2", "i32 1"]
        self.line(out.call_of("prefetch.p0", "void", hint))
        return operands[0]

    def irregular_load(self, node: Load, operands: Sequence[str]) -> str:
        if isinstance(node, MaskedLoad):
            return self._masked_load(node, *operands)
        return self._gather(node, operands)

    def _masked_load(self, node: MaskedLoad, offset: str, mask: str, otherwise: str) -> str:
        kind = type_of(node.dtype, node.lanes)
        arguments = [
            self.address(node.tensor, offset),
            f"i32 {node.tensor.dtype.size}",
            f"<{node.lanes} x i1> {mask}",
            f"{kind} {otherwise}",
        ]
        name = f"masked.load.{suffix_of(node.dtype, node.lanes)}.p0"
        return self.instructions.intrinsic(name, kind, arguments)

    def _gather(self, node: Load, operands: Sequence[str]) -> str:
        """Loads lane by lane: gather instructions are slower on Zen and, since Downfall, Intel."""
        offsets, order = in_order(node.args[0])
        if (table := listed_offsets(offsets)) is not None:
            listed, shift = self.address(table.tensor, operands[0]), operands[1]
        else:
            listed, shift = self._spilled(operands[0], node.lanes), "0"
        origin = self.address(node.tensor, shift)
        return self.load_lanes(node, map(functools.partial(self._offset_in, listed), order), origin)

    def lane_offsets(self, offsets: str, lanes: int) -> Iterable[str]:
        return map(functools.partial(self._offset_in, self._spilled(offsets, lanes)), range(lanes))

    def _spilled(self, offsets: str, lanes: int) -> str:
        """Stores offsets on the stack, from where they load faster than they can be extracted."""
        slot = f"%{self.stack_slot(f'{type_of(INDEX, lanes)}, align 64', 'offsets')}"
        self.line(f"store volatile {type_of(INDEX, lanes)} {offsets}, ptr {slot}")
        return f"ptr {slot}"

    def _offset_in(self, listed: str, lane: int) -> str:
        pointer = self.define(f"getelementptr i32, {listed}, i64 {lane}")
        return self.define(f"sext i32 {self.define(f'load volatile i32, ptr {pointer}')} to i64")
