"""Makes one node, and so one kernel, of a loop whose body is small."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import BOOL, FLOAT16, FLOAT32
from foveal.core.limits import limits_in_force, require_within
from foveal.core.symbols import LARGEST_EXTENT
from foveal.formats import idioms
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.graph.trace.loops import MOST_STEP_NODES, TracedStep, scanned_element
from foveal.graph.trace.region import Region, within_a_loop
from foveal.ir.shapes import smaller
from foveal.ops.nn import movement
from foveal.ops.procedures import (
    ENDLESS,
    LoopProcedure,
    Numbered,
    Procedure,
    Scan,
    ScanAxis,
    WhileProcedure,
    scanned_length,
)

MOST_RESERVED_ELEMENTS = 2**22
"""The most elements to reserve for the rows of a loop that may end early and need few of them."""

_Body: TypeAlias = Callable[[Value, Sequence[Value]], list[Value]]
"""Traces a subgraph, given the number of the call and its arguments."""


def in_one_kernel(
    procedure: Procedure, region: Region, inputs: Sequence[Value], captured: Sequence[Value]
) -> list[Value] | None:
    """The results of a procedure whose calls of `region` also take `captured`, if they fit one."""
    is_numbered, outer = isinstance(procedure, Numbered), [*inputs, *captured]
    if len(region.layers) > MOST_STEP_NODES:
        return None

    def body(number: Value, arguments: Sequence[Value]) -> list[Value]:
        results = region.trace([*[number] * is_numbered, *arguments, *captured])
        return [idioms.as_type(v, FLOAT32) if v.dtype is FLOAT16 else v for v in results]

    procedure = procedure.inner if isinstance(procedure, Numbered) else procedure
    if type(procedure) is Scan:
        return _scan(procedure, body, inputs, outer)
    if within_a_loop.get():
        return None  # Only the host can count its iterations with those of the outer loop.
    if isinstance(procedure, LoopProcedure) and not procedure.listed:
        most, *state = inputs
        step = TracedStep.of(lambda n, given: body(n, [n, *given]), state, outer)
        return _repeat(step, most, procedure.heeds_condition) if step else None
    if isinstance(procedure, WhileProcedure):
        step = TracedStep.of(lambda n, given: body(n, given[1:]), inputs, outer)
        return _repeat(step, constant(np.array(ENDLESS)), heeds_condition=True) if step else None
    return None


def _scan(
    scan: Scan, body: _Body, inputs: Sequence[Value], outer: Sequence[Value]
) -> list[Value] | None:
    """The results of a scan as one kernel, or `None` if it does not suit one."""
    read, written = ([ScanAxis(*each) for each in side] for side in (scan.read, scan.written))
    initials, scanned = inputs[: -len(read)], inputs[-len(read) :]

    def step(number: Value, state: Sequence[Value]) -> list[Value]:
        elements = [
            apply(scanned_element, x, number, scan_axis.place(x.rank), bool(scan_axis.is_backwards))
            for x, scan_axis in zip(scanned, read, strict=True)
        ]
        return body(number, [*state, *elements])

    if not (traced := TracedStep.of(step, initials, outer)):
        return None
    length = scanned_length(scanned, read)
    require_within("loop_iterations", length, "the number of iterations")
    if (record := traced.repeated(length)).value.is_constant:
        return None
    results = record.results(length)
    return [*results[: len(initials)], *map(_along, written, results[len(initials) :])]


def _along(scan_axis: ScanAxis, rows: Value) -> Value:
    """Collected rows, in the direction and along the axis that a scan writes them."""
    rows = idioms.subscript(rows, [slice(None, None, -1)]) if scan_axis.is_backwards else rows
    axis = scan_axis.place(rows.rank)
    order = (*range(1, axis + 1), 0, *range(axis + 1, rows.rank))
    return apply(movement.transpose, rows, order) if axis else rows


def _repeat(step: TracedStep, most: Value, heeds_condition: bool) -> list[Value] | None:
    """The results of up to `most` steps as one kernel, or `None` if they do not suit one.

    The first part of the step's state says whether to go on, and is not among the results.
    """
    flag = step.state[0]
    if flag.dtype is not BOOL or flag.type.size != 1 or most.type.size != 1:
        return None
    if not most.dtype.is_integer or (steps := idioms.size("M", most)) <= 0:
        return None
    if heeds_condition and flag in step.parts:
        return _while_it_holds(step, steps)
    if heeds_condition and not idioms.scalar("cond", flag):
        return None
    require_within("loop_iterations", steps, "the number of iterations")
    if steps > LARGEST_EXTENT or (record := step.repeated(steps)).value.is_constant:
        return None
    return record.results(steps)[1:]


def _while_it_holds(step: TracedStep, most: int) -> list[Value] | None:
    """The results of a loop that its condition ends. The graph breaks at its count of steps.

    The kernel may go one step beyond the limit on iterations, so that the count shows the excess.
    """
    most = smaller(most, min(limits_in_force().loop_iterations + 1, LARGEST_EXTENT))
    if most * sum(row.type.size for row in step.rows) > MOST_RESERVED_ELEMENTS:
        return None
    if (record := step.repeated(most, condition=step.state[0])).value.is_static:
        return None
    count = idioms.size("the number of iterations", record.last(step.counter))
    require_within("loop_iterations", count, "the number of iterations")
    return record.results(count)[1:] if count < LARGEST_EXTENT else None
