"""Rewrites the body of a Loop that carries sequences, so that only tensors enter and leave it.

A *place* numbers what the loop carries.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from foveal.core.errors import UnsupportedError
from foveal.formats.subgraphs import taking_items
from foveal.graph.graph import Value
from foveal.graph.trace.region import Key, Layer, Region
from foveal.graph.trace.sequences import items_of

_FIRST_INPUT, _FIRST_OUTPUT = 2, 1
"""Where place 0 lies: after the iteration's number and the condition, and after the condition."""


def carrying_items(body: Region, lengths: Mapping[int, int]) -> Region:
    """The body, carrying the items of the sequences at these places, which keep their lengths."""
    given = {_FIRST_OUTPUT + at: [object() for _ in range(n)] for at, n in lengths.items()}
    exits = [
        Layer(
            "what it carries",
            (body.outputs[at],),
            tuple(keys),
            partial(_items_of_length, len(keys)),
            takes_sequences=True,
        )
        for at, keys in given.items()
    ]
    outputs = [key for at, own in enumerate(body.outputs) for key in given.get(at, [own])]
    taken = {body.inputs[_FIRST_INPUT + at]: n for at, n in lengths.items()}
    return taking_items(replace(body, outputs=outputs, layers=[*body.layers, *exits]), taken)


def _items_of_length(length: int, sequence: Value) -> list[Value]:
    if len(items := items_of(sequence)) != length:
        raise UnsupportedError(
            "in a loop that holds a graph break or that data ends, a sequence can change its "
            "length only by one append in each iteration"
        )
    return items


def listing_appended(body: Region, count: int) -> tuple[Region, list[int]]:
    """The body without the sequences that it only appends to, and their places among `count`.

    What it appends to each becomes one of its last results.
    """
    appends = {at: layer for at in range(count) if (layer := _only_append(body, at))}
    dropped = {key for layer in appends.values() for key in (layer.inputs[0], *layer.outputs)}
    inputs, outputs = (
        [k for k in keys if k not in dropped] for keys in (body.inputs, body.outputs)
    )
    outputs += [layer.inputs[1] for layer in appends.values()]
    layers = [layer for layer in body.layers if dropped.isdisjoint(layer.outputs)]
    return replace(body, inputs=inputs, outputs=outputs, layers=layers), list(appends)


def _only_append(body: Region, place: int) -> Layer | None:
    """The layer that appends to the sequence at a place, if the body has no other use for that."""
    before, after = body.inputs[_FIRST_INPUT + place], body.outputs[_FIRST_OUTPUT + place]
    uses: list[Key | None] = [*body.outputs, *(key for each in body.layers for key in each.inputs)]
    if uses.count(before) == uses.count(after) == 1:
        for layer in (each for each in body.layers if each.operator == "SequenceInsert"):
            if layer.inputs[:-1] == (before,) and layer.outputs == (after,):
                return layer
    return None
