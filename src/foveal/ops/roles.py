"""The annotations that give each parameter of an operator its role."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin

from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor

WEIGHT_NAMES = frozenset({"weights", "bias", "gamma", "beta", "mean", "variance"})
"""The names that a network's operators give to the parameters that hold learned tensors."""


class Role(Enum):
    """How an argument reaches a kernel. An annotation carries one as `Annotated` metadata."""

    IMAGE = auto()
    """An input whose height, width and row pitch are run-time values."""
    ROWS = auto()
    """An input whose first extent is a run-time value, such as a list of points."""
    SCALAR = auto()
    """One float32, given at run time. The definition reads it as `scalar[()]`."""
    CONDITION = auto()
    """An input that chooses between others, and so lends no type to a plain number beside it."""
    TENSOR = auto()
    """Any other input. This is the role of a plain `Tensor`."""
    EXTENT = auto()
    """A natural number given at run time, such as the width of a result."""
    ATTRIBUTE = auto()
    """Anything else: it is compiled into the kernel."""

    @property
    def is_input(self) -> bool:
        return self not in (Role.EXTENT, Role.ATTRIBUTE)

    @property
    def run_time_axes(self) -> int:
        return {Role.IMAGE: 2, Role.ROWS: 1}.get(self, 0)


Image: TypeAlias = Annotated[Tensor, Role.IMAGE]
Rows: TypeAlias = Annotated[Tensor, Role.ROWS]
Scalar: TypeAlias = Annotated[Tensor, Role.SCALAR]
Condition: TypeAlias = Annotated[Tensor, Role.CONDITION]
Extent: TypeAlias = Annotated[Expr | int, Role.EXTENT]


class Parameter(NamedTuple):
    """The role that an annotation gives to one parameter of an operator."""

    role: Role
    is_sequence: bool = False
    """Whether it is a sequence of arguments that have the role."""


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """The `Parameter` for each name. It evaluates the annotations, so call it only when needed."""
    given = inspect.signature(function, eval_str=True).parameters
    return {
        name: next(_marked(each.annotation), Parameter(Role.ATTRIBUTE))
        for name, each in given.items()
    }


def _marked(annotation: Any, *, is_sequence: bool = False) -> Iterator[Parameter]:
    """The roles within an annotation, such as `Image | None` or `Sequence[Tensor]`."""
    if annotation is Tensor:
        yield Parameter(Role.TENSOR, is_sequence)
    elif get_origin(annotation) is Annotated:
        marks = (each for each in annotation.__metadata__ if isinstance(each, Role))
        yield from (Parameter(role, is_sequence) for role in marks)
    else:
        for part in get_args(annotation):
            yield from _marked(part, is_sequence=is_sequence or get_origin(annotation) is Sequence)
