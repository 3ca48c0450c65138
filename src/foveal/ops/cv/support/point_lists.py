"""Lists of pixels, whose length depends on the data."""

from __future__ import annotations

from foveal.ir.primitives import Compaction
from foveal.ir.tensor import Tensor
from foveal.ops.definition import operator
from foveal.ops.roles import Extent, Image


@operator
def list_nonzero(x: Image, capacity: Extent) -> Tensor:
    """The positions and values of the pixels that are not zero, as a `Compaction` lays them out."""
    return Compaction.of(x, capacity)
