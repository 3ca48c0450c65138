"""Takes definitions apart into a structure and the numbers in it, and puts them together again.

Two input shapes usually give a layer the same structure. Put together with a variable for each
number that differs, it computes either one exactly, whatever its operators did with the extents.
"""

from __future__ import annotations

import dataclasses
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from foveal.core.arrays import place_of
from foveal.core.dtypes import INDEX, Array
from foveal.graph.open_extents import LEAST_OPEN_EXTENT, OpenExtent
from foveal.ir.expr import Axis, Const, Expr, Extent, Linear, Load, Op, Reduce, Repeat, State, Var
from foveal.ir.index import as_extent, as_index, product, weighted_sum
from foveal.ir.tensor import Blank, Collective, Stage, Table, Tensor, load, stage_over
from foveal.ir.traverse import Variable, postorder, rebuild, resolve

_TELLING_ELEMENTS = 16
"""Different weights nearly always differ within this many."""


class Contents:
    """A constant array, which equals any other with the same bytes."""

    def __init__(self, data: Array) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Contents) or other.data.shape != self.data.shape:
            return False
        if other.data is self.data or place_of(other.data) == place_of(self.data):
            return True
        return all(
            self.data.flat[:end].tobytes() == other.data.flat[:end].tobytes()
            for end in (_TELLING_ELEMENTS, None)
        )

    __hash__ = None  # type: ignore[assignment]


Number: TypeAlias = int | Const | Contents
"""An extent or another index; a constant of any other type; or what a table holds."""

Filling: TypeAlias = int | Expr | Array | Blank | None
"""What takes the place of a number. `None` leaves a table's contents to run time."""

_Part: TypeAlias = Expr | Tensor
_NUMBERS = Const, OpenExtent


