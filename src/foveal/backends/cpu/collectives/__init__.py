"""The CPU's templates for tensors whose elements are not independent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from foveal.backends.cpu.collectives.compaction import lower_compaction
from foveal.backends.cpu.collectives.flood import lower_flood
from foveal.backends.cpu.collectives.ordering import lower_ordering
from foveal.backends.cpu.collectives.recurrence import lower_recurrence
from foveal.backends.cpu.collectives.summed_area import lower_summed_area
from foveal.backends.cpu.collectives.suppression import lower_suppression
from foveal.backends.cpu.collectives.tally import lower_tally
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.ir.tensor import Collective


@singledispatch
def lower_collective(collective: Collective, target: Target) -> Sequence[CpuLaunch]:
    raise TypeError(f"no template computes a {type(collective).__name__}")


lower_collective.register(lower_compaction)
lower_collective.register(lower_flood)
lower_collective.register(lower_ordering)
lower_collective.register(lower_recurrence)
lower_collective.register(lower_summed_area)
lower_collective.register(lower_suppression)
lower_collective.register(lower_tally)
