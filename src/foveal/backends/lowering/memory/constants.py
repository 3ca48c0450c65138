"""Packed weights and other constants, made once for all the programs that read the same."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from foveal.backends.lowering.stages import inline_cheap
from foveal.core.arrays import aligned_bytes, place_of
from foveal.core.dtypes import Array, dense
from foveal.core.mapped_weights import release_pages
from foveal.core.weak import WeakKeys, WeakValues
from foveal.ir.evaluate import as_view, evaluate, evaluate_all
from foveal.ir.expr import Axis, Load, Reduce
from foveal.ir.index import as_index, known
from foveal.ir.printer import Printer
from foveal.ir.tensor import ConstTensor, Stage, Tensor, const_tensor, load, stage_over
from foveal.ir.traverse import find, rewrite, substitute, tensors_read, upstream

Held = TypeVar("Held")

LARGEST_COMPARED_BYTES = 4096
"""The size up to which a constant is known by its contents, and beyond which by its address."""

SLAB_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class PackedConstant(Generic[Held]):
    """A constant's contents, where a back end's kernels can read them."""

    contents: Held
    sources: list[Array]
    """The arrays that it was made from. While they live, no other can take their addresses."""


class ConstantPool(Generic[Held]):
    """A back end's constants, each evaluated once and freed when no program uses it.

    `hold` puts an array where that back end's kernels can read it.
    """

    def __init__(self, hold: Callable[[Array], Held]) -> None:
        self._hold, self._making = hold, threading.Lock()
        self._known: WeakValues[Hashable, PackedConstant[Held]] = WeakValues()
        self._by_tensor: WeakKeys[Tensor, PackedConstant[Held]] = WeakKeys()

    def of(self, tensor: Tensor) -> PackedConstant[Held]:
        """The contents of a constant tensor, or of a stage that reads only such."""
        found = self._by_tensor.get(tensor)
        return found or self._by_tensor.setdefault(tensor, self._with_contents_of(tensor))

    def _with_contents_of(self, tensor: Tensor) -> PackedConstant[Held]:
        printer, parts = Printer(), list(upstream(tensor))
        key = tuple(
            (printer.name(part), _identity(part))
            if isinstance(part, ConstTensor)
            else printer.definition(part)
            for part in parts
        )
        with self._making:
            found = self._known.get(key)
            if found is None:
                arrays: dict[Tensor, Array] = {
                    t: t.data for t in parts if isinstance(t, ConstTensor)
                }
                view, sources = as_view(tensor, arrays), list(arrays.values())
                contents = self._hold(_evaluated(tensor) if view is None else dense(view))
                found = self._known.setdefault(key, PackedConstant(contents, sources))
                for source in sources:
                    release_pages(source)
            return found


def _evaluated(tensor: Tensor) -> Array:
    """A constant's contents. Large ones are filled in slabs, to keep NumPy's temporaries small."""
    if type(tensor) is not Stage or tensor.size == 1:
        return evaluate(tensor)
    loops = find(Reduce, tensor.body)
    work = tensor.nbytes * math.prod(known(axis.extent) for each in loops for axis in each.axes)
    if work <= SLAB_BYTES:
        return evaluate(tensor)
    # What a large sum reads, such as decoded weights, is never held whole.
    body = inline_cheap(tensor.body) if loops else tensor.body
    sources = tensors_read(body)
    evaluated = dict(zip(sources, map(const_tensor, evaluate_all(sources)), strict=True))
    body = rewrite(
        body,
        lambda node: (
            load(evaluated[node.tensor], node.args, node.dtype) if isinstance(node, Load) else None
        ),
    )
    outer, *inner = (axis for axis in tensor.axes if axis.extent != 1)
    count = known(outer.extent)
    result = aligned_bytes(tensor.nbytes).view(tensor.dtype.numpy)
    rows, step = result.reshape(count, -1), max(SLAB_BYTES * count // work, 1)
    for start in range(0, count, step):
        slab, row = rows[start : start + step], Axis(min(step, count - start))
        element = substitute(body, {outer: start + as_index(row)})
        slab[...] = evaluate(stage_over([row, *inner], element)).reshape(slab.shape)
    return result.reshape(tensor.known_shape)


def _identity(part: ConstTensor) -> Hashable:
    is_small = part.data.nbytes <= LARGEST_COMPARED_BYTES
    return part.shape, part.dtype, part.data.tobytes() if is_small else place_of(part.data)
