"""Splits of attention's keys between work-groups, and the kernel that merges what each finds."""

from __future__ import annotations

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.work_items import kernel_over_items
from foveal.backends.lowering.attention import Attention
from foveal.backends.lowering.loops.axes import StripMining, fuse_axes
from foveal.backends.lowering.loops.writes import Write, emit, run_reductions, substitute_writes
from foveal.ir.arithmetic import clamp, minimum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Var
from foveal.ir.index import as_extent, as_index, ravel, volume
from foveal.ir.intrinsics import exp
from foveal.ir.tensor import LONGEST_PLAIN_SUM, Tensor, load, reduce_over
from foveal.ir.traverse import substitute

MOST_UNSPLIT_KEYS = 512
"""So few keys take less time than a second launch would."""

FEWEST_KEYS_PER_SPLIT = 64

_GROUPS_PER_UNIT, _QUERIES_PER_GROUP = 4, 16


class KeySplits:
    """How many work-groups share the keys of a query, and the memory for their partial results.

    The number falls as the queries grow, so that memory is bounded by the size of the device.
    """

    def __init__(self, attention: Attention, capabilities: Capabilities) -> None:
        self._attention, self._capabilities = attention, capabilities
        batch, keys = [axis.extent for axis in attention.batch], as_index(attention.key.extent)
        groups = volume([*batch, StripMining(attention.query.extent, _QUERIES_PER_GROUP).count])
        wanted = as_index(_GROUPS_PER_UNIT * capabilities.units) // groups
        most = select(keys > MOST_UNSPLIT_KEYS, keys // FEWEST_KEYS_PER_SPLIT, 1)
        count = clamp(minimum(wanted, most), 1, LONGEST_PLAIN_SUM)
        self.axis, self.are_several = Axis(as_extent(count)), count > 1

        shape = [*batch, attention.query.extent, self.axis.extent]
        rows = as_extent(select(self.are_several, as_index(volume(shape)), 1))
        row, dtype = (
            ravel([*attention.batch, attention.query, self.axis], shape),
            attention.total.dtype,
        )
        columns = attention.column.extent
        self.peak = Var("peak", dtype)
        self.writes = [
            Write(
                Tensor((rows, columns), dtype), row * columns + attention.column, attention.weighted
            ),
            Write(Tensor((rows,), dtype), row, attention.total),
            Write(Tensor((rows,), dtype), row, self.peak),
        ]
        """What one split stores: its weighted values, and its total and peak for each query."""

    def merging(self) -> GpuKernel:
        """The kernel that rescales the splits to one peak, adds them up, and writes the result."""
        attention, split = self._attention, self.axis
        whole, position = fuse_axes([*attention.batch, attention.query, attention.column])

        def merge(builder: Builder, item: Expr) -> None:
            builder.define(whole, item)
            weighted, total, peak = (
                substitute(load(each.tensor, (each.offset,)), position) for each in self.writes
            )
            (highest,) = run_reductions(builder, [reduce_over("max", [split], peak)])
            factor = exp(peak - builder.let(highest))
            values: dict[Var, Expr] = {
                attention.weighted: reduce_over("add", [split], weighted * factor),
                attention.total: reduce_over("add", [split], total * factor),
            }
            emit(builder, substitute_writes(substitute_writes([attention.write], position), values))

        return kernel_over_items(whole.extent, merge, self._capabilities)
