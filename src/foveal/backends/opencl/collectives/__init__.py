"""The OpenCL templates for tensors whose elements are not independent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.collectives.compaction import lower_compaction
from foveal.backends.opencl.collectives.flood import lower_flood
from foveal.backends.opencl.collectives.ordering import lower_ordering
from foveal.backends.opencl.collectives.recurrence import lower_recurrence
from foveal.backends.opencl.collectives.summed_area import lower_summed_area
from foveal.backends.opencl.collectives.suppression import lower_suppression
from foveal.backends.opencl.collectives.tally import lower_tally
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.ir.tensor import Collective


@singledispatch
def lower_collective(collective: Collective, capabilities: Capabilities) -> Sequence[OpenClLaunch]:
    raise TypeError(f"no template computes a {type(collective).__name__}")


lower_collective.register(lower_compaction)
lower_collective.register(lower_flood)
lower_collective.register(lower_ordering)
lower_collective.register(lower_recurrence)
lower_collective.register(lower_summed_area)
lower_collective.register(lower_suppression)
lower_collective.register(lower_tally)
