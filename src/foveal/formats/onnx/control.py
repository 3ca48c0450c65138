"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from foveal.core.dtypes import BOOL, INT64
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.types import TensorType
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.subgraphs import Subgraph
from foveal.graph.graph import Value, constant
from foveal.graph.trace.decisions import Undecided
from foveal.graph.trace.region import Completion
from foveal.graph.trace.sequences import flattened, is_sequence, items_of, sequence_of
from foveal.ops.arguments import require
from foveal.ops.procedures import (
    ENDLESS,
    LoopProcedure,
    Scan,
    ScanAxis,
    ScanOfBatches,
    scanned_length,
)

converts = Converters()


@converts("If")
def if_(
    condition: Value, *, then_branch: Subgraph, else_branch: Subgraph, output_count: int
) -> list[Value]:
    for branch in (then_branch, else_branch):
        branch.require_form(0, output_count)
    return (then_branch if idioms.scalar("cond", condition) else else_branch).call()


@converts("Loop")
def loop(
    limit: Value | None = None, condition: Value | None = None, *initial: Value, body: Subgraph
) -> list[Value]:
    """A counted or conditional loop. Without `condition`, the body's own is ignored."""
    require(bool(limit or condition), "without a trip count or a condition, it would never end")
    count = len(initial)
    body.require_form(2 + count, max(len(body.region.outputs), 1 + count))
    run = _loop_of_sequences if any(map(is_sequence, initial)) else _loop_of_tensors
    return run(body, limit, condition, initial)


def _loop_of_tensors(
    body: Subgraph,
    limit: Value | None,
    condition: Value | None,
    initial: Sequence[Value],
    regrouped: Completion = list,
) -> list[Value]:
    """The results of a loop that carries only tensors, after `regrouped`."""
    controls = _controls(limit, condition)
    return body.driven_by(
        LoopProcedure(bool(condition)),
        [*controls, *initial],
        lambda results: regrouped(_with_collections(body, controls, initial, results)),
    )


def _loop_of_sequences(
    body: Subgraph, limit: Value | None, condition: Value | None, initial: Sequence[Value]
) -> list[Value]:
    """The results of a loop that carries sequences.

    If they keep their lengths, it is a loop over their items. Otherwise it must be unrolled.
    """
    lengths = {at: len(items_of(x)) for at, x in enumerate(initial) if is_sequence(x)}
    by_items = body.carrying_items({1 + at: count for at, count in lengths.items()}, skipped=1)
    items = flattened(initial)
    if not _traces(by_items, _placeholders(_controls(limit, condition), items)):
        controls = _controls(limit and _fixed("M", limit), condition and _fixed("cond", condition))
        with suppress(Undecided):
            procedure = LoopProcedure(bool(condition))
            results = body.unrolled(procedure, [*controls, *initial], 1 + len(initial))
            return _with_collections(body, controls, initial, results)

    def regrouped(results: Sequence[Value]) -> list[Value]:
        rest = iter(results)
        carried = [
            sequence_of(islice(rest, lengths[at])) if at in lengths else next(rest)
            for at in range(len(initial))
        ]
        return [*carried, *rest]

    return _loop_of_tensors(by_items, limit, condition, items, regrouped)


def _controls(limit: Value | None, condition: Value | None) -> list[Value]:
    """A loop's trip count and first condition, with a default for one that is absent."""
    return [limit or constant(np.array(ENDLESS)), condition or constant(np.array(True))]


def _fixed(name: str, value: Value) -> Value:
    return constant(idioms.contents(name, value))


def _placeholders(controls: Sequence[Value], carried: Sequence[Value]) -> list[Value]:
    """Arguments for a loop's body, which have the types of the first and unknown contents."""

    def like(x: Value) -> Value:
        return sequence_of(map(like, items_of(x))) if is_sequence(x) else Value(x.type)

    number, proceed = TensorType((), INT64), TensorType(controls[1].shape, BOOL)
    return [Value(number), Value(proceed), *map(like, carried)]


def _traces(body: Subgraph, arguments: Sequence[Value]) -> bool:
    try:
        body.trace(arguments)
    except (InputError, UnsupportedError):
        return False
    return True


def _with_collections(
    body: Subgraph, controls: Sequence[Value], initial: Sequence[Value], results: Sequence[Value]
) -> list[Value]:
    """A loop's results, with empty collections if its body never ran."""
    count = len(initial)
    if len(results) > count:
        return list(results)
    written = _scan_axes((), (), len(body.region.outputs) - 1 - count)
    return [*results, *_without_rows(body, _placeholders(controls, initial), 1 + count, written)]


def _scan_axes(axes: Sequence[int], directions: Sequence[int], count: int) -> list[ScanAxis]:
    """The axis and direction of each of `count` tensors. Both default to 0."""
    axes, directions = axes or [0] * count, directions or [0] * count
    require(len(axes) == len(directions) == count, f"it needs {count} axes and directions")
    return list(map(ScanAxis, axes, directions))


@converts("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    count = _carried_count(body, inputs, num_scan_inputs)
    read = _scan_axes(scan_input_axes, scan_input_directions, num_scan_inputs)
    written = _scan_axes(scan_output_axes, scan_output_directions, len(body.region.outputs) - count)
    if scanned_length(inputs[count:], read):
        return body.driven_by(Scan(read, written), inputs)
    types = [each.type for each in inputs[:count]]
    for x, scan_axis in zip(inputs[count:], read, strict=True):
        axis = scan_axis.place(x.rank)
        types.append(x.type._replace(shape=(*x.shape[:axis], *x.shape[axis + 1 :])))
    return [*inputs[:count], *_without_rows(body, list(map(Value, types)), count, written)]


@converts("Scan", since=8)
def scan_in_batches(
    sequence_lens: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    """Opset 8's scan, whose tensors all have a first axis of batches."""
    count, batches = _carried_count(body, inputs, num_scan_inputs), ScanAxis(0)
    read = _scan_axes((), directions, num_scan_inputs)
    written = _scan_axes((), (), len(body.region.outputs) - count)
    size = scanned_length(inputs, [batches] * len(inputs))
    if sequence_lens or not size or not idioms.extent_of(inputs[-1], 1):
        raise UnsupportedError("in opset 8, sequence_lens and empty inputs are not implemented")
    return body.driven_by(ScanOfBatches(read, written), inputs)


def _carried_count(body: Subgraph, inputs: Sequence[Value], scanned: int) -> int:
    """The number of a scan's inputs that are loop-carried state. It checks the body's form."""
    require(0 < scanned <= len(inputs), f"it cannot scan {scanned} of its {len(inputs)} inputs")
    count = len(inputs) - scanned
    body.require_form(len(inputs), max(len(body.region.outputs), count))
    return count


def _without_rows(
    body: Subgraph, arguments: Sequence[Value], first: int, written: Sequence[ScanAxis]
) -> list[Value]:
    """What is collected, from output `first` on, when the body never runs."""
    if not written:
        return []
    try:
        rows = body.trace(arguments)[first:]
    except Undecided as need:
        raise UnsupportedError(f"without any iteration, its shapes are unknown: {need}") from None
    axes = [scan_axis.place(row.rank + 1) for row, scan_axis in zip(rows, written, strict=True)]
    return [
        idioms.filled((*row.shape[:axis], 0, *row.shape[axis:]), 0, row.dtype)
        for row, axis in zip(rows, axes, strict=True)
    ]
