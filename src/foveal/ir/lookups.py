"""Small tables that depend only on sizes, such as the weights with which an image is resized."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from foveal.core.limits import require_table
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import known
from foveal.ir.tensor import ConstTensor, Stage, Tensor, const_tensor, stage
from foveal.ir.traverse import tensors_read

_BYTES_PER_ENTRY = 128
"""The memory that filling one entry may take, as NumPy holds an array for each operation."""


class Lookup(Stage):
    """A lookup table whose contents depend on symbolic sizes. It is stored before it is read."""


def lookup(shape: Sequence[Extent], entry: Callable[..., Expr]) -> Tensor:
    """A table of `entry(*position)`, which is filled at once if no size is symbolic."""
    entries = stage(shape, entry)
    reads_constants = all(isinstance(each, ConstTensor) for each in tensors_read(entries.body))
    if not (entries.is_sized and entries.body.free.issubset(entries.axes) and reads_constants):
        return Lookup(entries.shape, entries.dtype, axes=entries.axes, body=entries.body)
    require_table(known(entries.size), _BYTES_PER_ENTRY)
    return const_tensor(evaluate(entries))
