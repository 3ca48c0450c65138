"""An operator's stages for given attributes and input types, shared by all nodes that are alike."""

from __future__ import annotations

import functools
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from typing import Any

import numpy as np

from foveal.core.dtypes import DType
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.access import Access, analyse
from foveal.graph.body import Body
from foveal.graph.forms import Form
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed
from foveal.ops.definition import AnyOperator

MOST_DEFINITIONS = 2048
DIGEST_BYTES = 16

_UNAMBIGUOUS = {type(None), int, str, DType, Quantization}
_IMMUTABLE = (int, str, range, Enum, np.dtype)
_kept: OrderedDict[Hashable, Definition] = OrderedDict()
_passing: ContextVar[dict[Hashable, Definition] | None] = ContextVar("definitions", default=None)


class Definition:
    """In `arguments`, each input is a place in `types`. `key` spells out all three, if it can."""

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        types: Sequence[TensorType],
        key: Hashable | None,
    ) -> None:
        self.operator, self.arguments, self._key = operator, arguments, key
        self.placeholders = [Tensor(*each) for each in types]
        self.results = operator.define(
            with_inputs(operator, arguments, self.placeholders.__getitem__)
        )
        self.types = [TensorType(r.known_shape, r.dtype, r.quantization) for r in self.results]
        self.body = Body([(operator.name, self.results)], self.results, serves_any_size=False)
        sized = (each for each in self.body.tensors if each.is_sized)
        self.layouts = {(each.known_shape, each.dtype.size) for each in sized if is_computed(each)}
        """The shape and element size of each result, and of each tensor on the way to them."""

    @functools.cached_property
    def digest(self) -> bytes:
        """The same when it is defined again, so folded weights are found without keeping it."""
        spelled = repr(self._key).encode() if self._key else os.urandom(DIGEST_BYTES)
        return hashlib.blake2b(spelled, digest_size=DIGEST_BYTES).digest()

    @functools.cached_property
    def access(self) -> Access:
        return analyse(self.placeholders, self.body)

    @functools.cached_property
    def form(self) -> Form:
        return Form(self.placeholders, self.results)


def define(
    operator: AnyOperator, arguments: Mapping[str, Any], types: tuple[TensorType, ...]
) -> Definition:
    """Repeated layers, rewritten nodes and the treatment of weights are all defined only once."""
    try:
        key = operator.serial, *arguments, _spelling(tuple(arguments.values())), types
    except TypeError:
        return Definition(operator, arguments, types, None)
    passing = _passing.get()
    if passing and (found := passing.get(key)):
        return found
    if found := _kept.get(key):
        with suppress(KeyError):  # Another thread may have just dropped it.
            _kept.move_to_end(key)
        return found
    found = Definition(operator, arguments, types, key)
    if passing is not None:
        return passing.setdefault(key, found)
    found = _kept.setdefault(key, found)
    if len(_kept) > MOST_DEFINITIONS:
        _kept.popitem(last=False)
    return found


@contextmanager
def defined_in_passing() -> Iterator[None]:
    """New definitions are shared only within. Those for one shape of many are of no use later."""
    token = _passing.set({})
    try:
        yield
    finally:
        _passing.reset(token)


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
