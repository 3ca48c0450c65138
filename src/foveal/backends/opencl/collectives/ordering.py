"""Sorting, a work-item for each line."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.lowering.ordering import order_line
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.collectives.teams import launch_items
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.ir.builder import Builder
from foveal.ir.collectives import Ordering
from foveal.ir.expr import Expr


def lower_ordering(ordering: Ordering, capabilities: Capabilities) -> Sequence[OpenClLaunch]:
    def work(builder: Builder, line: Expr) -> None:
        order_line(builder, ordering, line)

    return [launch_items(ordering.lines, work, capabilities)]
