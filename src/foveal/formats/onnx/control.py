"""Branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import BOOL, INT64, Array
from foveal.core.errors import UnsupportedError
from foveal.core.types import TensorType
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.subgraphs import Body, Subgraph, Tensor
from foveal.graph.decisions import Undecided
from foveal.graph.graph import Value, constant
from foveal.ops.arguments import require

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
    """Without `condition`, what the body says about going on is ignored."""
    require(bool(limit or condition), "without a trip count or a condition, it would never end")
    count = len(initial)
    body.require_form(2 + count, max(len(body.block.outputs), 1 + count))
    start = condition or constant(np.array(True))

    @functools.cache
    def nothing_collected() -> list[Array]:
        types = [TensorType((), INT64), TensorType(start.shape, BOOL), *(v.type for v in initial)]
        written = _courses((), (), len(body.block.outputs) - 1 - count)
        return _without_rows(body, types, 1 + count, written)

    def iterate(step: Body, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        most, proceed, *carried = inputs
        trips = step.number("M", most)
        if not condition:
            step.expect(trips)
        rows: list[Sequence[Tensor]] = []
        while len(rows) < trips and (not condition or step.number("cond", proceed)):
            proceed, *results = step(np.array(len(rows), np.int64), proceed, *carried)
            carried = results[:count]
            rows.append(results[count:])
            step.check_room(rows)
        collected = [step.stack(column) for column in zip(*rows, strict=True)]
        return [*carried, *(collected if rows else nothing_collected())]

    endless = constant(np.array(np.iinfo(np.int64).max))
    return body.driven_by(iterate, [limit or endless, start, *initial])


class _Course(NamedTuple):
    """How a scan moves through one tensor."""

    axis: int
    is_backwards: int

    def place(self, rank: int) -> int:
        return idioms.counted_from_front([self.axis], rank)[0]

    def element(self, x: Tensor, number: int) -> Tensor:
        index = -1 - number if self.is_backwards else number
        key: Any = (*[slice(None)] * self.place(x.ndim), index, ...)
        return x[key]

    def stacked(self, step: Body, parts: Sequence[Tensor]) -> Tensor:
        return step.stack(parts[::-1] if self.is_backwards else parts, self.axis)


def _courses(axes: Sequence[int], directions: Sequence[int], count: int) -> list[_Course]:
    axes, directions = axes or [0] * count, directions or [0] * count
    require(len(axes) == len(directions) == count, f"it needs {count} axes and directions")
    return list(map(_Course, axes, directions))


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
    read = _courses(scan_input_axes, scan_input_directions, num_scan_inputs)
    written = _courses(scan_output_axes, scan_output_directions, len(body.block.outputs) - count)
    if _length(inputs[count:], read):
        return body.driven_by(functools.partial(_scan, read, written), inputs)
    types = [each.type for each in inputs[:count]]
    for x, course in zip(inputs[count:], read, strict=True):
        axis = course.place(x.rank)
        types.append(x.type._replace(shape=(*x.shape[:axis], *x.shape[axis + 1 :])))
    return [*inputs[:count], *map(constant, _without_rows(body, types, count, written))]


@converts("Scan", since=8)
def scan_in_batches(
    sequence_lens: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    count, batches = _carried_count(body, inputs, num_scan_inputs), _Course(0, False)
    read = _courses((), directions, num_scan_inputs)
    written = _courses((), (), len(body.block.outputs) - count)
    size = _length(inputs, [batches] * len(inputs))
    if sequence_lens or not size or not idioms.extent_of(inputs[-1], 1):
        raise UnsupportedError("in opset 8, sequence_lens and empty inputs are not implemented")

    def each_batch(step: Body, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        rows = [
            _scan(read, written, step, [batches.element(x, number) for x in tensors])
            for number in range(size)
        ]
        return [step.stack(column) for column in zip(*rows, strict=True)]

    return body.driven_by(each_batch, inputs)


def _carried_count(body: Subgraph, inputs: Sequence[Value], scanned: int) -> int:
    require(0 < scanned <= len(inputs), f"it cannot scan {scanned} of its {len(inputs)} inputs")
    count = len(inputs) - scanned
    body.require_form(len(inputs), max(len(body.block.outputs), count))
    return count


def _length(scanned: Sequence[Tensor | Value], read: Sequence[_Course]) -> int:
    lengths = {x.shape[c.place(len(x.shape))] for x, c in zip(scanned, read, strict=True)}
    require(len(lengths) == 1, f"its inputs must have one length, not {sorted(lengths)}")
    return lengths.pop()


def _scan(
    read: Sequence[_Course], written: Sequence[_Course], step: Body, inputs: Sequence[Tensor]
) -> list[Tensor]:
    count = len(inputs) - len(read)
    carried, scanned, rows = inputs[:count], inputs[count:], []
    length = _length(scanned, read)
    step.expect(length)
    for number in range(length):
        elements = [course.element(x, number) for x, course in zip(scanned, read, strict=True)]
        results = step(*carried, *elements)
        carried = results[:count]
        rows.append(results[count:])
        step.check_room(rows)
    columns = zip(written, zip(*rows, strict=True), strict=True)
    return [*carried, *(course.stacked(step, column) for course, column in columns)]


def _without_rows(
    body: Subgraph, arguments: Sequence[TensorType], first: int, written: Sequence[_Course]
) -> list[Array]:
    """What is collected, from output `first` on, when the body never runs."""
    if not written:
        return []
    try:
        rows = body.trace([Value(each) for each in arguments])[first:]
    except Undecided as need:
        raise UnsupportedError(f"without any iteration, its shapes are unknown: {need}") from None
    return [
        np.moveaxis(np.empty((0, *row.shape), row.dtype.numpy), 0, course.place(row.rank + 1))
        for row, course in zip(rows, written, strict=True)
    ]
