"""Prefetches what a kernel reads next: a GEMM's next panel of weights, or an image's next row."""

from __future__ import annotations

import dataclasses

from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.lowering.gemm.contraction import MicroKernel, Panels
from foveal.backends.lowering.loops.axes import ceil_divide
from foveal.backends.lowering.loops.vectors import first_offset
from foveal.backends.lowering.loops.writes import Writes, expressions_of, transformed
from foveal.backends.lowering.stages import is_constant
from foveal.core.dtypes import INDEX
from foveal.ir.arithmetic import minimum
from foveal.ir.expr import Expr, Load, Op, Reduce
from foveal.ir.index import as_index, ravel, split, stride, volume
from foveal.ir.operations import ANY, Operation, declare
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import find, replace

PREFETCHING = declare(Operation("prefetching", (ANY, INDEX), ANY))
"""A load, with a hint to fetch what lies as many elements after it as the second operand says."""

FEWEST_BYTES = 2**16
"""The smallest weights worth prefetching. Smaller ones are mostly in cache from the run before."""

BYTES_AHEAD = 4096
"""How far ahead narrow weights are fetched: more than arrives while memory answers a request."""


def with_streams_fetched(value: Expr, panels: Panels) -> Expr:
    """The value, with each load from packed panels fetching what lies some way after it.

    Panels lie end to end, so the next one's start arrives during the end of this one.
    """
    prefetched = {
        access: Op(PREFETCHING, (access, as_index(BYTES_AHEAD // access.dtype.size)), access.dtype)
        for access in find(Load, value)
        if panels.block in access.free and is_constant(access.tensor)
        if access.tensor.nbytes >= BYTES_AHEAD
    }
    return replace(value, prefetched)


def with_prefetching(tiled: MicroKernel, tiles: int) -> MicroKernel:
    """The micro-kernel, with each tile of a panel prefetching its share of the next panel.

    The tiles of one panel must run one after the other. It usually has so many `tiles`.
    """
    for total in find(Reduce, tiled.sums[0]):
        extents = [axis.extent for axis in total.axes]
        for weights in find(Load, total.term):
            step = stride(weights.args[0], total.axes[-1])
            is_large = is_constant(weights.tensor) and weights.tensor.nbytes >= FEWEST_BYTES
            if not step or not is_large or step * weights.dtype.size > tiles * CACHE_LINE:
                continue
            done, steps = ravel(total.axes, extents), as_index(volume(extents))
            # More tiles than were expected must not run on into later panels.
            fetched = (minimum(tiled.row_block, tiles - 1) * steps + done) * ceil_divide(
                step, tiles
            )
            prefetched = Op(PREFETCHING, (weights, (steps - done) * step + fetched), weights.dtype)
            first, *others = tiled.sums
            first = replace(first, {total: replace(total, {weights: prefetched})})
            return dataclasses.replace(tiled, sums=[first, *others])
    return tiled


def with_next_rows_fetched(writes: Writes) -> Writes:
    """The writes, prefetching the next row of each image of which they read just one.

    The pipeline's other loop nests then run while that row arrives.
    """
    starts: dict[Tensor, dict[Load, Expr]] = {}
    for access in find(Load, *expressions_of(writes)):
        start = first_offset(access)
        if access.lanes > 1 and start is not None:
            starts.setdefault(access.tensor, {})[access] = start
    prefetched: dict[Load, Expr] = {}
    for image, loads in starts.items():
        constants = {access: split(start)[1] for access, start in loads.items()}
        rows = {loads[access] - constant for access, constant in constants.items()}
        if (pitch := image.pitch) is not None and len(rows) == 1:
            least = min(constants.values())
            lines = {(n - least) * image.dtype.size // CACHE_LINE: a for a, n in constants.items()}
            prefetched.update((a, Op(PREFETCHING, (a, pitch), a.dtype)) for a in lines.values())
    return transformed(writes, lambda expr: replace(expr, prefetched))
