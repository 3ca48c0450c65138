"""The public face of an operator that takes coordinates, such as a matrix or a list of points."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.graph.tracing import Traced
from foveal.ops.definition import AnyOperator
from foveal.runtime.direct import Direct


class WithCoordinates(Direct):
    """Makes float32 of some parameters, on the host where it can: not every device has float64.

    A structured array with the fields `x` and `y`, as corner detectors return, becomes N x 2.
    """

    def __init__(self, operator: AnyOperator, *parameters: str) -> None:
        super().__init__(operator)
        self._operator = operator
        self._coordinates = {
            key: name for name in parameters for key in (name, self._names.index(name))
        }
        self._plain_array_places = self._plain_array_places.difference(self._coordinates)

    def _prepared(self, key: int | str, given: Any) -> Any:
        if key not in self._coordinates:
            return super()._prepared(key, given)
        if not isinstance(given, np.ndarray):
            given = super()._prepared(key, given)
        elif given.dtype.names:
            given = self._positions(self._coordinates[key], given)
        # What holds no real numbers passes through, for the operator to refuse.
        is_real = isinstance(given, np.ndarray | Traced) and given.dtype.kind in "iuf"
        return given.astype(np.float32) if is_real and given.dtype != np.float32 else given

    def _positions(self, name: str, records: Array) -> Array:
        fields = records.dtype.names or ()
        if "x" not in fields or "y" not in fields:
            raise InputError(f"{self._operator}: {name} must have the fields x and y, not {fields}")
        return np.stack([records["x"], records["y"]], axis=-1)
