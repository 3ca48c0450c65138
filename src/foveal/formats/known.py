"""The contents of inputs that decide shapes, axes or branches."""

from __future__ import annotations

from foveal.core.dtypes import Array
from foveal.core.errors import UnsupportedError
from foveal.graph.graph import Value


def contents(name: str, value: Value) -> Array:
    if not value.is_constant:
        raise UnsupportedError(f"{name} must not depend on the values of the model's inputs")
    return value.data
