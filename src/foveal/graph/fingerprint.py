"""A digest of what a graph computes, which is the same in every process and keys the cache."""

from __future__ import annotations

import dataclasses
import sys
from enum import Enum

import numpy as np

from foveal.cache.keys import digest_of, name_for
from foveal.core.arrays import IdentityMemo
from foveal.core.dtypes import Array, DType, dense
from foveal.core.mapped_weights import release_pages
from foveal.core.quantization import Quantization
from foveal.graph.graph import Graph, Value
from foveal.ir.expr import Expr
from foveal.ir.shapes import Dim
from foveal.ir.shapes.functions import shape_function
from foveal.ops.definition import Operator

_SPELLED_OUT = (type(None), bool, int, float, str, bytes, DType, Quantization, range, type(...))
"""Types that their `repr` describes in full."""

_constants: IdentityMemo[object] = IdentityMemo()
"""Each constant's description, since a model's graphs all read the same weights."""


class _ForeignError(Exception):
    """The graph holds a user's code, which could mean something else tomorrow."""


class Fingerprint:
    """A `digest` of a graph's operators, attributes, types, constants and symbolic sizes."""

    def __init__(self, graph: Graph, *about: object) -> None:
        """`about` is any further plain data that the digest must cover."""
        self._formulas: dict[Expr, int] = {}
        self.numbers = {value: number for number, value in enumerate(graph.inputs)}
        """A number for each of the graph's values, in the order in which they are met."""
        self._values: list[object] = [self._described(value.type) for value in graph.inputs]
        nodes = [
            self._described((node.operator, dict(node.arguments), node.outputs))
            for node in graph.nodes
        ]
        ends = self._described((graph.outputs, about))
        formulas = shape_function(self._formulas).plain if self._formulas else ()
        self.digest = name_for(nodes, ends, self._values, formulas)

    @staticmethod
    def of(graph: Graph, *about: object) -> Fingerprint | None:
        """The fingerprint, or `None` if the graph holds more than Foveal's code and plain data."""
        try:
            return Fingerprint(graph, *about)
        except _ForeignError:
            return None

    def _number(self, value: Value) -> int:
        if value not in self.numbers:
            self.numbers[value] = len(self._values)
            contents = None if value.producer else self._constant(value.data)
            self._values.append((self._described(value.type), contents))
        return self.numbers[value]

    def _constant(self, data: Array) -> object:
        return _constants.about(data) or _constants.note(self._described(data), data)

    def _described(self, given: object) -> object:
        """`given` as nested tuples of plain values, whose `repr` is the same in every process."""
        kind = type(given)
        if kind in _SPELLED_OUT:
            return given
        match given:
            case Dim():
                return "dim", self._formulas.setdefault(given.formula, len(self._formulas))
            case Value():
                return "value", self._number(given)
            case tuple() | list():
                return "tuple", *map(self._described, given)
            case dict():
                return "dict", *map(self._described, given.items())
            case slice():
                return "slice", self._described((given.start, given.stop, given.step))
            case np.ndarray() | np.generic() if not given.dtype.hasobject:
                return "array", given.shape, given.dtype.str, _contents(np.asarray(given))
            case np.dtype():
                return "dtype", given.str
            case type() if given.__module__ in ("numpy", "builtins"):
                return "type", repr(given)
            case Operator():
                return _own_name(given, given.definition.__module__, given.name)
            case Enum():
                return _own_name(kind, kind.__module__, kind.__name__), given.name
            case _ if dataclasses.is_dataclass(given):
                fields = [getattr(given, field.name) for field in dataclasses.fields(given)]
                return _own_name(kind, kind.__module__, kind.__name__), self._described(fields)
        raise _ForeignError


def _own_name(member: object, module: str, name: str) -> str:
    """The qualified name of one of Foveal's own operators or classes. Any other is foreign."""
    if not module.startswith("foveal.") or getattr(sys.modules[module], name, None) is not member:
        raise _ForeignError
    return f"{module}:{name}"


def _contents(array: Array) -> tuple[list[int], str]:
    """An array's order of axes in memory, and a digest in that order, which seldom needs a copy."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    digest = digest_of(dense(array.transpose(order)).reshape(-1).view(np.uint8).data)
    release_pages(array)
    return order, digest
