"""The OpenCL templates for tensors whose elements are not independent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.ir.tensor import Collective


@singledispatch
def lower_collective(collective: Collective, capabilities: Capabilities) -> Sequence[OpenClLaunch]:
    raise TypeError(f"no template computes a {type(collective).__name__}")
