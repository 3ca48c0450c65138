"""Builds a segment for a device, and lays out its launches."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from foveal.backends.gpu.launch import GpuLaunch, GroupsTooLargeError
from foveal.backends.gpu.watchdog import most_operations
from foveal.backends.lowering.loops.axes import StripMining, power_of_two_below
from foveal.backends.lowering.memory.buffers import BoundLaunch, plan_buffers
from foveal.backends.lowering.memory.bundles import ALIGNMENT
from foveal.backends.lowering.memory.constants import ConstantPool
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.opencl.compiler import OpenClCompiler
from foveal.backends.opencl.driver.failures import reporting_failures
from foveal.backends.opencl.driver.launch_table import (
    KernelCall,
    LaunchLayout,
    LaunchTable,
    LinkedLayout,
)
from foveal.backends.opencl.driver.session import BuiltProgram, OpenClSession
from foveal.backends.opencl.peaks import measure_peaks
from foveal.backends.profiling.work import operations_of
from foveal.backends.protocol import Peaks, Segment
from foveal.core.progress import progress
from foveal.ir.expr import Extent
from foveal.ir.shapes.functions import shape_function


@functools.cache
def _constants_on(session: OpenClSession) -> ConstantPool[Any]:
    """The buffers of constants that all the executables on a device share."""
    return ConstantPool(session.upload)


class OpenClExecutable(LaunchTable):
    """A newly compiled segment: a launch table that also has its schedules, for profiles."""

    def __init__(
        self, segment: Segment[KernelSchedule[GpuLaunch]], compiler: OpenClCompiler
    ) -> None:
        self.segment, self._compiler, session = segment, compiler, compiler.session
        with progress("Compiling", len(segment.steps) + 1) as advance:
            operations: list[Extent] = []
            for group, schedule in segment.steps:
                operations += operations_of(group, schedule.outlines)
                advance()
            kernels = [schedule.kernels for _, schedule in segment.steps]
            plan = plan_buffers(segment, kernels, ALIGNMENT, {})
            built = compiler.build(bound.launch.rendered for bound in plan.launches)
        sizes = self._group_sizes(plan.launches, built)
        with reporting_failures("allocating memory"):
            owners = [_constants_on(session).of(tensor) for tensor in plan.constants.values()]

        external = [*segment.inputs, *segment.outputs]
        numbering = {
            buffer: n for n, buffer in enumerate([*external, *plan.constants, *plan.sizes])
        }
        programs, calls = list(dict.fromkeys(built)), []
        items, slices, values = list[Extent](), list[Extent](), list[Extent]()
        for bound, program, size, count in zip(
            plan.launches, built, sizes, operations, strict=True
        ):
            launch, scalars = bound.launch, bound.launch.kernel.scalars
            pairs = zip(launch.arguments, bound.buffers, strict=True)
            tensors = [(numbering[buffer], tensor.dtype.size) for tensor, buffer in pairs]
            calls.append(
                KernelCall(
                    programs.index(program), launch.rendered.name, tensors, len(scalars), size
                )
            )
            most = most_operations(launch.capabilities.busy_items)
            items.append(bound.unless_empty(launch.groups) * launch.capabilities.group_size)
            slices.append(StripMining(count, most).count)
            values += map(bound.formula, scalars)
        blocks = *plan.sizes.values(), *map(plan.arena.offsets.__getitem__, plan.sizes)
        numbers = plan.arena.size, *blocks, *items, *slices, *values
        plain, largest = shape_function(numbers).plain, compiler.capabilities.largest_buffer
        copies = [(*pair, number) for pair, number in plan.aliases.items()]
        layout = LaunchLayout(calls, len(external), len(plan.sizes), plain, largest, copies)
        linked = LinkedLayout(layout, programs, [c.contents for c in owners], session, owners)
        super().__init__(linked, segment.dimensions)

    def _group_sizes(
        self, launches: Sequence[BoundLaunch[GpuLaunch]], built: Sequence[BuiltProgram]
    ) -> list[int]:
        """The work-group size of each launch: the one that it was made for, or a divisor of it.

        Raises `GroupsTooLargeError` if a kernel whose work-items cooperate needs a smaller one.
        """
        sizes, limits = [], {}
        for bound, program in zip(launches, built, strict=True):
            kernel = program.kernel(bound.launch.rendered.name)
            largest = self._compiler.session.largest_group(kernel)
            size = wanted = bound.launch.capabilities.group_size
            while size > largest:
                size = math.gcd(wanted, power_of_two_below(size - 1))
            if bound.launch.cooperates and size < wanted:
                limits[bound.group] = size
            sizes.append(size)
        if limits:
            raise GroupsTooLargeError(limits)
        return sizes

    def peaks(self) -> Peaks:
        return measure_peaks(self._compiler)
