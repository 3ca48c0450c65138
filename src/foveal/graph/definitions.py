"""An operator's stages for given attributes and input types, shared by all nodes that are alike."""

from __future__ import annotations

import functools
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from typing import Any, Generic, TypeVar

import numpy as np

from foveal.core.dtypes import DType
from foveal.core.errors import InputError
from foveal.core.interrupts import Bracket, setting
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.access import Access, analyse
from foveal.graph.body import Body
from foveal.graph.forms import Form, Number
from foveal.graph.open_extents import LEAST_OPEN_EXTENT, OpenType, opened
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import UnknownExtentError
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed, resolve
from foveal.ops.definition import AnyOperator

MOST_DEFINITIONS = 2048
DIGEST_BYTES = 16

_UNAMBIGUOUS = {type(None), int, str, DType, Quantization}
_IMMUTABLE = (int, str, range, Enum, np.dtype)

Made = TypeVar("Made")


class Stages:
    """An operator's results. Where `types` have open extents, they serve many shapes."""

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        types: Sequence[TensorType | OpenType],
    ) -> None:
        self.placeholders = [Tensor(*each) for each in types]
        self.results = operator.define(
            with_inputs(operator, arguments, self.placeholders.__getitem__)
        )
        self.body = Body([(operator.name, self.results)], self.results, serves_any_size=False)
        self.layouts = {(t.shape, t.dtype.size) for t in self.body.tensors if is_computed(t)}
        self.computed_extents = {n for s, _ in self.layouts for n in s if isinstance(n, Expr)}

    @functools.cached_property
    def access(self) -> Access:
        return analyse(self.placeholders, self.body)

    @functools.cached_property
    def form(self) -> Form:
        return Form(self.placeholders, self.results)


class Definition:
    """Stages, and the value of each of their open `extents`.

    In `arguments`, each input is a place in `types`. `call` spells out the operator and its
    arguments, unless those may change.
    """

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        types: Sequence[TensorType],
        call: Hashable | None,
    ) -> None:
        self.operator, self.arguments = operator, arguments
        self._key = (call, types) if call else None
        shared = _shared_stages(operator, arguments, types, call) if call else None
        self.stages, self.extents = shared or (Stages(operator, arguments, types), {})
        self.types = [
            TensorType(self._sized(each.shape), each.dtype, each.quantization)
            for each in self.stages.results
        ]
        self.layouts = [(self._sized(shape), size) for shape, size in self.stages.layouts]
        """The shape and element size of each result, and of each tensor on the way to them."""

    def _sized(self, shape: Sequence[Extent]) -> tuple[int, ...]:
        return tuple([resolve(extent, self.extents) for extent in shape])

    @functools.cached_property
    def digest(self) -> bytes:
        """The same when it is defined again, so folded weights are found without keeping it."""
        spelled = repr(self._key).encode() if self._key else os.urandom(DIGEST_BYTES)
        return hashlib.blake2b(spelled, digest_size=DIGEST_BYTES).digest()

    @functools.cached_property
    def numbers(self) -> Sequence[Number]:
        return self.stages.form.numbers_for(self.extents)


class _Recent(Generic[Made]):
    """What was used last, up to `MOST_DEFINITIONS`."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Made] = OrderedDict()

    def find(self, key: Hashable) -> Made | None:
        if found := self._kept.get(key):
            with suppress(KeyError):  # Another thread may have just dropped it.
                self._kept.move_to_end(key)
        return found

    def keep(self, key: Hashable, made: Made) -> Made:
        made = self._kept.setdefault(key, made)
        if len(self._kept) > MOST_DEFINITIONS:
            self._kept.popitem(last=False)
        return made


_definitions: _Recent[Definition] = _Recent()
_open_stages: _Recent[Stages] = _Recent()
_passing: ContextVar[dict[Hashable, Definition] | None] = ContextVar("definitions", default=None)


def define(
    operator: AnyOperator, arguments: Mapping[str, Any], types: tuple[TensorType, ...]
) -> Definition:
    """Repeated layers, rewritten nodes and the treatment of weights are all defined only once."""
    try:
        call = operator.serial, *arguments, _spelling(tuple(arguments.values()))
    except TypeError:
        return Definition(operator, arguments, types, None)
    key, passing = (call, types), _passing.get()
    if found := (passing and passing.get(key)) or _definitions.find(key):
        return found
    keep = _definitions.keep if passing is None else passing.setdefault
    return keep(key, Definition(operator, arguments, types, call))


def _shared_stages(
    operator: AnyOperator, arguments: Mapping[str, Any], types: Sequence[TensorType], call: Hashable
) -> tuple[Stages, Mapping[Var, int]] | None:
    """Those for open extents, if they serve. If not, real extents give a definition or an error."""
    if not (operator.open_axes and (general := opened(types, operator.open_axes))):
        return None
    open_types, extents = general
    if not (stages := _open_stages.find(key := (call, open_types))):
        try:
            stages = _open_stages.keep(key, Stages(operator, arguments, open_types))
        except (InputError, UnknownExtentError):
            return None
    serves = all(resolve(n, extents) >= LEAST_OPEN_EXTENT for n in stages.computed_extents)
    return (stages, extents) if serves else None


def defined_in_passing() -> Bracket:
    """New definitions are shared only within. Those for one shape of many are of no use later."""
    return setting(_passing, {})


def with_inputs(
    operator: AnyOperator, arguments: Mapping[str, Any], convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """The arguments, with `convert` applied to each input."""
    mapped = dict(arguments)
    for name in operator.tensor_parameters:
        if isinstance(argument := mapped[name], tuple):
            mapped[name] = tuple(map(convert, argument))
        elif argument is not None:
            mapped[name] = convert(argument)
    return mapped


def _spelling(argument: Any) -> tuple[object, ...]:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0. Raises for what might change later."""
    if isinstance(argument, tuple):
        return type(argument), *[x if type(x) in _UNAMBIGUOUS else _spelling(x) for x in argument]
    if isinstance(argument, float):
        return type(argument), argument.hex()
    if isinstance(argument, _IMMUTABLE):
        return type(argument), argument
    raise TypeError
