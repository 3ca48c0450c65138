"""Takes the inputs of a run as ONNX Runtime does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.types import TensorSpec
from foveal.interop.errors import BadCallError, BadValueError
from foveal.interop.onnxruntime.errors import InvalidArgument
from foveal.interop.onnxruntime.values import OrtValue


class FeedConverter:
    """Checks the names in a feed, and converts its values to the arrays that a model takes."""

    def __init__(self, required: Sequence[TensorSpec], optional: Sequence[TensorSpec]) -> None:
        self._required = {spec.name: spec for spec in required}
        self._specs = self._required | {spec.name: spec for spec in optional}
        self._takes_arrays_as_given = all(spec.shape or not spec.has_rank for spec in required)

    def arrays_of(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arrays of a feed, by name. The model itself checks their types and shapes."""
        names = self._required.keys()
        is_ready = self._takes_arrays_as_given and type(feed) is dict and feed.keys() == names
        if is_ready and set(map(type, feed.values())) == {np.ndarray}:
            return feed
        if not names <= feed.keys() <= self._specs.keys():
            error = InvalidArgument if names <= feed.keys() else BadValueError
            raise error(f"the model's inputs are {list(names)}, not {list(feed)}")
        return {name: _array_for(self._specs[name], given) for name, given in feed.items()}


def _array_for(spec: TensorSpec, given: Any) -> Any:
    """A value as an array. A list takes the input's type, and a lone element may be a scalar."""
    if isinstance(given, OrtValue):
        given = given.array
    elif isinstance(given, list):
        try:
            given = np.array(given, spec.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise BadCallError(f"input {spec.name!r} must hold {spec.dtype}: {error}") from None
    if (
        spec.has_rank
        and not spec.shape
        and isinstance(given, np.ndarray | DeviceArray)
        and given.size == 1
    ):
        return given.reshape(())
    return given
