"""Kernels as OpenCL C: statements, memory and the signature.

Each tensor is a buffer and the element at which it starts there. Sub-buffers would say the same,
but NVIDIA's driver crashes on releasing those of a reused arena. A kernel's constants are bundled
in one buffer, as a driver takes time over each argument.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel, KernelSource
from foveal.backends.lowering.emitter import IN_MEMORY, Emitter, access_offset
from foveal.backends.lowering.loops.vectors import first_offset
from foveal.backends.lowering.memory.bundles import bundle_of
from foveal.backends.lowering.rewrites.float16 import FROM_HALF, TO_HALF
from foveal.backends.lowering.stages import is_constant
from foveal.backends.opencl.dialect import expressions
from foveal.backends.opencl.dialect.expressions import component, type_of
from foveal.backends.opencl.dialect.instructions import Instruction
from foveal.core.dtypes import INT32
from foveal.ir.expr import Const, Expr, Load, Op, Var
from foveal.ir.index import is_multiple, known
from foveal.ir.stmt import Allocate, Assign, Call, For, If, Kernel, Let, While
from foveal.ir.tensor import Tensor

_EFFECTS = {
    "global_id": "get_global_id({})",
    "group_id": "get_global_id({}) / {group_size}",  # A long launch is cut up by global offsets.
    "local_id": "get_local_id({})",
    "barrier": "barrier(CLK_LOCAL_MEM_FENCE)",
    "global_barrier": "barrier(CLK_GLOBAL_MEM_FENCE)",
    "break": "break",
}


@dataclass(frozen=True)
class OpenClDialect:
    """OpenCL C 1.2, with the definitions of optional instructions that work on one device."""

    instructions: tuple[Instruction, ...]

    def render(self, kernel: GpuKernel) -> KernelSource:
        capabilities, qualifiers = kernel.capabilities, "kernel"
        if kernel.cooperates:
            # A compiler that knows the size of the work-groups leaves enough registers for them.
            qualifiers += f" __attribute__((reqd_work_group_size({capabilities.group_size}, 1, 1)))"
        return _OpenClEmitter(kernel.kernel, capabilities).function(qualifiers)

    def prelude(self, capabilities: Capabilities) -> str:
        """The text before a program's kernels: pragmas, and the instructions' definitions."""
        float64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * capabilities.has_float64
        functions = "\n".join(each.definition for each in self.instructions)
        # Exact results need every multiply and add rounded, unless the kernel itself says `fma`.
        return f"#pragma OPENCL FP_CONTRACT OFF\n{float64}{functions}"


def _element_type(tensor: Tensor) -> str:
    return type_of(IN_MEMORY.get(tensor.dtype, tensor.dtype))


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class _OpenClEmitter(Emitter):
    """Writes one kernel as an OpenCL C function."""

    def __init__(self, kernel: Kernel, capabilities: Capabilities) -> None:
        super().__init__(kernel)
        self._capabilities = capabilities
        self._spaces = dict.fromkeys(kernel.tensors, "global")
        self._shared_arrays: list[str] = []

    def function(self, qualifiers: str) -> KernelSource:
        kernel, parameters = self.kernel, []
        bundle = bundle_of(t for t in kernel.tensors if t not in kernel.written and is_constant(t))
        bundled = dict(zip(bundle.sources, bundle.offsets, strict=True)) if bundle else {}
        arguments = {t: name for t, name in self.tensor_names.items() if t not in bundled}
        arguments |= {bundle: "constants"} if bundle else {}
        for tensor, name in arguments.items():
            parameters += [f"{self._pointer_to(tensor)} restrict {name}", f"ulong {name}_start"]
            self.line(f"{name} += {name}_start;")
        for tensor, offset in bundled.items():
            pointer = self._pointer_to(tensor)
            self.line(f"{pointer} {self.tensor_names[tensor]} = ({pointer})(constants + {offset});")
        for scalar in self.kernel.scalars:
            self.bind(scalar, name := self.fresh(scalar.name))
            parameters.append(f"{type_of(scalar.dtype)} {name}")
        body = self.body_lines()
        text = "\n".join(
            [f"({', '.join(parameters)}) {{", *_indented(self._shared_arrays + body), "}"]
        )
        name = f"k_{hashlib.sha256((qualifiers + text).encode()).hexdigest()[:16]}"
        return KernelSource(name, f"{qualifiers} void {name}{text}", tuple(arguments))

    def _pointer_to(self, tensor: Tensor) -> str:
        access = "global" if tensor in self.kernel.written else "global const"
        return f"{access} {_element_type(tensor)}*"

    def _define(self, node: Expr, text: str, stem: str = "v") -> str:
        """Declares a new variable of the node's type with this value, and returns its name."""
        name = self.fresh(stem)
        self.line(f"{type_of(node.dtype, node.lanes)} {name} = {text};")
        return name

    def lowered(self, node: Expr) -> Expr | None:
        return expressions.lowered(node, self._capabilities)

    def render(self, node: Expr, operands: list[str]) -> str:
        match node:
            case Var():
                return self.mutables[node]
            case Const():
                return expressions.literal(node)
            case Load():
                return self._define(node, self._load(node, operands[0]))
            case Op() if node.name in (FROM_HALF, TO_HALF):
                return self._convert_half(node, operands[0])
        return self._define(node, expressions.render(node, operands))

    def _convert_half(self, node: Op, operand: str) -> str:
        """Converts by `vload_half` or `vstore_half`, which even a device without float16 has."""
        lanes = node.lanes if node.lanes > 1 else ""
        if node.name == FROM_HALF:
            bits = self._define(node.args[0], operand)
            return self._define(node, f"vload_half{lanes}(0, (private half*)&{bits})")
        bits = self._define(node, "0")
        self.line(f"vstore_half{lanes}_rte({operand}, 0, (private half*)&{bits});")
        return bits

    def _place(self, tensor: Tensor, first: Expr, address: str, access: Expr) -> str | None:
        """The consecutive elements from `first` on as one lvalue, or `None` if not aligned."""
        name, size = self.tensor_names[tensor], access.dtype.size * access.lanes
        if size == tensor.dtype.size:
            return f"{name}[{address}]"
        if not is_multiple(first, size // tensor.dtype.size):
            return None
        words = self._words_in(access)
        kind = type_of(INT32, words) if words else type_of(access.dtype, access.lanes)
        return f"*({self._spaces[tensor]} {kind}*)({name} + {address})"

    def _words_in(self, access: Expr) -> int:
        """How many words to move narrow elements as, or 0. Compilers split them into fours."""
        is_split = access.dtype.size < INT32.size and self._capabilities.loads_vectors
        return (
            access.dtype.size * access.lanes // INT32.size if is_split and access.lanes > 4 else 0
        )

    def _load(self, node: Load, address: str) -> str:
        name, first = self.tensor_names[node.tensor], first_offset(node)
        kind, is_word = type_of(node.dtype, node.lanes), node.dtype.size != node.tensor.dtype.size
        if first is None:
            assert not is_word, "words are not gathered"
            elements = (f"{name}[{component(address, lane)}]" for lane in range(node.lanes))
            return f"({kind})({', '.join(elements)})"
        place = self._place(node.tensor, first, address, node)
        if place is None:
            as_word = f"({self._spaces[node.tensor]} {type_of(node.dtype)}*)" * is_word
            return f"vload{node.lanes}(0, {as_word}({name} + {address}))"
        if words := self._words_in(node):
            self.line(f"{type_of(INT32, words)} {(loaded := self.fresh())} = {place};")
            part = type_of(node.dtype, node.lanes // words)
            return (
                f"({kind})({', '.join(f'as_{part}({component(loaded, n)})' for n in range(words))})"
            )
        return place

    def store(self, tensor: Tensor, offset: Expr, value: Expr) -> None:
        stored, name, first = self.value(value), self.tensor_names[tensor], access_offset(offset)
        address = self.value(first)
        if first.lanes > 1:
            for lane in range(offset.lanes):
                self.line(f"{name}[{component(address, lane)}] = {component(stored, lane)};")
        elif not (place := self._place(tensor, first, address, value)):
            self.line(f"vstore{offset.lanes}({stored}, 0, {name} + {address});")
        elif words := self._words_in(value):
            self.line(f"{place} = {expressions.packed_words(stored, value, words)};")
        else:
            self.line(f"{place} = {stored};")

    def freeze(self, value: Expr) -> str:
        text = self.value(value)
        return self._define(value, text) if text in self.mutables.values() else text

    def declare(self, statement: Let) -> str:
        variable = statement.variable
        return self._define(variable, self.value(statement.value), variable.name)

    def assign(self, statement: Assign) -> None:
        self.line(f"{self.mutables[statement.variable]} = {self.value(statement.value)};")

    def allocate(self, statement: Allocate) -> str:
        tensor, name = statement.tensor, self.fresh("scratch")
        space = self._spaces[tensor] = "local" if statement.shared else "private"
        array = f"{_element_type(tensor)} {name}[{known(tensor.size)}]"
        declaration = f"{space} {array} __attribute__((aligned(128)));"
        if statement.shared:
            self._shared_arrays.append(declaration)  # The language wants these at the top.
        else:
            self.line(declaration)
        return name

    def call(self, statement: Call) -> None:
        args = [self.value(arg) for arg in statement.args]
        if statement.tensor:
            text = f"{statement.effect}({self.tensor_names[statement.tensor]} + {', '.join(args)})"
        elif self._capabilities.has(statement.effect):
            text = f"{statement.effect}({', '.join(args)})"
        else:
            text = _EFFECTS[statement.effect].format(
                *args, group_size=self._capabilities.group_size
            )
        if statement.result is None:
            self.line(f"{text};")
        else:
            self.bind(statement.result, self._define(statement.result, text, statement.result.name))

    def loop(self, statement: For) -> None:
        start, stop = self.value(statement.start), self.freeze(statement.stop)
        counter = self.fresh(statement.counter.name)
        body = self.nested(statement.body, statement, counter)
        header = f"for (int {counter} = {start}; {counter} < {stop}; ++{counter}) {{"
        self.line(header, *_indented(body), "}")

    def while_loop(self, statement: While) -> None:
        leave = If(~statement.condition, (Call("break", ()),))
        body = self.nested((leave, *statement.body), statement)
        self.line("while (true) {", *_indented(body), "}")

    def branch(self, statement: If) -> None:
        condition = self.value(statement.condition)
        body = self.nested(statement.body, statement)
        otherwise = self.nested(statement.otherwise, statement)
        self.line(f"if ({condition}) {{", *_indented(body))
        self.line(*(["} else {", *_indented(otherwise)] if otherwise else []), "}")
