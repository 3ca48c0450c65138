"""Descriptions of tensors, apart from their contents."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import DType
from foveal.core.quantization import Quantization


class TensorType(NamedTuple):
    """What the compiler knows of a tensor in a graph. An extent may be a symbolic `Dim`."""

    shape: tuple[int, ...]
    dtype: DType
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model. `None` in `shape` is an extent that the caller chooses."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    has_rank: bool = True
    """False where the file states no shape. Then `shape` is `()`, and any shape is admitted."""
    axis_names: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What the file calls each open axis, or nothing where it has no names."""

    @property
    def is_fixed(self) -> bool:
        """Whether it admits just one shape."""
        return self.has_rank and None not in self.shape

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape fits the declared one."""
        if shape == self.shape or not self.has_rank:
            return True
        return len(shape) == len(self.shape) and all(
            declared in (None, given) for declared, given in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        extents = ", ".join("?" if extent is None else str(extent) for extent in self.shape)
        return f"{self.dtype}[{extents if self.has_rank else '...'}]"
