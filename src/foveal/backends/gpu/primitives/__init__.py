"""The GPU templates for primitives: tensors whose elements are not independent.

There is a file for each kind, registered here. `work_groups.py` has the scans and votes that
several share.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.compaction import lower_compaction
from foveal.backends.gpu.primitives.flood_fill import lower_flood_fill
from foveal.backends.gpu.primitives.histogram import lower_histogram
from foveal.backends.gpu.primitives.integral_image import lower_integral_image
from foveal.backends.gpu.primitives.recurrence import lower_recurrence
from foveal.backends.gpu.primitives.scatter import lower_scatter
from foveal.backends.gpu.primitives.sort import lower_sort
from foveal.backends.gpu.primitives.suppression import lower_suppression
from foveal.ir.tensor import Primitive


@singledispatch
def lower_primitive(primitive: Primitive, capabilities: Capabilities) -> Sequence[GpuKernel]:
    """The kernels that compute a primitive, in launch order."""
    raise TypeError(f"no template computes a {type(primitive).__name__}")


lower_primitive.register(lower_compaction)
lower_primitive.register(lower_flood_fill)
lower_primitive.register(lower_scatter)
lower_primitive.register(lower_sort)
lower_primitive.register(lower_recurrence)
lower_primitive.register(lower_integral_image)
lower_primitive.register(lower_suppression)
lower_primitive.register(lower_histogram)