class Form:
    """The results of one definition, in terms of its placeholders."""

    def __init__(self, placeholders: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self._placeholders, self._results = placeholders, results
        roots: Sequence[_Part] = results
        self._parts = [part for part in postorder(roots, _parts_of) if part not in placeholders]
        self._numbers: list[Number | Expr] = []
        self._places: dict[_Part, int] = {
            part: place for place, part in enumerate([*placeholders, *self._parts])
        }
        lines = [*map(self._describe, self._parts), str([self._places[each] for each in results])]
        self.structure = sys.intern("\n".join(lines))

    def numbers_for(self, extents: Mapping[Var, int]) -> list[Number]:
        """`extents` has the value of each open one."""
        return [
            n if isinstance(n, int | Const | Contents) else resolve(n, extents)
            for n in self._numbers
        ]

    def _describe(self, part: _Part) -> str:
        """Takes the numbers out in the order in which `Assembly` puts them back."""
        details: object = None
        match part:
            case Stage():
                details = [self._places[axis] for axis in part.axes], self._operand(part.body)
            case Table():
                self._numbers += [*part.known_shape, Contents(part.data)]
            case Collective(takes_any_extents=True):
                details = [*map(self._extent, part.shape)], [*map(self._places.get, part.operands)]
            case Collective():
                # Its templates may need every extent, so none is given up.
                details = part.shape, [(self._places[t], t.shape) for t in part.sources]
            case Axis():
                details = self._extent(part.extent)
            case Expr():
                details = [self._operand(arg) for arg in part.args], self._fields(part)
        return f"{type(part).__name__} {part.dtype} {details}"

    def _extent(self, extent: Extent) -> object:
        self._numbers.append(extent)
        return extent if extent in range(LEAST_OPEN_EXTENT) else None

    def _operand(self, operand: Expr) -> object:
        """Each use of a constant is a number of its own: they may be equal only by chance."""
        if not isinstance(operand, _NUMBERS):
            return self._places[operand]
        self._numbers.append(as_extent(operand) if operand.dtype is INDEX else operand)
        return str(operand.dtype)

    def _fields(self, node: Expr) -> object:
        match node:
            case Linear():
                self._numbers += [*node.weights, node.offset]
            case Op():
                return node.name
            case Load():
                return self._places[node.tensor]
            case Reduce():
                return node.kind, [self._places[axis] for axis in node.axes]
            case Repeat():
                return node.pick, [self._places[each] for each in node.state]
        return None

    def filled(self, inputs: Sequence[Tensor], assembly: Assembly) -> tuple[Tensor, ...]:
        """The results for `inputs`, with the next of the assembly's fillings for each number."""
        tensors = dict(zip(self._placeholders, inputs, strict=True))
        exprs: dict[Expr, Expr] = {}
        for part in self._parts:
            if isinstance(part, Tensor):
                tensors[part] = assembly.tensor(part, tensors, exprs)
            else:
                exprs[part] = assembly.expression(part, tensors, exprs)
        return tuple(tensors[result] for result in self._results)


def _parts_of(part: _Part) -> Sequence[_Part]:
    parts: Sequence[_Part]
    match part:
        case Stage():
            parts = (*part.axes, part.body)
        case Collective():
            parts = part.operands
        case Load():
            parts = (part.tensor, *part.args)
        case Reduce():
            parts = (*part.axes, *part.args)
        case Repeat():
            parts = (*part.state, *part.args)
        case _:
            parts = part.args if isinstance(part, Expr) else ()
    return [each for each in parts if not isinstance(each, _NUMBERS)]


class Assembly:
    """Makes the parts of forms anew, from one filling for each of their numbers."""

    def __init__(self, fillings: Sequence[Filling]) -> None:
        self._fillings: Iterator[tuple[int, Filling]] = enumerate(fillings)
        self.left_open: dict[Tensor, int] = {}
        """The tables whose contents come at run time, and which number those are."""

    def _extent(self) -> Extent:
        filling = next(self._fillings)[1]
        assert isinstance(filling, int | Expr)
        return filling

    def source(self, like: Tensor, *, is_constant: bool) -> Tensor:
        """A tensor that the forms read: its extents, and then any contents."""
        plain = Tensor(tuple(self._extent() for _ in like.shape), like.dtype, like.quantization)
        if not is_constant:
            return plain
        number, data = next(self._fillings)
        if data is None or isinstance(data, Blank):
            tensor = dataclasses.replace(data, quantization=like.quantization) if data else plain
            self.left_open[tensor] = number
            return tensor
        assert not isinstance(data, int | Expr)
        return Table(plain.shape, plain.dtype, plain.quantization, data=data)

    def tensor(self, old: Tensor, tensors: dict[Tensor, Tensor], exprs: dict[Expr, Expr]) -> Tensor:
        if isinstance(old, Collective):
            shape = tuple(self._extent() for _ in old.shape) if old.takes_any_extents else old.shape
            return old.with_operands(shape, [tensors[each] for each in old.operands])
        if not isinstance(old, Stage):
            return self.source(old, is_constant=True)
        return stage_over(_each(old.axes, exprs), self._operand(old.body, exprs), old.quantization)

    def expression(self, old: Expr, tensors: dict[Tensor, Tensor], exprs: dict[Expr, Expr]) -> Expr:
        args = tuple([self._operand(arg, exprs) for arg in old.args])
        match old:
            case Axis():
                return Axis(self._extent(), old.name)
            case State():
                return State(old.name, old.dtype)
            case Linear():
                weighted = [_weighted(arg, self._extent()) for arg in args]
                return weighted_sum([*weighted, (as_index(self._extent()), 1)])
            case Load():
                return load(tensors[old.tensor], args, old.dtype)
            case Reduce():
                return Reduce(old.kind, _each(old.axes, exprs), *args)
            case Repeat():
                return Repeat(_each(old.state, exprs), args, old.pick)
        return rebuild(old, args)

    def _operand(self, old: Expr, exprs: dict[Expr, Expr]) -> Expr:
        if not isinstance(old, _NUMBERS):
            return exprs[old]
        number, filling = next(self._fillings)
        if filling is None:
            scalar = Tensor((), old.dtype)
            self.left_open[scalar] = number
            return scalar[()]
        assert isinstance(filling, int | Expr)
        return as_index(filling) if old.dtype is INDEX else old


def _weighted(term: Expr, weight: Extent) -> tuple[Expr, int]:
    return (product(term, weight), 1) if isinstance(weight, Expr) else (term, weight)


def _each(variables: Sequence[Variable], exprs: dict[Expr, Expr]) -> tuple[Variable, ...]:
    return tuple(typing.cast("Variable", exprs[variable]) for variable in variables)
