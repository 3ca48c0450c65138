"""Expressions and stages as text for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from foveal.ir import expr as nodes

if TYPE_CHECKING:
    from foveal.ir.tensor import Stage, Tensor

SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%",
    "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
"""The operations that have an infix spelling, in Python as in C."""


class Printer:
    """Numbers variables and tensors as it meets them, so equal structures print alike."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._counts: dict[str, int] = {}

    def name(self, thing: nodes.Var | Tensor) -> str:
        if thing not in self._names:
            stem = thing.name if isinstance(thing, nodes.Var) else "t"
            self._counts[stem] = self._counts.get(stem, -1) + 1
            self._names[thing] = f"{stem}{self._counts[stem]}"
        return self._names[thing]

    def stage(self, stage: Stage) -> str:
        position = ", ".join(map(self.name, stage.axes))
        return f"{self.name(stage)}[{position}]: {stage} = {self.expr(stage.body)}"

    def expr(self, node: nodes.Expr) -> str:
        args = [self.expr(arg) for arg in node.args]
        listed = ", ".join(args)
        match node:
            case nodes.Const():
                return f"{node.value:.9g}" if node.dtype.is_float else node.spelling
            case nodes.Var():
                return self.name(node)
            case nodes.Linear():
                weighted = zip(node.weights, args, strict=True)
                terms = [arg if weight == 1 else f"{weight}*{arg}" for weight, arg in weighted]
                terms += [str(node.offset)] if node.offset else []
                return f"({' + '.join(terms)})".replace("+ -", "- ")
            case nodes.Op() if node.name in SYMBOLS:
                return f"({args[0]} {SYMBOLS[node.name]} {args[1]})"
            case nodes.Op():
                return f"{node.name}({listed})"
            case nodes.Load():
                return f"{self.name(node.tensor)}[{listed}]"
            case nodes.Reduce():
                ranges = ", ".join(f"{self.name(axis)} < {axis.extent}" for axis in node.axes)
                return f"reduce_{node.kind}({args[0]} for {ranges}; from {args[1]})"
            case nodes.Ramp():
                return f"ramp({node.lanes})"
            case nodes.Shuffle():
                return f"shuffle({listed}; {list(node.picks)})"
        return f"{node.dtype}({listed})"


def format_expr(node: nodes.Expr) -> str:
    return Printer().expr(node)
