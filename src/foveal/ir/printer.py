"""Expressions and stages as text for people."""

from __future__ import annotations

from collections import Counter

from foveal.ir import expr as nodes
from foveal.ir import tensor as tensors
from foveal.ir import traverse
from foveal.ir.operations import OPERATIONS
from foveal.ir.tensor import Tensor


class Printer:
    """A printer that numbers variables and tensors as it meets them, so equal IR prints alike."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._counts: dict[str, int] = {}

    def name(self, thing: nodes.Var | Tensor) -> str:
        if thing not in self._names:
            stem = thing.name if isinstance(thing, nodes.Var) else "t"
            self._counts[stem] = self._counts.get(stem, -1) + 1
            self._names[thing] = f"{stem}{self._counts[stem]}"
        return self._names[thing]

    def definition(self, tensor: Tensor) -> str:
        """A tensor's name and type, and for a stage or a primitive what it is computed from."""
        name, kind = self.name(tensor), self._type(tensor)
        if isinstance(tensor, tensors.Stage):
            position = ", ".join(map(self.name, tensor.axes))
            return f"{name}[{position}]: {kind} = {self.expr(tensor.body)}"
        if isinstance(tensor, tensors.Primitive):
            sources = ", ".join(map(self.name, tensor.sources))
            return f"{name}: {kind} = {type(tensor).__name__}({sources})"
        return f"{name}: {kind}"

    def _type(self, tensor: Tensor) -> str:
        return f"{tensor.dtype}[{', '.join(map(self._extent, tensor.shape))}]"

    def _extent(self, extent: nodes.Extent) -> str:
        return self.expr(extent) if isinstance(extent, nodes.Expr) else str(extent)

    def expr(self, root: nodes.Expr) -> str:
        """An expression's text. Long shared parts are named, or it would grow exponentially."""
        order = list(traverse.walk(root))
        uses = Counter(arg for node in order for arg in node.args)
        texts: dict[nodes.Expr, str] = {}
        named: list[str] = []
        for node in order:
            texts[node] = self._render(node, [texts[arg] for arg in node.args])
            if uses[node] > 1 and len(texts[node]) > 40:
                named.append(f"\n  where e{len(named)} = {texts[node]}")
                texts[node] = f"e{len(named) - 1}"
        return texts[root] + "".join(named)

    def _render(self, node: nodes.Expr, args: list[str]) -> str:
        listed = ", ".join(args)
        match node:
            case nodes.Const() if node.dtype.is_integer:
                return str(int(node.value))
            case nodes.Const():
                return f"{node.dtype.numpy.type(node.value)!s}"
            case nodes.Var():
                return self.name(node)
            case nodes.Linear():
                weighted = zip(node.weights, args, strict=True)
                terms = [arg if weight == 1 else f"{weight}*{arg}" for weight, arg in weighted]
                terms += [str(node.offset)] if node.offset else []
                return f"({' + '.join(terms)})".replace("-1*", "-").replace("+ -", "- ")
            case nodes.Op() if symbol := OPERATIONS[node.name].symbol:
                return f"({args[0]} {symbol} {args[1]})"
            case nodes.Op(name="bitcast"):
                return f"bits_as_{node.dtype}({listed})"
            case nodes.Op():
                return f"{node.name}({listed})"
            case nodes.Load():
                return f"{self.name(node.tensor)}[{listed}]"
            case nodes.Reduce():
                ranges = ", ".join(f"{self.name(a)} < {self._extent(a.extent)}" for a in node.axes)
                return f"reduce_{node.kind}({args[0]} for {ranges}; from {args[1]})"
            case nodes.WhileExpr():
                state = ", ".join(map(self.name, node.state))
                return f"while_loop({state}; {listed})[{node.pick}]"
            case nodes.Ramp():
                return f"ramp({node.lanes})"
            case nodes.Shuffle() if node.args[0].lanes == len(args) == 1:
                return f"splat({listed}, {node.lanes})"
            case nodes.Shuffle():
                return f"shuffle({listed}; {list(node.picks)})"
        return f"{node.dtype}({listed})"


def format_expr(node: nodes.Expr) -> str:
    return Printer().expr(node)
