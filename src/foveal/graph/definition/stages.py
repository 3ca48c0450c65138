"""The stages of one definition: their structural key, and copies of them for a fused body."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from foveal.ir.expr import Axis, Const, Expr, Extent, Linear, Load, LoopState, Op, Reduce, WhileExpr
from foveal.ir.index import as_extent, as_index
from foveal.ir.recurrence import Previous
from foveal.ir.shapes import Dim, Unknown
from foveal.ir.tensor import ConstTensor, Primitive, Tensor, load, reduce_over
from foveal.ir.traverse import postorder, rebuild

_Part: TypeAlias = Expr | Tensor
_Fields: TypeAlias = tuple[Any, ...]


class Stages:
    """The results of a definition, in a form that can be compared and copied.

    `constants` are its constant tensors, and `unknowns` its symbolic sizes. Two with equal
    `structure` differ only in the contents of the first and in the meaning of the second.
    """

    def __init__(self, placeholders: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self._placeholders, self._results = placeholders, results
        roots: Sequence[_Part] = [*placeholders, *results]
        fields: dict[_Part, _Fields] = {}
        self._parts = list(postorder(roots, lambda p: _parts_in(fields.setdefault(p, _fields(p)))))
        self.constants = [part for part in self._parts if isinstance(part, ConstTensor)]
        self.unknowns = [part for part in self._parts if isinstance(part, Unknown)]
        self.extents = {
            extent
            for part in self._parts
            for extent in ([part.extent] if isinstance(part, Axis) else _extents_of(part))
            if isinstance(extent, Expr)
        }
        """The symbolic extents of its tensors and loops."""
        # A recurrence may take no step, and whatever else runs along its steps is then skipped.
        self.extents -= {_extents_of(p)[1] for p in self._parts if isinstance(p, Previous)}
        names = {part: f"%{place}" for place, part in enumerate(self._parts)}
        lines = [f"{type(p).__name__} {p.dtype.name} {_named(fields[p], names)}" for p in names]
        self.structure = sys.intern("\n".join([*lines, str(_named(roots, names))]))

    def copied(
        self, inputs: Sequence[Tensor], constants: Sequence[Tensor], values: Sequence[Expr]
    ) -> tuple[Tensor, ...]:
        """A copy of the results, with these for its placeholders, constant tensors and unknowns."""
        olds: list[_Part] = [*self._placeholders, *self.constants, *self.unknowns]
        copies: dict[_Part, Any] = dict(zip(olds, [*inputs, *constants, *values], strict=True))
        for part in self._parts:
            if part not in copies:
                copies[part] = _remade(part, _copied(_fields(part), copies))
        return tuple(copies[result] for result in self._results)


def _extents_of(part: _Part) -> tuple[Extent, ...]:
    if not isinstance(part, Tensor):
        return ()
    return tuple([extent.written if type(extent) is Dim else extent for extent in part.shape])


def _own_fields(tensor: Tensor) -> list[str]:
    """The names of the fields that a tensor's subclass adds, apart from a constant's contents."""
    return [f.name for f in dataclasses.fields(tensor) if f.kw_only and f.name != "data"]


def _fields(part: _Part) -> _Fields:
    """All that a part is made from, apart from its class and its element type."""
    match part:
        case Axis():
            return (part.extent,)
        case Op():
            return part.args, part.name
        case Load():
            return part.tensor, part.args
        case Linear():
            return part.args, part.weights, part.offset
        case Reduce():
            return part.axes, part.args, part.kind
        case WhileExpr():
            return part.state, part.args, part.pick
        case Expr():
            return (part.args,)
        case Primitive():
            return _extents_of(part), part.operands, *part.parameters
    return _extents_of(part), *[getattr(part, name) for name in _own_fields(part)]


def _parts_in(fields: _Fields) -> list[_Part]:
    """The expressions and tensors among nested fields. Literal numbers do not count."""
    found: list[_Part] = []
    for field in fields:
        if isinstance(field, tuple):
            found += _parts_in(field)
        elif isinstance(field, (Expr, Tensor)) and type(field) is not Const:
            found.append(field)
    return found


def _named(fields: Sequence[Any], names: Mapping[_Part, str]) -> list[object]:
    """The fields as plain values, with its name in place of each part."""
    named: list[object] = []
    for field in fields:
        if isinstance(field, (Expr, Tensor)):
            named.append(
                (field.spelling, field.dtype.name) if type(field) is Const else names[field]
            )
        else:
            named.append(_named(field, names) if isinstance(field, (tuple, list)) else field)
    return named


def _copied(fields: _Fields, copies: Mapping[_Part, Any]) -> _Fields:
    """The fields, with its copy in place of each part."""
    copied = []
    for field in fields:
        if isinstance(field, (Expr, Tensor)):
            copied.append(copies.get(field, field))
        else:
            copied.append(_copied(field, copies) if isinstance(field, tuple) else field)
    return tuple(copied)


def _remade(old: _Part, fields: _Fields) -> _Part:
    """A part like `old` with other fields, simplified where an extent has become 0 or 1."""
    match old:
        case Axis():
            return Axis(_as_extent(fields[0]), old.name)
        case LoopState():
            return LoopState(old.name, old.dtype)
        case Load():
            return load(fields[0], _as_operands(fields[1]), old.dtype)
        case Reduce():
            return reduce_over(old.kind, fields[0], *_as_operands(fields[1]))
        case WhileExpr():
            return WhileExpr(fields[0], _as_operands(fields[1]), old.pick)
        case Expr():
            return rebuild(old, _as_operands(fields[0]))
        case Primitive():
            return old.with_operands(tuple(map(_as_extent, fields[0])), fields[1])
    shape, *own = fields
    named = dict(zip(_own_fields(old), own, strict=True))
    return dataclasses.replace(old, shape=tuple(map(_as_extent, shape)), **named)


def _as_extent(extent: Extent) -> Extent:
    return extent if type(extent) is int else as_extent(as_index(extent))


def _as_operands(args: Sequence[Expr]) -> tuple[Expr, ...]:
    """The operands, with 0 for an axis of one position at most, since it may get no loop."""
    return tuple([as_index(arg) if type(arg) is Axis else arg for arg in args])
