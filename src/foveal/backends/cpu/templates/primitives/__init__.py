"""The CPU's templates for primitives: tensors whose elements are not independent.

Each is registered below, and is found by the annotation of its first parameter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.compaction import lower_compaction
from foveal.backends.cpu.templates.primitives.flood_fill import lower_flood_fill
from foveal.backends.cpu.templates.primitives.histogram import lower_histogram
from foveal.backends.cpu.templates.primitives.integral_image import lower_integral_image
from foveal.backends.cpu.templates.primitives.recurrence import lower_recurrence
from foveal.backends.cpu.templates.primitives.scatter import lower_scatter
from foveal.backends.cpu.templates.primitives.sort import lower_sort
from foveal.backends.cpu.templates.primitives.suppression import lower_suppression
from foveal.ir.tensor import Primitive


@singledispatch
def lower_primitive(primitive: Primitive, target: Target) -> Sequence[CpuLaunch]:
    """The kernels that compute a primitive, in order."""
    raise TypeError(f"no template computes a {type(primitive).__name__}")


lower_primitive.register(lower_compaction)
lower_primitive.register(lower_flood_fill)
lower_primitive.register(lower_scatter)
lower_primitive.register(lower_sort)
lower_primitive.register(lower_recurrence)
lower_primitive.register(lower_integral_image)
lower_primitive.register(lower_suppression)
lower_primitive.register(lower_histogram)
