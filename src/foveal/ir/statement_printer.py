"""Kernels as text for people, in the manner of Python."""

from __future__ import annotations

from collections.abc import Iterator

from foveal.ir.printer import Printer
from foveal.ir.stmt import Allocate, Assign, Block, Call, For, If, Kernel, Let, Stmt, Store, While


def format_kernel(kernel: Kernel, printer: Printer) -> str:
    """The kernel's statements. `printer` may already have named its tensors."""
    return "\n".join(_lines(kernel.body, printer))


def _lines(block: Block, printer: Printer) -> Iterator[str]:
    def indented(inner: Block) -> Iterator[str]:
        return (f"  {line}" for line in _lines(inner, printer))

    for statement in block:
        yield from _first_line(statement, printer).splitlines()
        if isinstance(statement, For | While | If):
            yield from indented(statement.body)
        if isinstance(statement, If) and statement.otherwise:
            yield "else:"
            yield from indented(statement.otherwise)


def _first_line(statement: Stmt, printer: Printer) -> str:
    name, text = printer.name, printer.expr
    match statement:
        case For(counter, start, stop):
            return f"for {name(counter)} in range({text(start)}, {text(stop)}):"
        case While(condition):
            return f"while {text(condition)}:"
        case If(condition):
            return f"if {text(condition)}:"
        case Let(variable, value, mutable):
            lanes = f" x {variable.lanes}" if variable.lanes > 1 else ""
            kind = "var" if mutable else "let"
            return f"{kind} {name(variable)}: {variable.dtype}{lanes} = {text(value)}"
        case Assign(variable, value):
            return f"{name(variable)} = {text(value)}"
        case Allocate(tensor, shared):
            return f"allocate {'shared ' * shared}{name(tensor)}: {tensor}"
        case Store(tensor, offset, value):
            return f"{name(tensor)}[{text(offset)}] = {text(value)}"
        case Call(effect, args, result, tensor):
            operands = [*([name(tensor)] if tensor else []), *map(text, args)]
            call = f"{effect}({', '.join(operands)})"
            return call if result is None else f"let {name(result)} = {call}"
