"""Operators of one's own: a few lines of Python, which compile and fuse like the rest."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from foveal.cache.keys import name_for
from foveal.core.dtypes import DTypeLike, as_array
from foveal.core.errors import InputError
from foveal.graph.build import make_node, plain_attribute
from foveal.graph.graph import Node
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import Pair, pair, require
from foveal.ops.cv.custom.operators import RunTimeArgument, UserCall, custom_operator
from foveal.ops.cv.support.borders import Border, BorderValue
from foveal.ops.cv.support.pixels import Overflow
from foveal.runtime.api.direct import Direct
from foveal.runtime.guards import Observer, observer_of

UserFunction: TypeAlias = Callable[..., Any]

_COMPILED_IN = (bool, str, type(None), Enum)
_INTEGER_RANGES = [(each, np.iinfo(each).max) for each in (np.int16, np.int32, np.int64)]


class _Custom(Direct):
    """A user's function of samples as a direct call.

    `options` are the keywords that the function gains, with their defaults.
    """

    wrapped_attributes = ("_callback",)

    def __init__(
        self, function: UserFunction, size: tuple[int, int] | None, options: Mapping[str, Any]
    ) -> None:
        require(callable(function), f"an operator is made from a function, not {function!r:.60}")
        self._name = name = getattr(function, "__name__", type(function).__name__)
        try:
            self._signature, self._options = inspect.signature(function), options
        except ValueError:
            raise InputError(f"{name}: its parameters are unknown; wrap it in a lambda") from None
        for reserved in (*options, "out"):
            require(
                reserved not in self._signature.parameters,
                f"{name}: the operator takes {reserved}= itself, so rename that parameter",
            )
        self._operator = custom_operator(function, name, size)

        def add_node(*args: Any, **kwargs: Any) -> Traced | tuple[Traced, ...]:
            return self._add_node(args, kwargs)

        add_node.__name__ = add_node.__qualname__ = name
        add_node.__doc__, add_node.__module__ = function.__doc__, function.__module__
        super().__init__(add_node)
        self._callback = function

    def _observer(self, guarded: list[Any]) -> Observer:
        return observer_of(self._callback, guarded, self._weights.is_constant)

    def _prepared(self, key: int | str, given: Any) -> Any:
        """An argument with its numbers as arrays, which makes them run-time values."""
        if key in self._options:
            return plain_attribute(str(key), given)
        if isinstance(given, int) and not isinstance(given, _COMPILED_IN):
            # The narrower its type, the narrower the arithmetic that is certain not to overflow.
            dtype = next((each for each, most in _INTEGER_RANGES if abs(given) <= most), None)
            require(dtype, f"{self._name}: the integer given for argument {key!r} is too large")
            return np.array(given, dtype)
        if isinstance(given, float):
            return np.array(given, np.float32)
        if isinstance(given, list | tuple):
            return self._packed(key, given)
        if isinstance(given, np.ndarray | np.generic) and given.ndim < 2:
            return np.asarray(given, np.float32 if given.dtype.kind == "f" else None)
        return given

    def _packed(self, key: int | str, given: Sequence[Any]) -> Any:
        numbers = as_array(f"{self._name}: argument {key!r}", given)
        require(numbers.ndim == 1, f"{self._name}: argument {key!r} must be a flat list of numbers")
        if numbers.dtype.kind == "f" or not numbers.size:
            return numbers.astype(np.float32)
        largest = max(-int(numbers.min()), int(numbers.max()))
        return numbers.astype(self._prepared(key, largest).dtype)

    def _add_node(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Traced | tuple[Traced, ...]:
        options = {name: kwargs.pop(name, default) for name, default in self._options.items()}
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{self._name}: {error}") from None
        images: list[Traced] = []
        numbers: list[Traced] = []

        def placeholder(name: str, given: Any) -> Any:
            if isinstance(given, _COMPILED_IN):
                return given
            require(
                isinstance(given, Traced),
                f"{self._name}: {name} must be an image, a number, a list of numbers, a string, "
                f"a bool or None, not {given!r:.60}",
            )
            tensors = images if given.ndim > 1 else numbers
            tensors.append(given)
            return RunTimeArgument(name, tensors is images, len(tensors) - 1)

        call = UserCall(
            tuple(placeholder(self._name_at(place), given) for place, given in enumerate(args)),
            {name: placeholder(name, given) for name, given in kwargs.items()},
        )
        node = make_node(self._operator, images, numbers, call, **options)
        meaning = _meaning_of(node)
        # The compiler calls the function again, and keeps what it gets under the call's name.
        node = node.changed(call=dataclasses.replace(call, meaning=meaning))
        require(
            _meaning_of(node) == meaning,
            f"{self._name}: the function computes something else each time that it is called; "
            "pass what varies as an argument",
        )
        results = tuple(map(Traced, node.outputs))
        return results[0] if len(results) == 1 else results

    def _name_at(self, place: int) -> str:
        parameters = self._signature.parameters.values()
        named = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        return named[place] if place < len(named) else f"argument {place}"


def _meaning_of(node: Node) -> str:
    """A digest of what the node computes, which is the same for images of every size."""
    stages = node.definition.instance().polymorphic.stages
    return name_for(stages.structure, [table.data.tobytes() for table in stages.constants])


def pointwise(
    function: UserFunction | None = None,
    /,
    *,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    overflow: Overflow = "saturate",
) -> Any:
    """Makes an operator of a function that sees each image as its `Sample` at one pixel.

    The operator also takes `out=` and these keywords, whose values here become its defaults.
    """
    options = {"dtype": dtype, "overflow": overflow}
    return _decorated(function, None, options)


def stencil(
    function: UserFunction | None = None,
    /,
    *,
    size: Pair = 3,
    border: Border = "reflect101",
    border_value: BorderValue = 0,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    overflow: Overflow = "saturate",
) -> Any:
    """Makes an operator of a function that sees each image as a `Window` around one pixel.

    The operator also takes `out=` and the keywords after `size`, whose values here become its
    defaults.
    """
    options = {"border": border, "border_value": border_value, "dtype": dtype, "overflow": overflow}
    return _decorated(function, pair("size", size), options)


def _decorated(
    function: UserFunction | None, size: tuple[int, int] | None, options: Mapping[str, Any]
) -> Direct | Callable[[UserFunction], Direct]:
    if function is None:
        return lambda later: _Custom(later, size, options)
    return _Custom(function, size, options)
