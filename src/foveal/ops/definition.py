"""The `@operator` decorator, which turns a function of tensors into a kind of graph node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

from foveal.core.errors import InputError
from foveal.ir.tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", bound=Tensor | tuple[Tensor, ...])


class Operator(Generic[Parameters, Result]):
    """One definition, from which come the result's type, its reference value and its kernels.

    Parameters whose annotation mentions `Tensor` are the node's inputs; the others are attributes.
    """

    def __init__(self, definition: Callable[Parameters, Result], *, is_pointwise: bool) -> None:
        self.definition = definition
        self.is_pointwise = is_pointwise
        self.name = definition.__name__
        self.signature = inspect.signature(definition)
        self.tensor_parameters = tuple(
            name
            for name, parameter in self.signature.parameters.items()
            if "Tensor" in str(parameter.annotation)
        )

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """Uses this operator within the definition of another."""
        return self.definition(*args, **kwargs)

    def bind(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def define(self, arguments: Mapping[str, Any]) -> tuple[Tensor, ...]:
        """The results, for arguments whose inputs are tensors of the IR."""
        definition: Callable[..., Tensor | tuple[Tensor, ...]] = self.definition
        with self.named_in_errors():
            results = definition(**arguments)
        return results if isinstance(results, tuple) else (results,)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def __repr__(self) -> str:
        return self.name


AnyOperator = Operator[..., Any]


def operator(definition: Callable[Parameters, Result]) -> Operator[Parameters, Result]:
    return Operator(definition, is_pointwise=False)


def pointwise_operator(definition: Callable[Parameters, Result]) -> Operator[Parameters, Result]:
    """An operator that broadcasts its inputs and treats every axis alike, whatever their shapes."""
    return Operator(definition, is_pointwise=True)
