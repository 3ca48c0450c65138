"""Times the kernels of a program, and sets each against its device's rooflines."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from foveal.backends.profiling.roofline import CountedKernel, roofs_of
from foveal.backends.profiling.timing import duration_of, made_up, medians
from foveal.backends.profiling.work import Work, work_of
from foveal.backends.protocol import AnyBackend, Executable, Outline, Segment, Timed
from foveal.core.dtypes import Array
from foveal.graph.fusion.group import Group
from foveal.runtime.compile.program import Program, layers_of, types_of
from foveal.runtime.reports.profile import KernelProfile, Profile

SECONDS_TO_PROFILE = 0.25
"""The time to spend on a whole program, which its segments share."""


def profile_program(program: Program, inputs: Sequence[Array] | None = None) -> Profile:
    """The time of each kernel of a program, on these inputs or else on noise."""
    if inputs is None:
        inputs = [made_up(value.type) for value in program.inputs]
    arrays = [*map(np.asarray, inputs), *(np.empty(*each) for each in program.io_binding.made)]
    budget = SECONDS_TO_PROFILE / max(len(program.segments), 1)
    kernels: list[KernelProfile] = []
    for (backend, segment), compiled in zip(program.segments, program.compile(), strict=True):
        read, made = ([arrays[slot] for slot in each] for each in (compiled.reads, compiled.writes))
        is_restored = compiled.key and not isinstance(compiled.executable, Timed)
        executable = backend.compile(segment) if is_restored else compiled.executable
        kernels += _profile_segment(backend, segment, executable, read, made, budget)
    return Profile(kernels)


def _profile_segment(
    backend: AnyBackend,
    segment: Segment[Any],
    executable: Executable,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    budget: float,
) -> Iterator[KernelProfile]:
    """The profile of each kernel of a segment, whose outputs it fills.

    A back end that cannot time its kernels gets one row for them all.
    """
    row = functools.partial(KernelProfile, backend.name, backend.device)
    steps = (executable.segment if isinstance(executable, Timed) else segment).steps
    outlines = [(group, schedule.outlines) for group, schedule in steps]
    if not isinstance(executable, Timed):
        (seconds,) = medians(lambda: [duration_of(lambda: executable(inputs, outputs))], budget)
        operators = tuple(name for group, _ in steps for name in group.operators)
        layers = dict.fromkeys(name for group, _ in steps for name in layers_of(group, operators))
        read, made = (
            ", ".join(str(v.type) for v in vs) for vs in (segment.inputs, segment.outputs)
        )
        work = sum((each for pair in outlines for each in work_of(*pair)), Work())
        yield row(operators, read, made, seconds, work, None, layers=tuple(layers))
        return
    times = medians(lambda: executable.time_kernels(inputs, outputs), budget)
    kernels, peaks = list(_counted(outlines, iter(times))), executable.peaks() if times else None
    roofs = roofs_of(kernels, peaks) if peaks else [()] * len(kernels)
    for (group, outline, work), seconds, own in zip(kernels, times, roofs, strict=True):
        read, made = types_of(group, work.reads), types_of(group, outline.results)
        names = layers_of(group, outline.operators)
        yield row(
            outline.operators, read, made, seconds, work, peaks, own, names, bool(outline.winograd)
        )


def _counted(
    steps: Sequence[tuple[Group, Sequence[Outline]]], times: Iterator[float]
) -> Iterator[CountedKernel]:
    """Each kernel with its work.

    A version for other sizes took no time, and has none. Of several kernels that build one result,
    such as a histogram's two, the slowest has it all.
    """
    for group, outlines in steps:
        seconds = [next(times) for _ in outlines]
        ran = sorted((n for n, taken in enumerate(seconds) if taken), key=seconds.__getitem__)
        works = dict(zip(ran, work_of(group, [outlines[n] for n in ran]), strict=True))
        for number, outline in enumerate(outlines):
            yield CountedKernel(group, outline, works.get(number, Work()))
