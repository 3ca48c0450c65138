"""Kernels as LLVM IR: statements, memory and the calling convention.

A kernel is `void kernel(ptr arguments, ptr frame, i64 first_task, i64 end_task, i64 worker)`.
Argument `n` is `frame[arguments[2n]] + arguments[2n + 1]`, so one table of steps serves every call,
wherever that call's arrays lie.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.prefetching import PREFETCHING
from foveal.backends.cpu.vectorize.gathers import in_order, listed_offsets
from foveal.backends.cpu.vectorize.masked_loads import MaskedLoad, as_masked_load
from foveal.backends.llvm.instructions import Instructions, suffix_of, type_of
from foveal.backends.llvm.object_code import ENTRY
from foveal.backends.lowering.emitter import Emitter, address_of
from foveal.backends.lowering.loops.vectors import varying_part
from foveal.core.dtypes import INDEX
from foveal.ir.expr import Expr, Linear, Load, Op, Var
from foveal.ir.index import known, without_constant
from foveal.ir.stmt import Allocate, Assign, Call, For, If, Kernel, Let, While
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import tensors_read

FRAME = Var("frame")
FIRST_TASK = Var("first_task", bounds=(0, 2**47))
END_TASK = Var("end_task", bounds=(1, 2**47))
WORKER = Var("worker", bounds=(0, 2**15))
ARGUMENTS = Var("arguments")

PARAMETERS = (ARGUMENTS, FRAME, FIRST_TASK, END_TASK, WORKER)


THREADS = Var("threads", bounds=(1, 2**15))
"""A run-time extent that every kernel may use, such as for scratch memory per `WORKER`."""

MOST_REDUCED_ADDRESSES = 16
"""A loop with more hides its counter from LLVM's strength reduction, which would take most of the
time to compile it. x86's addressing modes leave that pass next to nothing to gain."""


def scalar_arguments(kernel: Kernel) -> list[Var]:
    return [scalar for scalar in kernel.scalars if scalar not in PARAMETERS]


def generate(kernel: Kernel, target: Target) -> str:
    return _LlvmEmitter(kernel, target).module()


def _is_a_long_inner_loop(lines: Sequence[str]) -> bool:
    is_innermost = not any(line.endswith(".latch:") for line in lines)
    return is_innermost and sum("getelementptr" in line for line in lines) > MOST_REDUCED_ADDRESSES


