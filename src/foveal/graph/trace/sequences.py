"""Sequences of tensors, whose lengths are known when tracing.

A sequence is a value without elements, made by a chain of nodes with one link for each item. So
whatever follows or replaces values does the same for its items. Its readers take the items straight
from the chain, which is therefore never compiled.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from foveal.core.dtypes import BOOL
from foveal.core.errors import InputError
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ir.arithmetic import cast
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import require
from foveal.ops.definition import operator


@operator
def sequence_link(*, earlier: Tensor | None = None, item: Tensor | None = None) -> Tensor:
    """The sequence `earlier` and then `item`. With neither, it is the empty one."""
    return stage((0,), lambda place: cast(place, BOOL))


def is_sequence(value: Value) -> bool:
    return value.producer is not None and value.producer.operator is sequence_link


def _link_of(sequence: Value) -> Sequence[Value]:
    """The earlier sequence and the last item, or nothing if it is empty. Raises for a tensor."""
    if not (sequence.producer and is_sequence(sequence)):
        raise InputError(f"it needs a sequence, not {sequence.type}")
    return sequence.producer.inputs


def sequence_of(items: Iterable[Value], *, after: Value | None = None) -> Value:
    """The sequence of `items`, which follow those of the sequence `after` if there is one."""
    sequence = after or apply(sequence_link)
    for item in items:
        require(not is_sequence(item), "the items of a sequence must be tensors")
        held = (_link_of(sequence) or [item])[-1].dtype
        require(held is item.dtype, f"a sequence cannot hold {held} and {item.dtype}")
        sequence = apply(sequence_link, earlier=sequence, item=item)
    return sequence


def items_of(sequence: Value) -> list[Value]:
    """The tensors in a sequence."""
    items = []
    while link := _link_of(sequence):
        sequence, item = link
        items.append(item)
    return items[::-1]


def flattened(values: Iterable[Value]) -> list[Value]:
    """The values, with its items in place of each sequence."""
    return [x for value in values for x in (items_of(value) if is_sequence(value) else [value])]
