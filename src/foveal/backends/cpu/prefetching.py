"""Fetches the next panel of weights from memory while the tiles of this one are multiplied."""

from __future__ import annotations

import dataclasses

from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.lowering.axes import ceil_divide
from foveal.backends.lowering.contraction import Tiled
from foveal.backends.lowering.stages import is_constant
from foveal.ir.expr import Load, Op, Reduce
from foveal.ir.index import as_index, ravel, stride, volume
from foveal.ir.traverse import find, likely, replace

PREFETCHING = "prefetching"
"""Its first operand, a load. The second says how many elements after that to ask the cache for."""

FEWEST_BYTES = 2**16
"""Smaller weights are mostly in cache from the run before."""


def with_prefetching(tiled: Tiled) -> Tiled:
    """For tiles that visit a panel one after the other. Each fetches its share of the next."""
    tiles = likely(tiled.row_block.extent)
    for total in find(Reduce, tiled.writes[0].value):
        extents = [axis.extent for axis in total.axes]
        for weights in find(Load, total.term):
            step = stride(weights.args[0], total.axes[-1])
            is_large = is_constant(weights.tensor) and weights.tensor.nbytes >= FEWEST_BYTES
            if not step or not is_large or step * weights.dtype.size > tiles * CACHE_LINE:
                continue
            done, steps = ravel(total.axes, extents), as_index(volume(extents))
            fetched = (tiled.row_block * steps + done) * ceil_divide(step, tiles)
            hinted = Op(PREFETCHING, (weights, (steps - done) * step + fetched), weights.dtype)
            first, *others = tiled.writes
            value = replace(first.value, {total: replace(total, {weights: hinted})})
            return dataclasses.replace(
                tiled, writes=[dataclasses.replace(first, value=value), *others]
            )
    return tiled
