"""Outputs as they are: summarised, or with all their values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.cli.inputs.text_tensors import as_text
from foveal.cli.status import FlagError
from foveal.core.dtypes import Array
from foveal.runtime.reports.plan import as_table

if TYPE_CHECKING:
    from PIL.Image import Image

_FEW = 8
"""The most values that are listed rather than summarised."""


@dataclass(frozen=True)
class RawOutputs:
    """The outputs that are not recognised, or are asked for as they are."""

    arrays: Mapping[str, Array]
    in_full: bool

    def lines(self) -> list[str]:
        if self.in_full:
            return [as_text(name, array) for name, array in self.arrays.items()]
        return as_table([(n, type_of(array), _summary(array)) for n, array in self.arrays.items()])

    def brief(self) -> str:
        return "; ".join(" ".join(line.split()) for line in self.lines())

    def record(self) -> dict[str, Any]:
        return {"outputs": [record_of(n, array, self.in_full) for n, array in self.arrays.items()]}

    def draw(self, picture: Image) -> None:
        raise FlagError("only classes, objects and segments can be drawn; --save keeps any output")


def type_of(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def record_of(name: str, array: Array, in_full: bool) -> dict[str, Any]:
    record = {"name": name, "dtype": str(array.dtype), "shape": array.shape, **_statistics(array)}
    return {**record, "values": array} if in_full or array.size <= _FEW else record


def _statistics(array: Array) -> dict[str, Any]:
    """The least, the greatest and the mean of the finite values, and how many are not finite."""
    finite = array[np.isfinite(array)]
    if not finite.size:
        return {"not_finite": array.size}
    extremes = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(dtype=np.float64)}
    return extremes | ({"not_finite": lost} if (lost := array.size - finite.size) else {})


def _summary(array: Array) -> str:
    if array.size <= _FEW:
        return " ".join(map(_short, array.ravel()))
    return ", ".join(f"{k.replace('_', ' ')} {_short(v)}" for k, v in _statistics(array).items())


def _short(number: Any) -> str:
    return f"{number:.5g}" if isinstance(number, np.floating) else str(number)
