"""The public face of an operator: it traces inside `jit`, and runs at once outside."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from foveal.core.dtypes import as_array
from foveal.core.errors import InputError
from foveal.graph.build import make_node, plain_attribute
from foveal.graph.tracing import Traced
from foveal.ops.definition import Operator
from foveal.ops.roles import Role, roles_of
from foveal.runtime.jit import Arguments, Jitted
from foveal.runtime.structure import PLAIN_TYPES

# For the annotations of a function that `Direct` wraps, where they mean what an operator's do.
Image: TypeAlias = Traced
Rows: TypeAlias = Traced
Tensor: TypeAlias = Traced
Scalar: TypeAlias = Traced | float


def _adding_a_node(operator: Operator[..., Any]) -> Callable[..., Any]:
    @functools.wraps(operator.definition)
    def add_node(*args: Any, **kwargs: Any) -> Traced | tuple[Traced, ...]:
        results = tuple(map(Traced, make_node(operator, *args, **kwargs).outputs))
        return results[0] if len(results) == 1 else results

    return add_node


def _checking_its_call(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{function.__name__}: {error}") from None
        return function(*args, **kwargs)

    return checked


class Direct(Jitted):
    """Wraps an operator, or a function of operators. Annotations say what is a run-time value.

    Every call takes `out=`: an array, or a tuple of them, to hold the results.
    """

    def __init__(self, wrapped: Operator[..., Any] | Callable[..., Any]) -> None:
        is_operator = isinstance(wrapped, Operator)
        function = (
            _adding_a_node(wrapped)
            if isinstance(wrapped, Operator)
            else _checking_its_call(wrapped)
        )
        super().__init__(function, {})
        self._roles = roles_of(inspect.signature(function))
        self._names = tuple(self._roles)
        self._takes_weak_numbers = is_operator and not wrapped.takes_any_size  # type: ignore[union-attr]
        self._plain_array_places = frozenset(
            key
            for place, (name, role) in enumerate(self._roles.items())
            if role.is_input and role is not Role.SCALAR
            for key in (place, name)
        )

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        return self._call(self._arguments(args, kwargs), out)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        usual = self._plain_array_places
        prepared = [
            given if type(given) is np.ndarray and place in usual else self._prepared(place, given)
            for place, given in enumerate(args)
        ]
        return Arguments(
            prepared, {name: self._prepared(name, given) for name, given in kwargs.items()}
        )

    def _prepared(self, key: int | str, given: Any) -> Any:
        """Makes arrays of what is a run-time value, and plain Python of what is not."""
        name = self._names[key] if isinstance(key, int) and key < len(self._names) else key
        role = self._roles.get(str(name), Role.ATTRIBUTE)
        if role is Role.SCALAR and type(given) in (int, float):
            return np.array(given, np.float32) if abs(given) < 1e38 else given
        if type(given) in PLAIN_TYPES:
            return given
        try:
            if not role.is_input:
                return plain_attribute(str(name), given)
            if not self._takes_weak_numbers and _holds_only_numbers(given):
                return as_array(str(name), given)
        except InputError as error:
            raise InputError(f"{self._function.__name__}: {error}") from None
        return given


def _holds_only_numbers(given: Any) -> bool:
    """A matrix written as lists is one array; a list of planes is several."""
    return isinstance(given, list | tuple) and all(
        isinstance(item, int | float) or _holds_only_numbers(item) for item in given
    )
