"""Compiles formulas and guards into shape functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from foveal.core.shape_functions import ShapeFunction
from foveal.core.symbols import LARGEST_EXTENT
from foveal.ir.expr import Const, Expr, Extent, Linear, Op
from foveal.ir.index import as_index
from foveal.ir.shapes.guards import without_implied
from foveal.ir.shapes.space import ShapeSpace
from foveal.ir.shapes.unknown import Derivation, Unknown
from foveal.ir.traverse import postorder

_CONSTANT, _DIMENSION, _RESULT = range(3)

_Register: TypeAlias = tuple[int, int]
"""A register's kind, which is one of those three, and its number within that kind."""


class _Writer:
    """A shape function under construction. Equal constants and instructions share a register."""

    def __init__(self) -> None:
        self._kinds: list[dict[Any, int]] = [{}, {}, {}]
        self._known: dict[Expr, _Register] = {}

    def _register(self, kind: int, contents: Hashable) -> _Register:
        return kind, self._kinds[kind].setdefault(contents, len(self._kinds[kind]))

    def constant(self, value: int) -> _Register:
        return self._register(_CONSTANT, int(value))

    def dimension(self, position: int) -> _Register:
        return self._register(_DIMENSION, position)

    def do(self, operation: str, left: _Register, right: _Register) -> _Register:
        return self._register(_RESULT, (operation, left, right))

    def value(self, extent: Extent) -> _Register:
        if type(extent) is int:
            return self.constant(extent)
        for node in postorder([root := as_index(extent)], self._operands):
            if node not in self._known:
                operands = [self._known[each] for each in self._operands(node)]
                self._known[node] = self._compute(node, operands)
        return self._known[root]

    def _operands(self, node: Expr) -> Sequence[Expr]:
        if node in self._known:
            return ()
        if isinstance(node, Unknown) and isinstance(node.origin, Derivation):
            return node.origin.left, node.origin.right
        return node.args

    def _compute(self, node: Expr, args: Sequence[_Register]) -> _Register:
        match node:
            case Const():
                return self.constant(int(node.value))
            case Unknown(origin=int(position)):
                return self.dimension(position)
            case Unknown(origin=Derivation(operation)):
                return self.do(operation, *args)
            case Linear():
                total = self.constant(node.offset) if node.offset else None
                for term, weight in zip(args, node.weights, strict=True):
                    term = term if weight == 1 else self.do("mul", term, self.constant(weight))
                    total = self.do("add", term, total) if total else term
                assert total
                return total
            case Op(name="select"):
                condition, chosen, otherwise = args
                unless = self.do("eq", condition, self.constant(0))
                parts = self.do("mul", condition, chosen), self.do("mul", unless, otherwise)
                return self.do("add", *parts)
        assert isinstance(node, Op)
        return self.do(node.name, *args)

    def function(self, results: Sequence[_Register]) -> ShapeFunction:
        constants, positions, instructions = self._kinds
        starts = 0, len(constants), len(constants) + len(positions)

        def number(register: _Register) -> int:
            return starts[register[0]] + register[1]

        steps = [(name, number(left), number(right)) for name, left, right in instructions]
        return ShapeFunction([*constants], [*positions], steps, [*map(number, results)])


def shape_function(sizes: Iterable[Extent]) -> ShapeFunction:
    """Compiles numbers, `Dim`s and formulas into one function of a call's dimensions."""
    writer = _Writer()
    return writer.function([writer.value(size) for size in sizes])


def guard_function(space: ShapeSpace) -> ShapeFunction:
    """Compiles the guards into a function whose results are all true where the trace holds."""
    writer, tests = _Writer(), []
    zero, largest = writer.constant(0), writer.constant(LARGEST_EXTENT)
    for position, (value, symbol) in enumerate(zip(space.dimensions, space.symbols, strict=True)):
        own = writer.dimension(position)
        if symbol is None:
            tests.append(writer.do("eq", own, writer.constant(value)))
        elif symbol.leader != position:
            tests.append(writer.do("eq", own, writer.dimension(symbol.leader)))
        else:
            tests += writer.do("le", zero, own), writer.do("le", own, largest)
    for guard in without_implied(space.guards):
        tests.append(writer.do(guard.relation, *map(writer.value, guard.sides())))
    return writer.function(tests)
