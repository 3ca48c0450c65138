"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from foveal.core.dtypes import BOOL, INT64
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.types import TensorType
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.carried_sequences import carrying_items, listing_appended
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
    """A counted or conditional loop. Without `condition`, the body's own is ignored.

    One that changes the length of a sequence is unrolled if it can be, whatever its count.
    """
    require(bool(limit or condition), "without a trip count or a condition, it would never end")
    count = len(initial)
    body.require_form(2 + count, max(len(body.region.outputs), 1 + count))
    procedure, controls = LoopProcedure(bool(condition)), _controls(limit, condition)
    if not any(map(is_sequence, initial)):
        return _by_items(body, procedure, controls, initial)
    if not _keeps_lengths(body, controls, initial):
        fixed = [constant(idioms.contents("its count or condition", each)) for each in controls]
        with suppress(Undecided):
            results = body.unrolled(procedure, [*fixed, *initial], 1 + count)
            return _with_collections(body, procedure, controls, initial, results)
    return _by_appended_items(body, procedure, controls, initial)


def _by_appended_items(
    body: Subgraph, procedure: LoopProcedure, controls: Sequence[Value], initial: Sequence[Value]
) -> list[Value]:
    """A loop's results, where it lists what it appends to a sequence and does not carry that."""
    region, places = listing_appended(body.region, len(initial))
    kept = [x for at, x in enumerate(initial) if at not in places]
    end = len(region.outputs) - 1 - len(places)

    def completed(results: Sequence[Value]) -> list[Value]:
        whole, items = list(results[:end]), results[end:]
        for number, at in enumerate(places):
            whole.insert(at, sequence_of(items[number :: len(places)], after=initial[at]))
        return whole

    listing = replace(procedure, listed=len(places))
    return _by_items(replace(body, region=region), listing, controls, kept, completed)


def _by_items(
    body: Subgraph,
    procedure: LoopProcedure,
    controls: Sequence[Value],
    initial: Sequence[Value],
    then: Completion = list,
) -> list[Value]:
    """A loop's results after `then`, where it carries the items of each sequence."""
    lengths, items = _lengths_of(initial), flattened(initial)
    body = replace(body, region=carrying_items(body.region, lengths))

    def completed(results: Sequence[Value]) -> list[Value]:
        rest = iter(_with_collections(body, procedure, controls, items, results))
        carried = [
            sequence_of(islice(rest, lengths[at])) if at in lengths else next(rest)
            for at in range(len(initial))
        ]
        return then([*carried, *rest])

    return body.driven_by(procedure, [*controls, *items], completed)


def _lengths_of(carried: Sequence[Value]) -> dict[int, int]:
    return {at: len(items_of(x)) for at, x in enumerate(carried) if is_sequence(x)}


def _keeps_lengths(body: Subgraph, controls: Sequence[Value], initial: Sequence[Value]) -> bool:
    """Whether a trace shows that a loop's sequences keep their lengths, whatever it carries."""
    by_items = replace(body, region=carrying_items(body.region, _lengths_of(initial)))
    try:
        by_items.trace(_placeholders(controls, flattened(initial)))
    except (InputError, UnsupportedError):
        return False
    return True


def _controls(limit: Value | None, condition: Value | None) -> list[Value]:
    """A loop's trip count and first condition, with a default for one that is absent."""
    return [limit or constant(np.array(ENDLESS)), condition or constant(np.array(True))]


def _placeholders(controls: Sequence[Value], carried: Sequence[Value]) -> list[Value]:
    """Arguments for a loop's body, which have the types of the first and unknown contents."""

    def like(x: Value) -> Value:
        return sequence_of(map(like, items_of(x))) if is_sequence(x) else Value(x.type)

    number, proceed = TensorType((), INT64), TensorType(controls[1].shape, BOOL)
    return [Value(number), Value(proceed), *map(like, carried)]


def _with_collections(
    body: Subgraph,
    procedure: LoopProcedure,
    controls: Sequence[Value],
    initial: Sequence[Value],
    results: Sequence[Value],
) -> list[Value]:
    """A loop's results, with empty collections if its body never ran."""
    count = len(initial)
    if len(results) > count:
        return list(results)
    written = _scan_axes((), (), len(body.region.outputs) - 1 - count - procedure.listed)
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
        rows = body.trace(arguments)[first : first + len(written)]
    except Undecided as need:
        raise UnsupportedError(f"without any iteration, its shapes are unknown: {need}") from None
    axes = [scan_axis.place(row.rank + 1) for row, scan_axis in zip(rows, written, strict=True)]
    return [
        idioms.filled((*row.shape[:axis], 0, *row.shape[axis:]), 0, row.dtype)
        for row, axis in zip(rows, axes, strict=True)
    ]
