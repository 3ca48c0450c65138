"""What the annotation of an operator's parameter says about its argument."""

from __future__ import annotations

import inspect
import re
from enum import Enum
from typing import TypeAlias

from foveal.ir.tensor import Tensor

Image: TypeAlias = Tensor
Rows: TypeAlias = Tensor
Scalar: TypeAlias = Tensor

WEIGHT_NAMES = frozenset({"weights", "bias", "gamma", "beta", "mean", "variance"})
"""A network's operator calls its layer's learned tensors by these names."""


class Role(Enum):
    IMAGE = "Image"
    """An input whose height, width and row pitch are run-time values."""
    ROWS = "Rows"
    """An input whose first extent is a run-time value, such as a list of points."""
    SCALAR = "Scalar"
    """One float32, given at run time. The definition reads it as `scalar[()]`."""
    TENSOR = "Tensor"
    """An input whose whole shape is known at compile time."""
    EXTENT = "Extent"
    """A natural number given at run time, such as the width of a result."""
    ATTRIBUTE = ""
    """Anything else: it is compiled into the kernel."""

    @property
    def is_input(self) -> bool:
        return self not in (Role.EXTENT, Role.ATTRIBUTE)

    @property
    def run_time_axes(self) -> int:
        return {Role.IMAGE: 2, Role.ROWS: 1}.get(self, 0)


def roles_of(signature: inspect.Signature) -> dict[str, Role]:
    def role(annotation: object) -> Role:
        words = re.findall(r"\w+", str(annotation))
        return next((each for each in Role if each.value in words), Role.ATTRIBUTE)

    return {name: role(parameter.annotation) for name, parameter in signature.parameters.items()}
