"""Splits of attention's keys between work-groups, and the merging of what each finds."""

from __future__ import annotations

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.lowering.attention import Attention
from foveal.backends.lowering.loops.axes import StripMining
from foveal.backends.lowering.loops.writes import Write
from foveal.backends.lowering.statistics import Normalisation, Statistic
from foveal.ir.arithmetic import clamp, const, minimum, select
from foveal.ir.expr import Axis, Var
from foveal.ir.index import as_extent, as_index, ravel, volume
from foveal.ir.intrinsics import exp
from foveal.ir.tensor import Tensor, load, neutral
from foveal.ir.traverse import substitute

MOST_UNSPLIT_KEYS = 512
"""So few keys take less time than a second launch would."""

FEWEST_KEYS_PER_SPLIT, MOST_SPLITS = 64, 64

_GROUPS_PER_UNIT, _QUERIES_PER_GROUP = 4, 16


class KeySplits:
    """How many work-groups share the keys of a query, and the memory for their partial results.

    The number falls as the queries grow, so that memory is bounded by the size of the device.
    """

    def __init__(self, attention: Attention, capabilities: Capabilities) -> None:
        self._attention = attention
        batch, keys = [axis.extent for axis in attention.batch], as_index(attention.key.extent)
        groups = volume([*batch, StripMining(attention.query.extent, _QUERIES_PER_GROUP).count])
        wanted = as_index(_GROUPS_PER_UNIT * capabilities.units) // groups
        most = select(keys > MOST_UNSPLIT_KEYS, keys // FEWEST_KEYS_PER_SPLIT, 1)
        count = clamp(minimum(wanted, most), 1, MOST_SPLITS)
        self.axis, self.are_several = Axis(as_extent(count)), count > 1

        axes = [self.axis, *attention.batch, attention.query]
        shape, dtype = [axis.extent for axis in axes], attention.total.dtype
        row = ravel([*map(as_index, axes)], shape)
        rows = as_extent(select(self.are_several, as_index(volume(shape)), 1))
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

    @property
    def merging(self) -> Normalisation:
        """The passes that rescale the splits to one peak, add them up, and write the result."""
        # It is made for the most splits, since the call that was traced may have had just one.
        attention, split = self._attention, Axis(int(self.axis.bounds[1]) + 1)
        own = {self.axis: minimum(split, self.axis.extent - 1)}
        weighted, total, peak = (load(w.tensor, (substitute(w.offset, own),)) for w in self.writes)
        is_own, factor, zero = split < self.axis.extent, exp(peak - self.peak), const(0, peak.dtype)
        statistics = [
            Statistic(self.peak, "max", peak, neutral("max", peak.dtype)),
            Statistic(attention.total, "add", select(is_own, total * factor, 0), zero),
            Statistic(attention.weighted, "add", select(is_own, weighted * factor, 0), zero),
        ]
        across = [*attention.batch, attention.query, attention.column]
        return Normalisation(across, [split], statistics, attention.write)