class _LlvmEmitter(Emitter):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel)
        self._target = target
        self._instructions = Instructions(target, self._define, self.line)
        self._stack_slots: list[str] = []
        self._returns = False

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
        body = [*self.body_lines(), "unreachable" if self._returns else "ret void"]
        parameters = ", ".join(f"i64 %{parameter.name}" for parameter in PARAMETERS)
        widest = 8 * self._target.instructions.vector_bytes
        return "\n".join(
            [
                f"define {'i64' if self._returns else 'void'} @{ENTRY}({parameters}) #0 {{",
                *(line if line.endswith(":") else f"  {line}" for line in self._stack_slots + body),
                "}",
                *self._instructions.declarations,
                f'attributes #0 = {{ nounwind "prefer-vector-width"="{widest}" }}',
            ]
        )

    def _define(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.line(f"{name} = {instruction}")
        return name

    def _word(self, base: str, number: str | int) -> str:
        pointer = self._define(f"getelementptr i64, ptr {base}.words, i64 {number}")
        return self._define(f"load i64, ptr {pointer}")

    def _argument(self, number: int) -> str:
        base = self._word("%frame", self._word("%arguments", 2 * number))
        return self._define(f"add i64 {base}, {self._word('%arguments', 2 * number + 1)}")

    def _typed(self, value: Expr) -> str:
        return f"{type_of(value.dtype, value.lanes)} {self.value(value)}"

    def lowered(self, node: Expr) -> Expr | None:
        if type(node) is Load and self._target.masks_loads_of(node.dtype):
            return as_masked_load(node)
        return self._instructions.lowered(node)

    def operands(self, node: Expr) -> Sequence[Expr]:
        if isinstance(node, Op) and node.name == PREFETCHING:
            access, distance = node.args
            return access, address_of(access.args[0]) + distance
        if isinstance(node, MaskedLoad):
            return node.args
        if not isinstance(node, Load):
            return super().operands(node)
        if (first := self.first_offset(node)) is not None:
            return (without_constant(first),)
        offsets, _ = in_order(node.args[0])
        if (listed := listed_offsets(offsets)) is not None:
            return address_of(listed.args[0]), offsets - varying_part(offsets)
        return (offsets,)

    def spell(self, node: Expr, operands: list[str]) -> str:
        if isinstance(node, Op) and node.name == PREFETCHING:
            self._prefetch(tensors_read(node.args[0])[0], operands[1])
            return operands[0]
        if not isinstance(node, (Var, Load)):
            return self._instructions.spell(node, operands)
        kind = type_of(node.dtype, node.lanes)
        if isinstance(node, Var):
            return self._define(f"load {kind}, ptr {self.mutables[node]}")
        if isinstance(node, MaskedLoad):
            return self._masked_load(node, *operands)
        if (first := self.first_offset(node)) is not None:
            return self._define(f"load {kind}, {self._element(node.tensor, first, operands[0])}")
        return self._gather(node, operands)

    def _address(self, tensor: Tensor, offset: str, origin: str = "") -> str:
        origin = origin or f"ptr %{self.tensor_names[tensor]}"
        return f"ptr {self._define(f'getelementptr i{tensor.dtype.bits}, {origin}, i64 {offset}')}"

    def _pointer(self, tensor: Tensor, offset: str, origin: str = "") -> str:
        return f"{self._address(tensor, offset, origin)}, align {tensor.dtype.size}"

    def _element(self, tensor: Tensor, offset: Expr, variable_part: str) -> str:
        """A pointer whose constant is a displacement, so that neighbours share the rest."""
        indices = f"i64 {variable_part}, i64 {offset.offset if type(offset) is Linear else 0}"
        array = f"[1 x i{tensor.dtype.bits}], ptr %{self.tensor_names[tensor]}"
        return f"ptr {self._define(f'getelementptr {array}, {indices}')}, align {tensor.dtype.size}"

    def _prefetch(self, tensor: Tensor, offset: str) -> None:
        """Into the second-level cache. No address makes it fault."""
        hint = [self._address(tensor, offset), "i32 0", "i32 2", "i32 1"]
        self.line(self._instructions.declared("prefetch.p0", "void", hint))

    def _masked_load(self, node: MaskedLoad, offset: str, mask: str, otherwise: str) -> str:
        kind = type_of(node.dtype, node.lanes)
        arguments = [
            self._address(node.tensor, offset),
            f"i32 {node.tensor.dtype.size}",
            f"<{node.lanes} x i1> {mask}",
            f"{kind} {otherwise}",
        ]
        name = f"masked.load.{suffix_of(node.dtype, node.lanes)}.p0"
        return self._instructions.intrinsic(name, kind, arguments)

    def _spilled(self, offsets: str, lanes: int) -> str:
        """They load from memory faster than they can be extracted."""
        slot = f"%{self._stack_slot(f'{type_of(INDEX, lanes)}, align 64', 'offsets')}"
        self.line(f"store volatile {type_of(INDEX, lanes)} {offsets}, ptr {slot}")
        return f"ptr {slot}"

    def _lane_offset(self, listed: str, lane: int) -> str:
        pointer = self._define(f"getelementptr i32, {listed}, i64 {lane}")
        return self._define(f"sext i32 {self._define(f'load volatile i32, ptr {pointer}')} to i64")

    def _gather(self, node: Load, operands: Sequence[str]) -> str:
        """A load per lane. On Zen, and on Intel since Downfall, gather instructions are slower."""
        vector, kind, element = "poison", type_of(node.dtype, node.lanes), type_of(node.dtype)
        offsets, order = in_order(node.args[0])
        if (table := listed_offsets(offsets)) is not None:
            listed, shift = self._address(table.tensor, operands[0]), operands[1]
        else:
            listed, shift = self._spilled(operands[0], node.lanes), "0"
        origin = self._address(node.tensor, shift)
        for lane, source in enumerate(order):
            pointer = self._pointer(node.tensor, self._lane_offset(listed, source), origin)
            loaded = self._define(f"load {element}, {pointer}")
            vector = self._define(f"insertelement {kind} {vector}, {element} {loaded}, i32 {lane}")
        return vector

    def store(self, tensor: Tensor, offset: Expr, value: Expr) -> None:
        stored, address = self._typed(value), address_of(offset)
        if address.lanes == 1:
            pointer = self._element(tensor, address, self.value(without_constant(address)))
            self.line(f"store {stored}, {pointer}")
            return
        listed = self._spilled(self.value(address), address.lanes)
        for lane in range(address.lanes):
            place = self._lane_offset(listed, lane)
            element = self._define(f"extractelement {stored}, i32 {lane}")
            self.line(f"store {type_of(value.dtype)} {element}, {self._pointer(tensor, place)}")

    def freeze(self, value: Expr) -> str:
        return self.value(value)

    def _stack_slot(self, kind: str, stem: str) -> str:
        name = self.fresh(stem)
        self._stack_slots.append(f"%{name} = alloca {kind}")
        return name

    def declare(self, statement: Let) -> str:
        variable = statement.variable
        slot = f"%{self._stack_slot(type_of(variable.dtype, variable.lanes), variable.name)}"
        self.line(f"store {self._typed(statement.value)}, ptr {slot}")
        return slot

    def assign(self, statement: Assign) -> None:
        self.line(f"store {self._typed(statement.value)}, ptr {self.mutables[statement.variable]}")

    def allocate(self, statement: Allocate) -> str:
        tensor = statement.tensor
        return self._stack_slot(f"[{known(tensor.size)} x i{tensor.dtype.bits}], align 64", "local")

    def call(self, statement: Call) -> None:
        """The effects of routines: atomics on addresses, calls of native functions, and returns."""
        effect, words = statement.effect, [self._typed(arg) for arg in statement.args]
        if effect == "pause":
            self.line(self._instructions.pause())
            return
        if effect == "return":
            self._returns = True
            self.line(f"ret {words[0]}", f"{self.fresh('returned')}:")
            return
        address, *operands = words
        pointer = self._define(f"inttoptr {address} to ptr")
        listed = ", ".join(operands)
        returned = "void" if statement.result is None else type_of(statement.result.dtype)
        instruction = {
            "invoke": f"call {returned} {pointer}({listed})",
            "atomic_load": f"load atomic i64, ptr {pointer} acquire, align 8",
            "atomic_store": f"store atomic {listed}, ptr {pointer} release, align 8",
            "atomic_add": f"atomicrmw add ptr {pointer}, {listed} acq_rel",
            "atomic_exchange": f"atomicrmw xchg ptr {pointer}, {listed} acq_rel",
        }[effect]
        if statement.result is None:
            self.line(instruction)
        else:
            self.bind(statement.result, self._define(instruction))

    def loop(self, statement: For) -> None:
        start, stop = self.value(statement.start), self.value(statement.stop)
        name = self.fresh("loop")
        counter, following = f"%{name}.counter", f"%{name}.next"
        body = self.nested(statement.body, statement, counter)
        induction = counter
        if self._target.is_x86 and _is_a_long_inner_loop(body):
            # LLVM sees through a plain `freeze` of an induction variable, but not of a copy.
            induction = f"%{name}.induction"
            body[:0] = (
                f"%{name}.copy = add i64 {induction}, 0",
                f"{counter} = freeze i64 %{name}.copy",
            )
        # A needless way round the loop would make LLVM copy, and even spill, its accumulators.
        if (statement.stop - statement.start).bounds[0] > 0:
            self.line(f"br label %{name}.enter")
        else:
            runs = self._define(f"icmp slt i64 {start}, {stop}")
            self.line(f"br i1 {runs}, label %{name}.enter, label %{name}.end")
        self.line(
            f"{name}.enter:",
            f"br label %{name}",
            f"{name}:",
            f"{induction} = phi i64 [{start}, %{name}.enter], [{following}, %{name}.latch]",
            *body,
            f"br label %{name}.latch",
            f"{name}.latch:",
            f"{following} = add nsw i64 {induction}, 1",
            f"%{name}.more = icmp ne i64 {following}, {stop}",
            f"br i1 %{name}.more, label %{name}, label %{name}.end",
            f"{name}.end:",
        )

    def repeat(self, statement: While) -> None:
        name = self.fresh("while")
        self.forget_all_that_can_change()
        self.line(f"br label %{name}", f"{name}:")
        condition = self.value(statement.condition)
        body = self.nested(statement.body, statement)
        self.line(f"br i1 {condition}, label %{name}.body, label %{name}.end", f"{name}.body:")
        self.line(*body, f"br label %{name}", f"{name}.end:")

    def branch(self, statement: If) -> None:
        name, condition = self.fresh("if"), self.value(statement.condition)
        body = self.nested(statement.body, statement)
        otherwise = self.nested(statement.otherwise, statement)
        self.line(f"br i1 {condition}, label %{name}.then, label %{name}.else")
        self.line(f"{name}.then:", *body, f"br label %{name}.end")
        self.line(f"{name}.else:", *otherwise, f"br label %{name}.end", f"{name}.end:")
