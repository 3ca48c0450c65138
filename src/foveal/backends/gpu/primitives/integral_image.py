"""A summed area: running totals down each column, and then along each row, in place."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.work_groups import Team, launch_teams
from foveal.backends.gpu.work_items import launch_items
from foveal.ir.arithmetic import cast, const, minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Var
from foveal.ir.index import as_index, unravel
from foveal.ir.primitives import IntegralImage
from foveal.ir.tensor import Tensor, load

BANDS = 32
"""Columns alone are too few to fill a GPU, so each is cut into this many."""


def lower_integral_image(area: IntegralImage, capabilities: Capabilities) -> Sequence[GpuKernel]:
    zero, channels = const(0, area.dtype), area.channels

    band_height = (as_index(area.height) + BANDS - 1) // BANDS
    band_totals = Tensor((BANDS * area.row_length,), area.dtype)

    def sum_band(builder: Builder, item: Expr, total: Var, *, stores: bool) -> None:
        band, along = unravel(item, (BANDS, area.row_length))
        with builder.loop(band * band_height, minimum((band + 1) * band_height, area.height)) as y:
            builder.assign(total, total + cast(area.sample(y, along), area.dtype))
            if stores:
                builder.store(area, y * area.row_length + along, total)

    def total_up(builder: Builder, item: Expr) -> None:
        sum_band(builder, item, total := builder.variable(zero, "total"), stores=False)
        builder.store(band_totals, item, total)

    def down(builder: Builder, item: Expr) -> None:
        own, along = unravel(item, (BANDS, area.row_length))
        total = builder.variable(zero, "total")
        with builder.loop(0, own) as band:
            builder.assign(total, total + band_totals[band * area.row_length + along])
        sum_band(builder, item, total, stores=True)

    def across(team: Team) -> None:
        start = team.line // channels * area.row_length + team.line % channels

        def column(x: Expr) -> Expr:
            return load(area, (start + x * channels,))

        with team.scan(area.width, column, team.builder.variable(zero, "total")) as (x, so_far):
            team.builder.store(area, start + x * channels, so_far)

    return [
        *(launch_items(band_totals.size, each, capabilities) for each in (total_up, down)),
        launch_teams(area.height * channels, across, capabilities),
    ]
