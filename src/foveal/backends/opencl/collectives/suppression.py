"""Greedy suppression, a team for each image and class."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.lowering.suppression import suppress
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.collectives.teams import Team, launch_teams
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.ir.collectives import Suppression


def lower_suppression(
    suppression: Suppression, capabilities: Capabilities
) -> Sequence[OpenClLaunch]:
    def work(team: Team) -> None:
        suppress(team.builder, suppression, team.line, team)

    images, classes, _ = suppression.shape
    return [launch_teams(images * classes, work, capabilities)]
