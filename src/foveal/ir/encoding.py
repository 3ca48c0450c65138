"""Expressions and tensors as plain values, which JSON can hold and another process can rebuild."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import INDEX, DType, as_dtype
from foveal.ir import expr
from foveal.ir.expr import Expr
from foveal.ir.index import weighted_sum
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import postorder

Part: TypeAlias = Expr | Tensor
"""A node of the graph that expressions and tensors form together."""
Plain: TypeAlias = Any
"""A value that JSON can hold."""

_VARIABLE = attrgetter("name", "dtype", "bounds", "lanes")
_EXPRESSIONS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    expr.Const: attrgetter("value", "dtype"),
    expr.Var: _VARIABLE,
    expr.LoopState: _VARIABLE,
    expr.Axis: attrgetter("extent", "name"),
    expr.Dimension: attrgetter("bounds", "hint", "name"),
    expr.Linear: attrgetter("args", "weights", "offset"),
    expr.Op: attrgetter("name", "args", "dtype"),
    expr.Cast: lambda node: (*node.args, node.dtype),
    expr.Load: attrgetter("tensor", "args", "dtype"),
    expr.Reduce: attrgetter("kind", "axes", "term", "initial"),
    expr.WhileExpr: attrgetter("state", "args", "pick"),
    expr.Ramp: lambda node: (node.lanes,),
    expr.Packed: lambda node: (*node.args, node.count, node.dtype),
    expr.Shuffle: attrgetter("args", "picks"),
}
"""The arguments of each class's constructor, from which a node is rebuilt exactly."""


class Encoding:
    """An encoder and decoder that numbers its parts, so that later values refer to earlier ones.

    Two that have encoded equal structures have numbered them alike. One can then decode what the
    other goes on to encode, in terms of its own parts. A tensor's quantization is left out, since
    its stages already do that arithmetic.
    """

    def __init__(self) -> None:
        self._numbers: dict[Part, int] = {}

    def encode(self, values: tuple[Any, ...]) -> Plain:
        """The plain form of parts, types, arrays, numbers and strings, in nested tuples."""
        fields: dict[Part, tuple[Any, ...]] = {}

        def new_parts_of(part: Part) -> list[Part]:
            return self._new_parts_in(fields.setdefault(part, _fields_of(part)))

        rows = []
        for part in postorder(self._new_parts_in(values), new_parts_of):
            rows.append([type(part).__name__, *self._plain(fields[part])])
            self._numbers[part] = len(self._numbers)
        return rows, self._plain(values)

    def decode(self, encoded: Plain) -> tuple[Any, ...]:
        """The values that `encode` was given, built on the parts that this one has numbered."""
        (rows, values), parts = encoded, list(self._numbers)

        def rebuilt(plain: Plain) -> Any:
            match plain:
                case list():
                    return tuple(map(rebuilt, plain))
                case {"part": number}:
                    return parts[number]
                case {"bytes": contents, "dtype": name, "shape": shape}:
                    return np.frombuffer(bytes.fromhex(contents), name).reshape(shape)
                case {"dtype": name}:
                    return INDEX if name == INDEX.name else as_dtype(name)
            return plain

        for name, *fields in rows:
            parts.append(_made(_class_named(name), rebuilt(fields)))
        return tuple(map(rebuilt, values))

    def _new_parts_in(self, fields: tuple[Any, ...]) -> list[Part]:
        found: list[Part] = []
        for field in fields:
            if isinstance(field, tuple):
                found += self._new_parts_in(field)
            elif isinstance(field, (Expr, Tensor)) and field not in self._numbers:
                found.append(field)
        return found

    def _plain(self, fields: tuple[Any, ...]) -> list[Plain]:
        plain = []
        for field in fields:
            if isinstance(field, (Expr, Tensor)):
                field = {"part": self._numbers[field]}
            elif isinstance(field, tuple):
                field = self._plain(field)
            elif isinstance(field, DType):
                field = {"dtype": field.name}
            elif isinstance(field, np.ndarray):
                contents = field.tobytes().hex()
                field = {"bytes": contents, "dtype": field.dtype.str, "shape": field.shape}
            plain.append(field)
        return plain


def _field_names(kind: type[Tensor]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name != "quantization"]


def _fields_of(part: Part) -> tuple[Any, ...]:
    if isinstance(part, Tensor):
        return tuple([getattr(part, name) for name in _field_names(type(part))])
    return _EXPRESSIONS[type(part)](part)


def _class_named(name: str) -> Any:
    kinds = postorder([Expr, Tensor], type.__subclasses__)
    return getattr(expr, name, None) or next(kind for kind in kinds if kind.__name__ == name)


def _made(kind: Any, fields: tuple[Any, ...]) -> Any:
    if issubclass(kind, Tensor):
        return kind(**dict(zip(_field_names(kind), fields, strict=True)))
    if kind is expr.Linear:  # The order of its terms goes by their age in this process.
        args, weights, offset = fields
        return weighted_sum(zip(args, weights, strict=True), offset)
    return kind(*fields)
