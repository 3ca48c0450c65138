"""Sequences of tensors. They exist only while tracing, so a program serves one length of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from foveal.core.dtypes import INT64
from foveal.core.limits import NODES
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.reader import element_type
from foveal.formats.subgraphs import Subgraph
from foveal.graph.graph import Value, constant
from foveal.graph.trace.sequences import is_sequence, items_of, sequence_of
from foveal.ir.shapes import certainly_same_shape
from foveal.ops.arguments import require
from foveal.ops.procedures import Map

converts = Converters()

TAKES_SEQUENCES = frozenset(
    {
        "ConcatFromSequence",
        "Identity",
        "SequenceAt",
        "SequenceErase",
        "SequenceInsert",
        "SequenceLength",
    }
)
"""The operators that may be given a sequence, besides those that hold a subgraph."""


def _place(position: Value | None, count: int, last: int) -> int:
    """A position among `count` items, counted from the front. It is `last` at most, by default."""
    place = last if position is None else idioms.integer("position", position)
    require(-count <= place <= last, f"position {place} is out of range for {count} tensors")
    return place + count if place < 0 else place


@converts("SequenceEmpty")
def empty(*, dtype: int | None = None) -> Value:
    if dtype:
        element_type(dtype)
    return sequence_of([])


@converts("SequenceConstruct")
def construct(*items: Value) -> Value:
    return sequence_of(items)


@converts("SequenceLength")
def length(sequence: Value) -> Value:
    return constant(np.array(len(items_of(sequence)), INT64.numpy))


@converts("SequenceAt")
def item_at(sequence: Value, position: Value) -> Value:
    """One item. Among those of one shape, a computed position is a gather and no graph break."""
    items = items_of(sequence)
    if position.is_static or not _are_alike(items):
        return items[_place(position, len(items), len(items) - 1)]
    return idioms.gather(idioms.stack(items, 0), idioms.reshape(position, ()), 0)


def _are_alike(items: Sequence[Value]) -> bool:
    return bool(items) and all(certainly_same_shape(x.shape, items[0].shape) for x in items)


@converts("SequenceInsert")
def insert(sequence: Value, item: Value, position: Value | None = None) -> Value:
    if position is None:
        return sequence_of([item], after=sequence)
    items = items_of(sequence)
    place = _place(position, len(items), len(items))
    if place == len(items):
        return insert(sequence, item)
    return sequence_of([*items[:place], item, *items[place:]])


@converts("SequenceErase")
def erase(sequence: Value, position: Value | None = None) -> Value:
    items = items_of(sequence)
    del items[_place(position, len(items), len(items) - 1)]
    return sequence_of(items)


@converts("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: Literal[0, 1] = 1
) -> Value:
    """The parts of `x`. `split` lists their sizes, or is the size of all but perhaps the last.

    As in ONNX Runtime, `keepdims` also applies to a `split` of 1, which is PyTorch's `unbind`.
    """
    if split and split.rank:
        return sequence_of(idioms.split(x, axis, idioms.size_list("split", split)))
    extent, size = idioms.extent_of(x, axis), idioms.size("split", split or 1)
    require(size > 0, f"split must be positive, not {size}")
    count = int(-(-extent // size))
    NODES.spend(count)
    sizes = [*[size] * (count - 1), extent - size * (count - 1)] if count else []
    parts = idioms.split(x, axis, sizes)
    return sequence_of(
        parts if keepdims or size > 1 else (idioms.squeeze(p, [axis]) for p in parts)
    )


@converts("ConcatFromSequence")
def concatenated(sequence: Value, *, axis: int, new_axis: Literal[0, 1] = 0) -> Value:
    items = items_of(sequence)
    require(items, "the sequence is empty")
    return (idioms.stack if new_axis else idioms.concatenate)(items, axis)


@converts("SequenceMap")
def mapped(first: Value, *others: Value, body: Subgraph, output_count: int) -> list[Value]:
    """A sequence for each result of `body`. An input that is a tensor goes whole to every call."""
    body.require_form(1 + len(others), output_count)
    count = len(items_of(first))
    columns = [items_of(x) if is_sequence(x) else [x] * count for x in (first, *others)]
    require(all(len(each) == count for each in columns), "its sequences must have one length")

    def completed(results: Sequence[Value]) -> list[Value]:
        return [sequence_of(results[at::output_count]) for at in range(output_count)]

    arguments = [x for row in zip(*columns, strict=True) for x in row]
    return body.driven_by(Map(len(columns)), arguments, completed)
