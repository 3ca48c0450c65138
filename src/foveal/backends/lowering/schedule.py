"""A group as a sequence of kernels, and where each tensor that they name is kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Protocol, TypeAlias, TypeVar

from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Segment
from foveal.core.dtypes import DType
from foveal.graph.graph import Value
from foveal.graph.group import Group
from foveal.graph.memory import Arena, plan_arena
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import postorder, upstream, walk


class Launch(Protocol):
    """A kernel, with whatever its back end needs to know to start it."""

    @property
    def kernel(self) -> Kernel: ...
    @property
    def source(self) -> str: ...


OwnLaunch = TypeVar("OwnLaunch", bound=Launch)


def dtypes_used(group: Group) -> set[DType]:
    tensors = list(upstream(*group.outputs))
    bodies = [tensor.body for tensor in tensors if isinstance(tensor, Stage)]
    return {tensor.dtype for tensor in tensors} | {node.dtype for node in walk(*bodies)}


class KernelSchedule(Generic[OwnLaunch]):
    """`lower` makes the kernel for one stage. Any stage that it still reads gets one before it."""

    def __init__(self, group: Group, lower: Callable[[Stage], OwnLaunch]) -> None:
        self._group, self._lower = group, lower

    @cached_property
    def launches(self) -> list[OwnLaunch]:
        lowered: dict[Stage, OwnLaunch] = {}

        def awaited(stage: Stage) -> list[Stage]:
            lowered[stage] = self._lower(stage)
            read = lowered[stage].kernel.tensors
            return [
                t for t in read if isinstance(t, Stage) and t is not stage and not is_constant(t)
            ]

        wanted = [stage for stage in self._group.outputs if 0 not in stage.shape]
        return [lowered[stage] for stage in postorder(wanted, awaited)]

    @property
    def sources(self) -> list[str]:
        return [launch.source for launch in self.launches]


Home: TypeAlias = Value | Tensor
"""What holds a tensor: a value of the graph, or the tensor itself if only its group knows it."""


@dataclass(frozen=True)
class Storage(Generic[OwnLaunch]):
    """A segment's launches, with the homes of their tensors.

    A home is an input or output of the segment, a constant, or a block of the arena.
    """

    launches: Sequence[tuple[OwnLaunch, Sequence[Home]]]
    constants: Sequence[Tensor]
    arena: Arena[Home]
    sizes: Mapping[Home, int]
    """The bytes of each block of the arena."""


def plan_storage(segment: Segment[KernelSchedule[OwnLaunch]], alignment: int) -> Storage[OwnLaunch]:
    launches: list[tuple[OwnLaunch, Sequence[Home]]] = []
    constants: dict[Tensor, None] = {}
    sizes: dict[Home, int] = {}
    outside = {*segment.inputs, *segment.outputs}
    for group, schedule in segment.steps:
        values = group.values
        for launch in schedule.launches:
            homes = [values.get(tensor, tensor) for tensor in launch.kernel.tensors]
            launches.append((launch, homes))
            for tensor, home in zip(launch.kernel.tensors, homes, strict=True):
                if home is tensor and is_constant(tensor):
                    constants[tensor] = None
                elif home not in outside:
                    sizes[home] = tensor.nbytes
    arena = plan_arena(sizes, [homes for _, homes in launches], alignment)
    return Storage(launches, list(constants), arena, sizes)
