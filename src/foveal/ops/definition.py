"""The `@operator` decorator, which turns a function of tensors into a kind of graph node."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Generic, ParamSpec, TypeVar

from foveal.core.errors import InputError
from foveal.ir.tensor import Tensor, stage
from foveal.ir.traverse import is_computed
from foveal.ops.roles import WEIGHT_NAMES, Role, roles_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", bound=Tensor | tuple[Tensor, ...])

_serials = itertools.count()


class Operator(Generic[Parameters, Result]):
    """One definition, from which come the result's type, its reference value and its kernels.

    The annotation of each parameter gives its `Role`.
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
        """Tells it from other operators of the same name."""
        self.signature = inspect.signature(definition)
        self.roles = roles_of(self.signature)
        self.tensor_parameters = tuple(name for name, role in self.roles.items() if role.is_input)
        annotations = {name: str(p.annotation) for name, p in self.signature.parameters.items()}
        self.sequence_parameters = {
            n for n in self.tensor_parameters if "Sequence" in annotations[n]
        }
        self.attributes = tuple(name for name in self.roles if name not in self.tensor_parameters)
        self.plain_tensors = {
            name for name in self.tensor_parameters if self.roles[name] is not Role.SCALAR
        } - self.sequence_parameters
        """The parameters that take one tensor, as it is."""
        self.takes_any_size = not {Role.IMAGE, Role.ROWS}.isdisjoint(self.roles.values())
        """Whether one kernel serves every size. Its definition then sees run-time extents."""
        self.weight_parameters = WEIGHT_NAMES.intersection(
            () if self.takes_any_size else self.tensor_parameters
        )
        self._defaults = functools.cache(self._check_call)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """Uses this operator within the definition of another."""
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
        return errors_named(self.name)

    def __repr__(self) -> str:
        return self.name


class errors_named(AbstractContextManager[None]):  # noqa: N801
    """A class, like `suppress`, because a generator would be much of the cost of a node."""

    def __init__(self, call: str) -> None:
        self._call = call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self._call}: {error}") from None


def _copy_of(tensor: Tensor) -> Tensor:
    return stage(tensor.shape, lambda *position: tensor[position], tensor.quantization)


AnyOperator = Operator[..., Any]


def operator(definition: Callable[Parameters, Result]) -> Operator[Parameters, Result]:
    return Operator(definition)


def pointwise_operator(definition: Callable[Parameters, Result]) -> Operator[Parameters, Result]:
    """An operator that broadcasts its inputs and treats every axis alike, whatever their shapes."""
    return Operator(definition, is_pointwise=True)
