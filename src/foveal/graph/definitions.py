"""An operator's stages for given attributes and input types, shared by all nodes that are alike."""

from __future__ import annotations

import functools
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from foveal.core.dtypes import DType
from foveal.core.limits import limits_in_force, require_room
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.access import Access, analyse
from foveal.graph.body import Body
from foveal.graph.stages import Stages
from foveal.ir.shapes import Dim, ShapeSpace, is_symbolic, key_of, map_dims, simplified
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed
from foveal.ops.definition import AnyOperator

MOST_DEFINITIONS = 2048
DIGEST_BYTES = 16

_UNAMBIGUOUS = {type(None), int, str, DType, Quantization}
_IMMUTABLE = (int, str, range, Enum, np.dtype)


class Definition:
    """An operator's results, in terms of a placeholder for each of `types`.

    In `arguments`, each input is a place in `types`. `key` spells out the operator, its arguments
    and the types, unless the arguments may change.
    """

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        types: Sequence[TensorType],
        key: Hashable | None,
        space: ShapeSpace | None,
    ) -> None:
        self.operator, self.arguments, self._key = operator, arguments, key
        self._space, self._memo = space, dict[Hashable, Any]()
        self.is_symbolic = space is not None
        """Whether a `Dim` is among its arguments or the extents of its inputs."""
        self.placeholders = [Tensor(*each) for each in types]
        self.results = operator.define(
            with_inputs(operator, arguments, self.placeholders.__getitem__)
        )
        self.body = Body([(operator.name, self.results)], self.results, serves_any_size=False)
        self.types = [_type_of(each) for each in self.results]
        computed = map(_type_of, filter(is_computed, self.body.tensors))
        self._layouts = {_key_of(each): (each.shape, each.dtype.size) for each in computed}.values()
        """The shape and element size of each result, and of each tensor on the way to them."""

    def require_room(self) -> None:
        """Checks its tensors against the limits. For symbolic sizes that is slow, so done once."""
        memo = self._space.memo if self._space else self._memo
        if (key := (self.body, limits_in_force())) not in memo:
            for layout in self._layouts:
                require_room(*layout)
            memo[key] = None

    @property
    def access(self) -> Access:
        """The analysis relies on guards, so it is forgotten when a checkpoint rolls those back."""
        memo = self._space.memo if self._space else self._memo
        if self.body not in memo:
            memo[self.body] = analyse(self.placeholders, self.body)
        found: Access = memo[self.body]
        return found

    @functools.cached_property
    def stages(self) -> Stages:
        return Stages(self.placeholders, self.results)

    @functools.cached_property
    def digest(self) -> bytes:
        """The same when it is defined again, so folded weights are found without keeping it."""
        spelled = repr(self._key).encode() if self._key else os.urandom(DIGEST_BYTES)
        return hashlib.blake2b(spelled, digest_size=DIGEST_BYTES).digest()


def _type_of(tensor: Tensor) -> TensorType:
    shape: Any = tensor.shape
    return _simplified(TensorType(shape, tensor.dtype, tensor.quantization))


def _simplified(given: TensorType) -> TensorType:
    is_plain = not is_symbolic(given.shape)
    return given if is_plain else given._replace(shape=tuple(map(simplified, given.shape)))


def _key_of(given: TensorType) -> Hashable:
    return (*map(key_of, given.shape), *given[1:]) if is_symbolic(given.shape) else given


_recent: OrderedDict[Hashable, Definition] = OrderedDict()
"""Those without symbols that were used last. The others last as long as their trace."""


def define(
    operator: AnyOperator, arguments: Mapping[str, Any], types: Sequence[TensorType]
) -> Definition:
    """Repeated layers, rewritten nodes and the treatment of weights are all defined only once."""
    types, dims = list(map(_simplified, types)), list[Dim]()
    arguments = {name: map_dims(simplified, given) for name, given in arguments.items()}
    map_dims(dims.append, (*arguments.values(), *(each.shape for each in types)))
    space = dims[0].space if dims else None
    make = functools.partial(Definition, operator, arguments, types, space=space)
    try:
        key = (
            operator.serial,
            *arguments,
            _spelling(tuple(arguments.values())),
            *map(_key_of, types),
        )
    except TypeError:
        return make(None)
    if space:
        found: Definition = space.memo.get(key) or space.memo.setdefault(key, make(key))
        return found
    found = _recent.get(key) or _recent.setdefault(key, make(key))
    with suppress(KeyError):  # Another thread may have just dropped it.
        _recent.move_to_end(key)
    if len(_recent) > MOST_DEFINITIONS:
        _recent.popitem(last=False)
    return found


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
    if isinstance(argument, Dim):
        return Dim, argument.formula
    if isinstance(argument, float):
        return type(argument), argument.hex()
    if isinstance(argument, _IMMUTABLE):
        return type(argument), argument
    raise TypeError
