"""Builds a segment for a device, and lays out its launches."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import pyopencl as cl

from foveal.backends.device_array import AnyArray
from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import OpenClLaunch
from foveal.backends.gpu.watchdog import most_operations
from foveal.backends.lowering.loops.axes import Blocks, power_of_two_below
from foveal.backends.lowering.memory.buffers import BoundLaunch, plan_buffers
from foveal.backends.lowering.memory.bundles import ALIGNMENT
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.opencl.driver.commands import Commands
from foveal.backends.opencl.driver.failures import reporting_failures
from foveal.backends.opencl.driver.launch_table import Call, Launches, Layout, LinkedLaunches
from foveal.backends.opencl.driver.peaks import measure_peaks
from foveal.backends.opencl.driver.session import Built, Session
from foveal.backends.opencl.driver.transfers import Transfers
from foveal.backends.profiling.work import operations_of
from foveal.backends.protocol import Peaks, Segment
from foveal.core.errors import DeviceError
from foveal.core.progress import progress
from foveal.graph.fusion.group import Group
from foveal.ir.expr import Extent
from foveal.ir.shapes.functions import shape_function


class GroupsTooLargeError(DeviceError):
    """Kernels whose work-items cooperate were built, but cannot have as many as they need."""

    def __init__(self, limits: Mapping[Group, int]) -> None:
        super().__init__(f"a work-group can have only {min(limits.values())} work-items")
        self.limits = limits

    def fitted(self, group: Group, capabilities: Capabilities) -> Capabilities:
        """What to lower a group with next, having used `capabilities` for it."""
        limit = self.limits[group]
        if limit >= capabilities.largest_group:
            raise DeviceError(f"{' + '.join(group.operators)} cannot run: {self}")
        size = min(capabilities.group_size, limit)
        return dataclasses.replace(capabilities, group_size=size, largest_group=limit)


class OpenClExecutable(Launches):
    def __init__(
        self,
        segment: Segment[KernelSchedule[OpenClLaunch]],
        session: Session,
        capabilities: Capabilities,
    ) -> None:
        self.segment, self._session, self._capabilities = segment, session, capabilities
        with progress("Compiling", len(segment.steps) + 1) as advance:
            operations: list[Extent] = []
            for group, schedule in segment.steps:
                operations += operations_of(group, schedule.outlines)
                advance()
            kernels = [schedule.kernels for _, schedule in segment.steps]
            storage = plan_buffers(segment, kernels, ALIGNMENT, {})
            functions = [bound.launch.function for bound in storage.launches]
            built = session.programs(functions, capabilities)
        sizes = self._group_sizes(storage.launches, built)
        with reporting_failures("allocating memory"):
            owners = [session.constants.of(tensor) for tensor in storage.constants.values()]

        outside = [*segment.inputs, *segment.outputs]
        homes = {home: n for n, home in enumerate([*outside, *storage.constants, *storage.sizes])}
        programs, calls = list(dict.fromkeys(built)), []
        items, slices, values = list[Extent](), list[Extent](), list[Extent]()
        for bound, program, size, count in zip(
            storage.launches, built, sizes, operations, strict=True
        ):
            launch, scalars = bound.launch, bound.launch.kernel.scalars
            pairs = zip(launch.arguments, bound.homes, strict=True)
            tensors = [(homes[home], tensor.dtype.size) for tensor, home in pairs]
            calls.append(
                Call(programs.index(program), launch.function.name, tensors, len(scalars), size)
            )
            most = most_operations(launch.capabilities.busy_items)
            items.append(bound.unless_empty(launch.groups) * launch.capabilities.group_size)
            slices.append(Blocks(count, most).count)
            values += map(bound.formula, scalars)
        blocks = *storage.sizes.values(), *map(storage.arena.offsets.__getitem__, storage.sizes)
        numbers = storage.arena.size, *blocks, *items, *slices, *values
        plain, largest = shape_function(numbers).plain, capabilities.largest_buffer
        layout = Layout(calls, len(outside), len(storage.sizes), plain, largest)
        linked = LinkedLaunches(layout, programs, [c.contents for c in owners], session, owners)
        super().__init__(linked, segment.dimensions)

    def _group_sizes(
        self, launches: Sequence[BoundLaunch[OpenClLaunch]], built: Sequence[Built]
    ) -> list[int]:
        """Each divides the size of work-group that its launch was made for."""
        sizes, limits = [], {}
        for bound, program in zip(launches, built, strict=True):
            largest = self._session.largest_group(program.kernel(bound.launch.function.name))
            size = wanted = bound.launch.capabilities.group_size
            while size > largest:
                size = math.gcd(wanted, power_of_two_below(size - 1))
            if bound.launch.cooperates and size < wanted:
                limits[bound.group] = size
            sizes.append(size)
        if limits:
            raise GroupsTooLargeError(limits)
        return sizes

    def time_kernels(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> list[float]:
        """By the device's own clock, so without transfers and the gaps between launches."""
        transfers = Transfers(self._memory, inputs, outputs)
        queue, linked = self._session.timing_queue, self._linked
        launches, extents = (each.tolist() for each in self._ranges)
        self._memory.synchronize()
        with linked.running, reporting_failures("timing kernels"):
            linked.bind(self._numbers)
            linked.point_at(transfers)
            Commands(linked.bindings).issue()
            events = [
                cl.enqueue_nd_range_kernel(queue, linked.kernels[n], (items,), (group,), (start,))
                for n, (start, items, group) in zip(launches, extents, strict=True)
            ]
            queue.finish()
            seconds = [0.0] * len(linked.kernels)
            for number, event in zip(launches, events, strict=True):
                seconds[number] += (event.profile.end - event.profile.start) / 1e9
        transfers.download()
        return seconds

    def peaks(self) -> Peaks:
        return measure_peaks(self._session, self._capabilities)
