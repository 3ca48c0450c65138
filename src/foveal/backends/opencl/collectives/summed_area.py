"""A summed area: running totals down each column, and then along each row, in place."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.collectives.teams import Team, launch_items, launch_teams
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.ir.arithmetic import cast, const
from foveal.ir.builder import Builder
from foveal.ir.collectives import SummedArea
from foveal.ir.expr import Expr
from foveal.ir.tensor import load


def lower_summed_area(area: SummedArea, capabilities: Capabilities) -> Sequence[OpenClLaunch]:
    zero, channels = const(0, area.dtype), area.channels

    def down(builder: Builder, along: Expr) -> None:
        total = builder.variable(zero, "total")
        with builder.loop(0, area.height) as y:
            builder.assign(total, total + cast(area.sample(y, along), area.dtype))
            builder.store(area, y * area.row_length + along, total)

    def across(team: Team) -> None:
        start = team.line // channels * area.row_length + team.line % channels

        def column(x: Expr) -> Expr:
            return load(area, (start + x * channels,))

        with team.scan(area.width, column, team.builder.variable(zero, "total")) as (x, so_far):
            team.builder.store(area, start + x * channels, so_far)

    return [
        launch_items(area.row_length, down, capabilities),
        launch_teams(area.height * channels, across, capabilities),
    ]
