"""Builds a segment for a device, and lays out its launches."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import pyopencl as cl

from foveal.backends.device_array import AnyArray
from foveal.backends.lowering.axes import power_of_two_below
from foveal.backends.lowering.bundles import ALIGNMENT
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Bound, Home, Storage, plan_storage
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.commands import Commands
from foveal.backends.opencl.failures import reporting_failures
from foveal.backends.opencl.launch import OpenClLaunch
from foveal.backends.opencl.launches import Call, Launches, Layout
from foveal.backends.opencl.peaks import measure_peaks
from foveal.backends.opencl.ranges import ranges_of
from foveal.backends.opencl.session import Session
from foveal.backends.opencl.transfers import Transfers
from foveal.backends.protocol import Peaks, Segment
from foveal.backends.work import Work, work_of
from foveal.core.errors import DeviceError
from foveal.core.progress import progress
from foveal.graph.group import Group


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
            work: list[Work] = []
            for group, schedule in segment.steps:
                work += work_of(group, schedule.outlines)
                advance()
            storage = plan_storage(segment, ALIGNMENT, {})
            launches = {n: b for n, b in enumerate(storage.launches) if b.resolve(b.launch.groups)}
            functions = [bound.launch.function for bound in launches.values()]
            built = dict(zip(launches, session.programs(functions, capabilities), strict=True))
        self._launch_count, self._launch_numbers = len(storage.launches), list(launches)
        kernels = {n: built[n].kernel(bound.launch.function.name) for n, bound in launches.items()}
        sizes = self._group_sizes(launches, kernels)
        with reporting_failures("allocating memory"):
            self._held = [session.constants.of(tensor) for tensor in storage.constants.values()]

        outside = [*segment.inputs, *segment.outputs]
        places, scratch_sizes = _places(outside, storage, capabilities.largest_buffer)
        programs = list(dict.fromkeys(built.values()))
        calls = [
            Call(
                programs.index(built[number]),
                bound.launch.function.name,
                _starts(bound, places),
                [bound.extents[scalar] for scalar in bound.launch.kernel.scalars],
                ranges_of(bound, sizes[number], work[number].operations),
            )
            for number, bound in launches.items()
        ]
        layout, constants = (
            Layout(calls, len(outside), scratch_sizes),
            [c.contents for c in self._held],
        )
        super().__init__(layout, programs, constants, session, list(kernels.values()))

    def _group_sizes(
        self, launches: Mapping[int, Bound[OpenClLaunch]], kernels: Mapping[int, cl.Kernel]
    ) -> dict[int, int]:
        sizes, limits = {}, {}
        for number, bound in launches.items():
            size = wanted = bound.launch.capabilities.group_size
            while size > self._session.largest_group(kernels[number]):
                size = math.gcd(wanted, power_of_two_below(size - 1))
            if bound.launch.cooperates and size < wanted:
                limits[bound.group] = size
            sizes[number] = size
        if limits:
            raise GroupsTooLargeError(limits)
        return sizes

    def forget_segment(self) -> None:
        del self.segment

    def time_kernels(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> list[float]:
        """By the device's own clock, so without transfers and the gaps between launches."""
        transfers = Transfers(self._memory, inputs, outputs)
        queue = self._session.timing_queue
        self._memory.synchronize()
        with self._running, reporting_failures("timing kernels"):
            self._point_at(transfers)
            Commands(self._bindings).issue()
            events = [
                cl.enqueue_nd_range_kernel(queue, kernel, (items,), (group,), (start,))
                for _, kernel, (start, items, group) in self._ranges
            ]
            queue.finish()
            seconds = [0.0] * self._launch_count
            for (number, *_), event in zip(self._ranges, events, strict=True):
                nanoseconds = event.profile.end - event.profile.start
                seconds[self._launch_numbers[number]] += nanoseconds / 1e9
        transfers.download()
        return seconds

    def peaks(self) -> Peaks:
        return measure_peaks(self._session, self._capabilities)


def _places(
    outside: Sequence[Home], storage: Storage[OpenClLaunch], largest_buffer: int
) -> tuple[dict[Home, tuple[int, int]], list[int]]:
    """Each home's buffer and its offset there, and the sizes of the scratch buffers."""
    own = [*outside, *storage.constants]
    if not storage.sizes or storage.arena.size > largest_buffer:
        places = {home: (number, 0) for number, home in enumerate([*own, *storage.sizes])}
        return places, list(storage.sizes.values())
    places = {home: (number, 0) for number, home in enumerate(own)}
    places.update((home, (len(own), offset)) for home, offset in storage.arena.offsets.items())
    return places, [storage.arena.size]


def _starts(
    bound: Bound[OpenClLaunch], places: Mapping[Home, tuple[int, int]]
) -> list[tuple[int, int]]:
    pairs = zip(bound.launch.arguments, map(places.__getitem__, bound.homes), strict=True)
    return [(buffer, offset // tensor.dtype.size) for tensor, (buffer, offset) in pairs]
