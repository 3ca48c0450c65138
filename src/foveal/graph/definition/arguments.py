"""An operator's arguments by name: mapping their inputs, and spelling them out as a key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from foveal.core.dtypes import DType
from foveal.core.quantization import Quantization
from foveal.ir.shapes import Dim
from foveal.ops.definition import AnyOperator

_UNAMBIGUOUS = {type(None), int, str, DType, Quantization}
_IMMUTABLE = (int, str, range, Enum, np.dtype)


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


def spelling(argument: Any) -> tuple[object, ...]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0.

    It raises `TypeError` for an argument that might change later.
    """
    if isinstance(argument, tuple):
        return type(argument), *[x if type(x) in _UNAMBIGUOUS else spelling(x) for x in argument]
    if isinstance(argument, Dim):
        return Dim, argument.formula
    if isinstance(argument, float):
        return type(argument), argument.hex()
    if isinstance(argument, _IMMUTABLE):
        return type(argument), argument
    raise TypeError
