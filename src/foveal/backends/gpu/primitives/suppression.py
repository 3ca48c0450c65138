"""Greedy suppression, a team for each image and class."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.work_groups import Team, launch_teams
from foveal.backends.lowering.primitives.suppression import suppress
from foveal.ir.primitives import Suppression


def lower_suppression(suppression: Suppression, capabilities: Capabilities) -> Sequence[GpuKernel]:
    def work(team: Team) -> None:
        suppress(team.builder, suppression, team.line, team)

    images, classes, _ = suppression.shape
    return [launch_teams(images * classes, work, capabilities)]
