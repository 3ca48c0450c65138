"""Lowers a segment to plain data for the runner: its steps, its kernels and its constants."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from foveal.backends.binaries import Binary
from foveal.backends.cpu.codegen import THREADS
from foveal.backends.cpu.compiled_bodies import CompiledBody, KernelInterface
from foveal.backends.cpu.compiling import compile_bodies
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.runner.abi import ABSOLUTE, ARENA, FIRST_ARRAY
from foveal.backends.cpu.runner.step_tables import CONSTANT, THREAD_COUNT, StepCall, assemble
from foveal.backends.cpu.runner.steps import SegmentLayout, aligned_copy
from foveal.backends.cpu.target import CACHE_LINE, GATHERED_BYTES, Target
from foveal.backends.cpu.thread_counts import common_to
from foveal.backends.lowering.memory.buffers import Buffer, BufferPlan, plan_buffers
from foveal.backends.lowering.memory.constants import ConstantPool, PackedConstant
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.protocol import Segment
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array
from foveal.graph.graph import Value
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_index, is_multiple
from foveal.ir.shapes import ShapeSpace, Unknown
from foveal.ir.shapes.functions import shape_function

Item = TypeVar("Item")

_THREAD_COUNT_HINT = 4
"""The thread count by which scratch memory per thread is placed in the arena."""

_THREAD_COUNT = Unknown(
    ShapeSpace(), THREAD_COUNT, (1, int(THREADS.bounds[1])), _THREAD_COUNT_HINT, _THREAD_COUNT_HINT
)


class LoweredSegment(NamedTuple):
    """A compiled segment. The steps of `layout` refer to the objects and constants by number."""

    layout: SegmentLayout
    objects: Sequence[Binary]
    constants: Sequence[PackedConstant[Array]]


def lower(
    segment: Segment[KernelSchedule[CpuLaunch]], target: Target, threads: int
) -> LoweredSegment:
    """Compiles a segment that was planned for this target, which need not be this machine."""

    def arrange(
        bodies: Sequence[CompiledBody],
    ) -> tuple[SegmentLayout, list[PackedConstant[Array]]]:
        own: dict[Var, Any] = {THREADS: _THREAD_COUNT}
        plan = plan_buffers(segment, [body.kernels for body in bodies], CACHE_LINE, own)
        # The largest go first, so that the room it takes to pack them is used again by the rest.
        by_size = sorted(plan.constants.items(), key=lambda item: -item[1].nbytes)
        held = {buffer: _CONSTANTS.of(tensor) for buffer, tensor in by_size}
        # The versions of a stage read the same packed weights.
        distinct = _numbered(held[buffer] for buffer in plan.constants)
        return _lay_out(segment, plan, {b: distinct[c] for b, c in held.items()}), [*distinct]

    schedules = [schedule for _, schedule in segment.steps]
    bodies, (layout, constants) = compile_bodies(schedules, target, threads, arrange)
    code = {k.launch.name: body.code[k.launch.name].binary for body in bodies for k in body.kernels}
    return LoweredSegment(layout, list(code.values()), constants)


def _numbered(items: Iterable[Item]) -> dict[Item, int]:
    """A number for each distinct item, in the order in which they first come."""
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def _lay_out(
    segment: Segment[KernelSchedule[CpuLaunch]],
    plan: BufferPlan[KernelInterface],
    constants: Mapping[Buffer, int],
) -> SegmentLayout:
    """The segment's table of steps, in which each argument is a buffer's slot and an offset."""
    arrays = [*segment.inputs, *segment.outputs]
    places: dict[Buffer, tuple[int, Extent]] = {
        v: (n, 0) for n, v in enumerate(arrays, FIRST_ARRAY)
    }
    places.update((buffer, (ARENA, offset)) for buffer, offset in plan.arena.offsets.items())
    places.update((buffer, (CONSTANT, number)) for buffer, number in constants.items())
    gap_slots = {v: slot for slot, v in enumerate(segment.inputs, FIRST_ARRAY + len(arrays))}

    steps, sizes = [], [plan.arena.size]
    functions = _numbered(bound.launch.name for bound in plan.launches)
    for bound in plan.launches:
        pitches: dict[Expr | None, int] = {
            tensor.pitch: gap_slots.get(value, ABSOLUTE)
            for tensor, value in bound.group.inputs.items()
        }
        arguments = [
            *(places[buffer] for buffer in bound.buffers),
            *(
                (pitches.get(scalar, ABSOLUTE), bound.formula(scalar))
                for scalar in bound.launch.scalars
            ),
        ]
        slots = [slot for slot, _ in arguments]
        steps.append(
            StepCall(functions[bound.launch.name], slots, bound.launch.fewest_tasks_per_chunk)
        )
        sizes += bound.unless_empty(bound.launch.tasks), bound.formula(bound.launch.cost)
        sizes += [number for _, number in arguments]
    for (donor, update), number in plan.aliases.items():
        copies = FIRST_ARRAY + donor, FIRST_ARRAY + len(segment.inputs) + update
        steps[number] = steps[number]._replace(copies=copies)
    elementwise = [(n, 0) for n, v in enumerate(segment.inputs) if _is_read_elementwise(v, plan)]
    gathered = _could_be_read_beyond(arrays, plan)
    return SegmentLayout(
        assemble(steps, shape_function([*sizes, *gathered.values()])),
        output_count=len(segment.outputs),
        allows_gaps=[_is_read_by_rows(value, segment) for value in segment.inputs],
        aliases=[*plan.aliases, *elementwise],
        gathered=[places[value][0] for value in gathered],
        thread_counts=common_to(bound.launch.thread_counts for bound in plan.launches),
    )


def _could_be_read_beyond(
    arrays: Sequence[Value], plan: BufferPlan[KernelInterface]
) -> dict[Buffer, Extent]:
    """The bytes of each array that kernels read, and that could be too small to gather from."""
    outside = set(arrays)
    sizes = {
        buffer: bound.bytes_of(tensor)
        for bound in plan.launches
        for tensor, buffer in zip(bound.launch.arguments, bound.buffers, strict=True)
        if buffer in outside and tensor.rank and tensor not in bound.launch.written
    }
    return {
        buffer: n for buffer, n in sizes.items() if not is_multiple(as_index(n), GATHERED_BYTES)
    }


def _is_read_elementwise(value: Value, plan: BufferPlan[KernelInterface]) -> bool:
    """Whether the only kernel reads each element of the input just before it writes that one."""
    if len(plan.launches) != 1 or not (only := plan.launches[0]).launch.read_elementwise:
        return False
    pairs = zip(only.launch.arguments, only.buffers, strict=True)
    return all(
        tensor in only.launch.read_elementwise for tensor, buffer in pairs if buffer is value
    )


def _is_read_by_rows(value: Value, segment: Segment[KernelSchedule[CpuLaunch]]) -> bool:
    """Whether every kernel that reads the input takes its pitch as an argument."""
    return all(
        tensor.pitch is not None and tensor not in group.views
        for group, _ in segment.steps
        for tensor, source in group.inputs.items()
        if source is value
    )


def _is_aligned(array: Array) -> bool:
    return array.nbytes >= CACHE_LINE and not address_of(array) % CACHE_LINE


_CONSTANTS = ConstantPool(lambda array: array if _is_aligned(array) else aligned_copy(array))
