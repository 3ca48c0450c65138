"""Greedy suppression, with a group of work-items for each image and class."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.work_groups import LineGroup, kernel_over_lines
from foveal.backends.lowering.primitives.suppression import suppress
from foveal.ir.primitives import Suppression


def lower_suppression(suppression: Suppression, capabilities: Capabilities) -> Sequence[GpuKernel]:
    def work(group: LineGroup) -> None:
        suppress(group.builder, suppression, group.line, group)

    images, classes, _ = suppression.shape
    return [kernel_over_lines(images * classes, work, capabilities)]
