"""The `@operator` decorator, which turns a function of tensors into a kind of graph node."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Generic, ParamSpec, TypeVar

from foveal.core.errors import InputError
from foveal.core.forks import cached_without_lock
from foveal.ir.tensor import Tensor, stage
from foveal.ir.traverse import is_computed
from foveal.ops.roles import WEIGHT_NAMES, Parameter, Role, parameters_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", bound=Tensor | tuple[Tensor, ...])

_serials = itertools.count()


class Operator(Generic[Parameters, Result]):
    """A kind of graph node, defined by a function from tensors and attributes to stages.

    That one definition gives the result's type, its reference value and its kernels. The annotation
    of each parameter gives its `Role`. Annotations are read at first use, since a process uses few
    of the operators that it imports.
    """

    def __init__(
        self,
        definition: Callable[Parameters, Result],
        *,
        is_pointwise: bool = False,
    ) -> None:
        self.definition, self.is_pointwise = definition, is_pointwise
        self.name = definition.__name__
        self.serial = next(_serials)
        """A number that tells it from other operators of the same name."""
        self._defaults = functools.cache(self._check_call)

    @cached_without_lock
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)

    @cached_without_lock
    def parameters(self) -> dict[str, Parameter]:
        """The role of each parameter, and whether it takes a sequence, by name."""
        return parameters_of(self.definition)

    @cached_without_lock
    def roles(self) -> dict[str, Role]:
        return {name: each.role for name, each in self.parameters.items()}

    @cached_without_lock
    def tensor_parameters(self) -> tuple[str, ...]:
        """The names of the parameters that are inputs of a node."""
        return tuple(name for name, role in self.roles.items() if role.is_input)

    @cached_without_lock
    def attributes(self) -> tuple[str, ...]:
        """The names of the parameters that are not inputs."""
        return tuple(name for name, role in self.roles.items() if not role.is_input)

    @cached_without_lock
    def plain_tensors(self) -> set[str]:
        """The names of the parameters that take one tensor, and no sequence or scalar."""
        return {
            name
            for name, (role, is_sequence) in self.parameters.items()
            if role.is_input and role is not Role.SCALAR and not is_sequence
        }

    @cached_without_lock
    def takes_any_size(self) -> bool:
        """Whether it works on images or lists, so that one kernel serves every size."""
        return any(role.run_time_axes for role in self.roles.values())

    @cached_without_lock
    def weight_parameters(self) -> frozenset[str]:
        """The names of the inputs that hold a layer's learned tensors."""
        return WEIGHT_NAMES.intersection(() if self.takes_any_size else self.tensor_parameters)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """The definition's results, for use within the definition of another operator."""
        return self.definition(*args, **kwargs)

    def bind(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        bound = self._defaults(len(args), *kwargs).copy()
        bound.update(zip(self.roles, args, strict=False), **kwargs)
        return bound

    def _check_call(self, count: int, *names: str) -> dict[str, Any]:
        """Every parameter, in order, with the defaults of those that such a call leaves out."""
        try:
            bound = self.signature.bind(*range(count), **dict.fromkeys(names))
        except TypeError as error:
            raise InputError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def define(self, arguments: Mapping[str, Any]) -> tuple[Tensor, ...]:
        """The results, each a new tensor, for arguments whose inputs are tensors of the IR."""
        definition: Callable[..., Tensor | tuple[Tensor, ...]] = self.definition
        with self.named_in_errors():
            returned = definition(**arguments)
        given = [arguments[name] for name in self.tensor_parameters]
        taken = [t for each in given for t in (each if isinstance(each, tuple) else (each,))]
        results: list[Tensor] = []
        for result in returned if isinstance(returned, tuple) else (returned,):
            is_its_own = is_computed(result) and result not in (*taken, *results)
            results.append(result if is_its_own else _copy_of(result))
        return tuple(results)

    def named_in_errors(self) -> AbstractContextManager[None]:
        """A context that puts this operator's name before the message of an `InputError`."""
        return errors_named(self.name)

    def __repr__(self) -> str:
        return self.name


class errors_named(AbstractContextManager[None]):  # noqa: N801
    """A context that puts the name of a call before the message of an `InputError`.

    It is a class, like `suppress`, because a generator would be much of the cost of a node.
    """

    def __init__(self, call: str) -> None:
        self._call = call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self._call}: {error}") from None


def _copy_of(tensor: Tensor) -> Tensor:
    return stage(tensor.shape, lambda *position: tensor[position], tensor.quantization)


AnyOperator = Operator[..., Any]


def operator(definition: Callable[Parameters, Result]) -> Operator[Parameters, Result]:
    """The decorator that makes an `Operator` of a definition."""
    return Operator(definition)


def pointwise_operator(definition: Callable[Parameters, Result]) -> Operator[Parameters, Result]:
    """`operator`, for a definition that broadcasts its inputs and treats every axis alike."""
    return Operator(definition, is_pointwise=True)
