"""Buffer assignment: the memory that holds each tensor of a segment's kernels."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from foveal.backends.lowering.schedule import ALWAYS, ScheduledKernel
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Segment
from foveal.graph.fusion.group import Group
from foveal.graph.graph import Value
from foveal.graph.memory import Arena, plan_arena
from foveal.ir.arithmetic import maximum, select
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_extent, as_index
from foveal.ir.tensor import Tensor, WeightPlaceholder, const_tensor
from foveal.ir.traverse import substitute

Buffer: TypeAlias = Value | tuple[Group, Tensor]
"""What holds a tensor: a value of the graph, or else memory that only its group knows of."""


class _HasArguments(Protocol):
    """All that buffer assignment needs of a launch."""

    @property
    def arguments(self) -> Sequence[Tensor]: ...


Caller = TypeVar("Caller", bound=_HasArguments, covariant=True)


@dataclass(frozen=True)
class BoundLaunch(Generic[Caller]):
    """A launch, with the buffer of each argument. Its sizes are formulas of the dimensions."""

    launch: Caller
    group: Group
    buffers: Sequence[Buffer]
    result_shape: tuple[Extent, ...]
    condition: Expr
    own: Mapping[Var, int]
    """The values of the back end's own variables."""

    def formula(self, extent: Extent) -> Extent:
        """An extent of the kernel, as a formula of the call's dimensions."""
        return self.group.formula(
            substitute(extent, self.own) if isinstance(extent, Expr) else extent
        )

    def bytes_of(self, tensor: Tensor) -> Extent:
        """A tensor's size, never negative: its formula holds only where the group has work."""
        size = self.formula(tensor.size) * tensor.dtype.size
        return as_extent(maximum(size, 0)) if isinstance(size, Expr) else size

    def unless_empty(self, count: Extent) -> Extent:
        """A number of tasks, or zero in a call that skips this kernel or has nothing to store."""
        shapes = (each.shape for each in self.group.outputs)
        has_work = self._has_elements(self.result_shape)
        has_work &= functools.reduce(Expr.__or__, map(self._has_elements, shapes))
        needed = self.formula(select(self.condition, as_index(count), 0))
        return as_extent(select(has_work, as_index(needed), 0))

    def _has_elements(self, shape: Sequence[Extent]) -> Expr:
        tests = (as_index(self.formula(extent)) > 0 for extent in shape)
        return functools.reduce(Expr.__and__, tests, ALWAYS)


@dataclass(frozen=True)
class BufferPlan(Generic[Caller]):
    """A segment's launches and buffers. A buffer is an input, output, constant or in the arena."""

    launches: Sequence[BoundLaunch[Caller]]
    constants: Mapping[Buffer, Tensor]
    """The contents of each constant buffer: a constant tensor, or a stage that reads only such."""
    arena: Arena[Buffer]
    sizes: Mapping[Buffer, Extent]
    """The bytes of each buffer in the arena."""
    aliases: Mapping[tuple[int, int], int]
    """Each input and output, by number, that may be one array, and the launch to skip if so."""


def plan_buffers(
    segment: Segment[Any],
    kernels: Sequence[Sequence[ScheduledKernel[Caller]]],
    alignment: int,
    extents: Mapping[Var, int],
) -> BufferPlan[Caller]:
    """Assigns a buffer to each argument of each kernel, and lays out the arena.

    `kernels` has those of each of the segment's steps. `extents` has the values of the back end's
    own variables.
    """
    launches: list[BoundLaunch[Caller]] = []
    constants: dict[Buffer, Tensor] = {}
    sizes: dict[Buffer, Extent] = {}
    outside = {*segment.inputs, *segment.outputs}
    donations: dict[int, tuple[Buffer, Buffer, bool]] = {}
    for (group, _), scheduled in zip(segment.steps, kernels, strict=True):
        values = group.values
        for launch, shape, condition, *_, donation in scheduled:
            buffers = [values.get(tensor, (group, tensor)) for tensor in launch.arguments]
            if donation:
                donor, update = (values.get(t, (group, t)) for t in donation[:2])
                donations[len(launches)] = donor, update, donation.is_exact
            launches.append(bound := BoundLaunch(launch, group, buffers, shape, condition, extents))
            for tensor, buffer in zip(launch.arguments, buffers, strict=True):
                if isinstance(tensor, WeightPlaceholder) or (
                    not isinstance(buffer, Value) and is_constant(tensor)
                ):
                    constants[buffer] = group.weights.filled_in(tensor)
                elif isinstance(buffer, Value) and buffer.is_constant:
                    constants[buffer] = const_tensor(buffer.data)
                elif buffer not in outside and buffer not in sizes:
                    sizes[buffer] = bound.bytes_of(tensor)
    aliases = _donate(segment, launches, donations, sizes) if donations else {}
    arena = plan_arena(sizes, [bound.buffers for bound in launches], alignment)
    return BufferPlan(launches, constants, arena, sizes, aliases)


def _donate(
    segment: Segment[Any],
    launches: list[BoundLaunch[Caller]],
    donations: Mapping[int, tuple[Buffer, Buffer, bool]],
    sizes: dict[Buffer, Extent],
) -> dict[tuple[int, int], int]:
    """Makes updates in place wherever their copy is the last launch to read the donor.

    A donor in the arena is computed in the update's buffer, and the copy never runs. An input is
    the caller's, so it can only be one of the plan's `aliases`, which this returns.
    """
    last = {buffer: number for number, bound in enumerate(launches) for buffer in bound.buffers}
    inputs, outputs = (
        dict[Buffer, int]((value, n) for n, value in enumerate(values))
        for values in (segment.inputs, segment.outputs)
    )
    moved: dict[Buffer, Buffer] = {}
    aliases: dict[tuple[int, int], int] = {}
    # Going backwards puts a whole chain of updates in the buffer of its last.
    for number, (donor, own, is_exact) in reversed([*donations.items()]):
        update = moved.get(own, own)
        if last.get(donor) != number:
            continue
        if donor in sizes and is_exact:
            moved[donor] = update
            launches[number] = dataclasses.replace(launches[number], condition=~ALWAYS)
            del sizes[donor]
        elif donor in inputs and update in outputs:
            aliases[inputs[donor], outputs[update]] = number
    for number, bound in enumerate(launches):
        if not moved.keys().isdisjoint(bound.buffers):
            buffers = [moved.get(buffer, buffer) for buffer in bound.buffers]
            launches[number] = dataclasses.replace(bound, buffers=buffers)
    return aliases
