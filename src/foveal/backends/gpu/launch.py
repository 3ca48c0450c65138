"""What a GPU template makes, and how a dialect turns that into source that a driver can launch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeAlias

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.protocol import WinogradWork
from foveal.core.errors import DeviceError
from foveal.graph.fusion.group import Group
from foveal.ir.expr import Extent
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Tensor


@dataclass(frozen=True)
class GpuKernel:
    """A kernel's IR, with the one-dimensional grid of work-groups that runs it."""

    kernel: Kernel
    capabilities: Capabilities
    """The device's capabilities, but with this kernel's own `group_size`."""
    groups: Extent
    """The number of work-groups."""
    cooperates: bool
    """Whether it needs work-groups of exactly the size that it was made for."""

    def launch_in(self, dialect: Dialect) -> GpuLaunch:
        return GpuLaunch(self.kernel, self.capabilities, self.groups, self.cooperates, dialect)


@dataclass(frozen=True)
class KernelSource:
    """A kernel as a function in some dialect."""

    name: str
    """A digest of the text, so that equal kernels are one function. Tuning keys are made of it."""
    text: str
    arguments: tuple[Tensor, ...]
    """The tensors that it takes, in order. One bundle may stand for several constants."""


class Dialect(Protocol):
    """A language in which a driver takes kernels, such as OpenCL C. It must be hashable."""

    def render(self, kernel: GpuKernel) -> KernelSource:
        """The kernel's source, which may use any of the instructions in its capabilities."""


@dataclass(frozen=True)
class GpuLaunch(GpuKernel):
    """A GPU kernel with the dialect that renders it, which is what a schedule holds."""

    dialect: Dialect
    winograd: WinogradWork | None = None

    @cached_property
    def rendered(self) -> KernelSource:
        return self.dialect.render(self)

    @property
    def source(self) -> str:
        return self.rendered.text

    @property
    def arguments(self) -> Sequence[Tensor]:
        return self.rendered.arguments


Candidates: TypeAlias = Mapping[str, Callable[[], GpuKernel]]
"""The ways to lower one kernel, by label, the most promising first. The first is the default.

Tuning files hold the labels, so a label that changes loses its results.
"""


def default_of(candidates: Candidates) -> GpuKernel:
    return next(iter(candidates.values()))()


class GroupsTooLargeError(DeviceError):
    """Raised when built kernels cannot have as many cooperating work-items as they need.

    `limits` has the largest work-group allowed for each fusion group concerned.
    """

    def __init__(self, limits: Mapping[Group, int]) -> None:
        super().__init__(f"a work-group can have only {min(limits.values())} work-items")
        self.limits = limits

    def fitted(self, group: Group, capabilities: Capabilities) -> Capabilities:
        """The capabilities to lower a group with next, after `capabilities` proved too large."""
        limit = self.limits[group]
        if limit >= capabilities.largest_group:
            raise DeviceError(f"{' + '.join(group.operators)} cannot run: {self}")
        size = min(capabilities.group_size, limit)
        return dataclasses.replace(capabilities, group_size=size, largest_group=limit)
