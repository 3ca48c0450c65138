"""Writes a kernel's statements and memory accesses as LLVM IR, for any processor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from foveal.backends.llvm.instructions import Instructions, type_of
from foveal.backends.llvm.object_code import ENTRY
from foveal.backends.lowering.emitter import Emitter, access_offset
from foveal.core.dtypes import INDEX
from foveal.ir.expr import Expr, Linear, Load, Op, Var
from foveal.ir.index import known, without_constant
from foveal.ir.stmt import Allocate, Assign, Call, For, If, Kernel, Let, While
from foveal.ir.tensor import Tensor


class LlvmEmitter(Emitter):
    """The part of an LLVM code generator that no processor or calling convention changes.

    A subclass binds the kernel's scalars, gives each tensor a pointer `%<its name>`, and then calls
    `function`. It may replace `instructions` with a processor's own.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.instructions = Instructions(self.define, self.line)
        self._stack_slots: list[str] = []
        self._returns = False
        self._loops = 0

    def function(self, parameters: Iterable[str], *attributes: str) -> str:
        """The whole module: the kernel's body as a function of these typed parameters."""
        body = [*self.body_lines(), "unreachable" if self._returns else "ret void"]
        result = "i64" if self._returns else "void"
        return "\n".join(
            [
                f"define {result} @{ENTRY}({', '.join(parameters)}) #0 {{",
                *(line if line.endswith(":") else f"  {line}" for line in self._stack_slots + body),
                "}",
                *self.instructions.declarations,
                f"attributes #0 = {{ {' '.join(['nounwind', *attributes])} }}",
            ]
        )

    def define(self, instruction: str) -> str:
        """Emits an instruction, and returns the name of its result."""
        name = self.fresh("%v")
        self.line(f"{name} = {instruction}")
        return name

    def _typed(self, value: Expr) -> str:
        return f"{type_of(value.dtype, value.lanes)} {self.value(value)}"

    def lowered(self, node: Expr) -> Expr | None:
        return self.instructions.lowered(node)

    def operands(self, node: Expr) -> Sequence[Expr]:
        if isinstance(node, Load) and (first := self.first_offset(node)) is not None:
            return (without_constant(first),)
        return super().operands(node)

    def render(self, node: Expr, operands: list[str]) -> str:
        instructions = self.instructions
        if isinstance(node, Op):
            render = instructions.renderer_of.get(node.name, Instructions.arithmetic)
            return render(instructions, node, operands)
        if not isinstance(node, (Var, Load)):
            return instructions.other_than_operation(node, operands)
        kind = type_of(node.dtype, node.lanes)
        if isinstance(node, Var):
            return self.define(f"load {kind}, ptr {self.mutables[node]}")
        if type(node) is Load and (first := self.first_offset(node)) is not None:
            return self.define(f"load {kind}, {self._element(node.tensor, first, operands[0])}")
        return self.irregular_load(node, operands)

    def address(self, tensor: Tensor, offset: str, origin: str = "") -> str:
        """A pointer to the element at `offset` from the start of the tensor, or from `origin`."""
        origin = origin or f"ptr %{self.tensor_names[tensor]}"
        return f"ptr {self.define(f'getelementptr i{tensor.dtype.bits}, {origin}, i64 {offset}')}"

    def _pointer(self, tensor: Tensor, offset: str, origin: str = "") -> str:
        return f"{self.address(tensor, offset, origin)}, align {tensor.dtype.size}"

    def _element(self, tensor: Tensor, offset: Expr, variable_part: str) -> str:
        """A pointer whose constant is a displacement, so that neighbours share the rest."""
        indices = f"i64 {variable_part}, i64 {offset.offset if type(offset) is Linear else 0}"
        array = f"[1 x i{tensor.dtype.bits}], ptr %{self.tensor_names[tensor]}"
        return f"ptr {self.define(f'getelementptr {array}, {indices}')}, align {tensor.dtype.size}"

    def irregular_load(self, node: Load, operands: Sequence[str]) -> str:
        """Emits any load but a plain one of consecutive elements. Here that is a gather."""
        return self.load_lanes(node, self.lane_offsets(operands[0], node.lanes))

    def lane_offsets(self, offsets: str, lanes: int) -> Iterable[str]:
        """The lanes of a vector of indices as scalars, each emitted when it is asked for."""
        for lane in range(lanes):
            offset = self.define(f"extractelement {type_of(INDEX, lanes)} {offsets}, i32 {lane}")
            yield self.define(f"sext i32 {offset} to i64")

    def load_lanes(self, node: Load, offsets: Iterable[str], origin: str = "") -> str:
        """Builds a vector from a scalar load at each of the offsets."""
        vector, kind, element = "poison", type_of(node.dtype, node.lanes), type_of(node.dtype)
        for lane, offset in enumerate(offsets):
            loaded = self.define(f"load {element}, {self._pointer(node.tensor, offset, origin)}")
            vector = self.define(f"insertelement {kind} {vector}, {element} {loaded}, i32 {lane}")
        return vector

    def store(self, tensor: Tensor, offset: Expr, value: Expr) -> None:
        stored, address = self._typed(value), access_offset(offset)
        if address.lanes == 1:
            pointer = self._element(tensor, address, self.value(without_constant(address)))
            self.line(f"store {stored}, {pointer}")
            return
        for lane, place in enumerate(self.lane_offsets(self.value(address), address.lanes)):
            element = self.define(f"extractelement {stored}, i32 {lane}")
            self.line(f"store {type_of(value.dtype)} {element}, {self._pointer(tensor, place)}")

    def freeze(self, value: Expr) -> str:
        return self.value(value)

    def stack_slot(self, kind: str, stem: str) -> str:
        """The name of a new `alloca` of the LLVM type `kind`, in the entry block."""
        name = self.fresh(stem)
        self._stack_slots.append(f"%{name} = alloca {kind}")
        return name

    def declare(self, statement: Let) -> str:
        variable = statement.variable
        slot = f"%{self.stack_slot(type_of(variable.dtype, variable.lanes), variable.name)}"
        self.line(f"store {self._typed(statement.value)}, ptr {slot}")
        return slot

    def assign(self, statement: Assign) -> None:
        self.line(f"store {self._typed(statement.value)}, ptr {self.mutables[statement.variable]}")

    def allocate(self, statement: Allocate) -> str:
        tensor = statement.tensor
        return self.stack_slot(f"[{known(tensor.size)} x i{tensor.dtype.bits}], align 64", "local")

    def call(self, statement: Call) -> None:
        """Emits an atomic on an address, a call of a native function, or a return."""
        effect, words = statement.effect, [self._typed(arg) for arg in statement.args]
        if effect == "return":
            self._returns = True
            self.line(f"ret {words[0]}", f"{self.fresh('returned')}:")
            return
        address, *operands = words
        pointer = self.define(f"inttoptr {address} to ptr")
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
            self.bind(statement.result, self.define(instruction))

    def hides_counter(self, body: Sequence[str], *, is_innermost: bool) -> bool:
        """Whether to keep LLVM's strength reduction out of the loop with these lines."""
        return False

    def loop(self, statement: For) -> None:
        start, stop = self.value(statement.start), self.value(statement.stop)
        name = self.fresh("loop")
        counter, following = f"%{name}.counter", f"%{name}.next"
        self._loops = number = self._loops + 1
        body = self.nested(statement.body, statement, counter)
        induction = counter
        if self.hides_counter(body, is_innermost=self._loops == number):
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
            runs = self.define(f"icmp slt i64 {start}, {stop}")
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

    def while_loop(self, statement: While) -> None:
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
