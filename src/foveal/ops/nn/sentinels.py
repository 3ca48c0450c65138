"""The operator that makes an axis non-empty."""

from __future__ import annotations

from foveal.ir.tensor import Tensor, stage
from foveal.ops.definition import operator
from foveal.ops.indexing import joined, with_index


@operator
def append_sentinel(x: Tensor, number: Tensor, axis: int) -> Tensor:
    """`x` with one more entry along `axis`, which is exempt from checks of indices."""
    entry = stage(with_index(x.shape, axis, 1), lambda *_: number[()])
    return joined([x, entry], axis, x.quantization)
