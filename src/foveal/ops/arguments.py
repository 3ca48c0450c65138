"""Checks of operators' arguments. Each failure names the argument and what it accepts."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from foveal.core.dtypes import INT32
from foveal.core.errors import InputError
from foveal.core.symbols import SymbolicInteger

if TYPE_CHECKING:  # Options are checked with these, and a warm start imports no more.
    from foveal.ir.tensor import Tensor

Pair: TypeAlias = int | Sequence[int]
"""One number for both axes of an image, or (rows, columns)."""

Axes: TypeAlias = int | Sequence[int] | None
"""One axis, several, or `None` for all. Negative axes count from the end."""

Choice = TypeVar("Choice")


def require(condition: object, message: str) -> None:
    """Raises an `InputError` with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def require_rank(name: str, tensor: Tensor, layout: str) -> None:
    """Raises unless `tensor` has the axes that `layout` names, as in "rows x columns"."""
    require(
        tensor.rank == len(layout.split(" x ")),
        f"{name} must be {layout}, but its shape is {tensor.shape}",
    )


def require_plain(name: str, tensor: Tensor) -> None:
    """Raises if `tensor` is quantized."""
    require(tensor.quantization is None, f"{name} must not be quantized; dequantize it first")


def one_of(name: str, value: Any, choices: Collection[Choice]) -> Choice:
    """The member of `choices` that equals `value`."""
    for choice in choices:
        if isinstance(value, Hashable) and value == choice:
            return choice
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def flag(name: str, value: Any) -> bool:
    return one_of(name, value, (True, False))


def number(name: str, value: Any) -> float:
    """A real argument as a float."""
    require(isinstance(value, numbers.Real), f"{name} must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is too large") from None


def exact_number(name: str, value: Any) -> float:
    """A real argument, as an integer if it is one, since a float would round the largest."""
    rounded = number(name, value)
    return int(value) if isinstance(value, numbers.Integral) else rounded


def integer(name: str, value: Any, least: int | None = None) -> int:
    """A whole-number argument as an `int`. This fixes a symbolic dimension; `size` does not."""
    if not isinstance(value, (int, numbers.Integral)):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if least is not None and value < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    return int(value)


def is_listed(value: Any) -> bool:
    """Whether an argument is a tuple, list, range or array of values, and not a single one."""
    return isinstance(value, tuple | list | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def integers(name: str, value: Any, least: int | None = None) -> tuple[int, ...]:
    """One whole number or several, as a tuple."""
    return tuple(integer(name, each, least) for each in (value if is_listed(value) else [value]))


def size(name: str, value: Any, least: int | None = None) -> int:
    """A whole-number argument. Unlike with `integer`, a symbolic dimension stays symbolic."""
    if not isinstance(value, SymbolicInteger):
        return integer(name, value, least)
    require(least is None or value >= least, f"{name} must be at least {least}, not {value}")
    return value


def sizes(name: str, value: Any, least: int | None = None) -> tuple[int, ...]:
    """One `size` or several, as a tuple."""
    return tuple(size(name, each, least) for each in (value if is_listed(value) else [value]))


def pair(name: str, value: Any, least: int | None = 1) -> tuple[int, int]:
    """A `Pair` as (rows, columns)."""
    values = integers(name, value, least)
    require(len(values) in (1, 2), f"{name} must be one number or two, not {value!r}")
    require(INT32.holds(min(values), max(values)), f"{name} is too large")
    return values[0], values[-1]


def counted_from_front(axes: Sequence[int], rank: int) -> list[int]:
    """The axes as numbers from 0 to `rank` - 1. Negative ones count from the end."""
    require(all(-rank <= axis < rank for axis in axes), f"axes {axes} do not fit a rank of {rank}")
    return [axis % rank for axis in axes]


def axis_of(tensor: Tensor, axis: Any, name: str = "axis") -> int:
    """An axis of `tensor`, counted from the front."""
    chosen = integer(name, axis)
    require(
        -tensor.rank <= chosen < tensor.rank,
        f"{name} {chosen} is out of range for shape {tensor.shape}",
    )
    return chosen % tensor.rank


def axes_of(tensor: Tensor, axes: Axes, name: str = "axes") -> tuple[int, ...]:
    """Distinct axes of `tensor`, counted from the front. `None` means all of them."""
    if axes is None:
        return tuple(range(tensor.rank))
    chosen = tuple(axis_of(tensor, axis, name) for axis in integers(name, axes))
    require(len(set(chosen)) == len(chosen), f"{name} {axes} names an axis twice")
    return chosen
