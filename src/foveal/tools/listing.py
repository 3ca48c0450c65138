"""A model or a jitted function as text, at each level of the compiler.

Each function takes what `subject.explain` does. None runs a kernel, and only `assembly` runs LLVM.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.graph.definition.body import Body
from foveal.graph.graph import Node, Value
from foveal.ir.printer import Printer
from foveal.ir.statement_printer import format_kernel
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import upstream
from foveal.runtime.api.jit import Jitted
from foveal.runtime.api.model import Model
from foveal.runtime.compile.placement import PlacedGroup

Subject = Model | Jitted


def graph(subject: Subject, *examples: Any) -> str:
    """The nodes after the passes, with a blank line between fusion groups."""
    names: dict[Value, str] = {}

    def name(value: Value) -> str:
        if value.is_constant:
            return f"constant {value.type}"
        return names.setdefault(value, f"%{len(names)}")

    def line(node: Node) -> str:
        parameters = node.operator.signature.parameters
        attributes = [
            f"{key}={given!r}"
            for key, given in node.arguments.items()
            if key in node.operator.attributes and given != parameters[key].default
        ]
        call = f"{node.operator.name}({', '.join([*map(name, node.inputs), *attributes])})"
        return f"{', '.join(f'{name(each)}: {each.type}' for each in node.outputs)} = {call}"

    groups = (step.group for step in _placed_groups(subject, examples))
    return "\n\n".join("\n".join(map(line, group.nodes)) for group in groups)


def stages(subject: Subject, *examples: Any) -> str:
    """The body of each fusion group: its inputs, and the stages that are computed from them."""
    bodies = (step.group.body for step in _placed_groups(subject, examples))
    return "\n\n".join(_definitions(body.tensors, _printer_for(body)) for body in bodies)


def kernels(subject: Subject, *examples: Any) -> str:
    """The IR of each kernel, after the tensors that lowering has added, such as packed weights."""
    texts = []
    for step in _placed_groups(subject, examples):
        printer, shown = _printer_for(step.group.body), set(step.group.body.tensors)
        for kernel in filter(None, (outline.kernel for outline in step.schedule.outlines)):
            added = [each for each in upstream(*kernel.tensors) if each not in shown]
            shown.update(added)
            texts.append(
                f"{_definitions(added, printer)}\n{format_kernel(kernel, printer)}".strip()
            )
    return "\n\n".join(texts)


def assembly(subject: Subject, *examples: Any) -> str:
    """The machine code of each kernel that runs on `cpu`."""
    schedules = (step.schedule for step in _placed_groups(subject, examples))
    launches = (x for each in schedules if isinstance(each, KernelSchedule) for x in each.launches)
    on_cpu = (each for each in launches if isinstance(each, CpuLaunch))
    return "\n".join(compiler_for(each.target.machine).assembly(each.source) for each in on_cpu)


def _placed_groups(subject: Subject, examples: tuple[Any, ...]) -> Iterator[PlacedGroup]:
    return (step for program in subject.programs(*examples) for step in program.steps)


def _printer_for(body: Body) -> Printer:
    """A printer that gives a body's tensors the same names in every listing."""
    printer = Printer()
    for tensor in body.tensors:
        printer.name(tensor)
    return printer


def _definitions(tensors: list[Tensor], printer: Printer) -> str:
    return "\n".join(map(printer.definition, tensors))
