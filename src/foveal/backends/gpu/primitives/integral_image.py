"""An integral image: running totals down each column, and then along each row, in place."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.work_groups import LineGroup, kernel_over_lines
from foveal.backends.gpu.work_items import kernel_over_items
from foveal.ir.arithmetic import cast, const, minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Var
from foveal.ir.index import as_index, unravel
from foveal.ir.primitives import IntegralImage
from foveal.ir.tensor import Tensor, load

BANDS = 32
"""The pieces into which each column is cut, as columns alone are too few to fill a GPU."""


def lower_integral_image(
    integral: IntegralImage, capabilities: Capabilities
) -> Sequence[GpuKernel]:
    zero, channels = const(0, integral.dtype), integral.channels

    band_height = (as_index(integral.height) + BANDS - 1) // BANDS
    band_totals = Tensor((BANDS * integral.row_length,), integral.dtype)

    def sum_band(builder: Builder, item: Expr, total: Var, *, stores: bool) -> None:
        band, along = unravel(item, (BANDS, integral.row_length))
        end = minimum((band + 1) * band_height, integral.height)
        with builder.loop(band * band_height, end) as y:
            builder.assign(total, total + cast(integral.sample(y, along), integral.dtype))
            if stores:
                builder.store(integral, y * integral.row_length + along, total)

    def total_up(builder: Builder, item: Expr) -> None:
        sum_band(builder, item, total := builder.variable(zero, "total"), stores=False)
        builder.store(band_totals, item, total)

    def down(builder: Builder, item: Expr) -> None:
        own, along = unravel(item, (BANDS, integral.row_length))
        total = builder.variable(zero, "total")
        with builder.loop(0, own) as band:
            builder.assign(total, total + band_totals[band * integral.row_length + along])
        sum_band(builder, item, total, stores=True)

    def across(group: LineGroup) -> None:
        start = group.line // channels * integral.row_length + group.line % channels

        def column(x: Expr) -> Expr:
            return load(integral, (start + x * channels,))

        total = group.builder.variable(zero, "total")
        with group.scan(integral.width, column, total) as (x, so_far):
            group.builder.store(integral, start + x * channels, so_far)

    return [
        *(kernel_over_items(band_totals.size, each, capabilities) for each in (total_up, down)),
        kernel_over_lines(integral.height * channels, across, capabilities),
    ]
