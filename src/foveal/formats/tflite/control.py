"""Branches, loops and calls. An option that names a subgraph arrives as that subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.network_builder import NetworkBuilder
from foveal.formats.subgraphs import Subgraph
from foveal.graph.graph import Value
from foveal.graph.trace.decisions import Undecided
from foveal.graph.trace.region import Key, Layer
from foveal.ops.procedures import WhileProcedure

converts = Converters()


@converts("IF")
def if_(
    condition: Value,
    *inputs: Value,
    then_subgraph_index: Subgraph,
    else_subgraph_index: Subgraph,
    output_count: int,
) -> list[Value]:
    for branch in (then_subgraph_index, else_subgraph_index):
        branch.require_form(len(inputs), output_count)
    is_true = idioms.scalar("cond", condition)
    return (then_subgraph_index if is_true else else_subgraph_index).call(*inputs)


@converts("STABLEHLO_COMPOSITE")
def composite(
    *inputs: Value,
    decomposition_subgraph_index: Subgraph,
    output_count: int,
    name: Any = None,
    version: int = 0,
    composite_attributes: Any = None,
    composite_attributes_format: int = 0,
) -> list[Value]:
    """A call of the decomposition. The other options are for engines that know it by its name."""
    decomposition_subgraph_index.require_form(len(inputs), output_count)
    return decomposition_subgraph_index.call(*inputs)


@converts("WHILE")
def while_(
    *initial: Value, cond_subgraph_index: Subgraph, body_subgraph_index: Subgraph
) -> list[Value]:
    """A loop whose iteration is the body and then the condition, after one test beforehand."""
    test, body, count = cond_subgraph_index, body_subgraph_index, len(initial)
    test.require_form(count, 1)
    body.require_form(count, count)
    before, after = (tuple((when, n) for n in range(count)) for when in ("before", "after"))
    iteration = NetworkBuilder()
    iteration.add(_call("body", body, before, after))
    iteration.add(_call("cond", test, after, ("go on",)))
    try:
        first = test.trace(initial)
    except Undecided as need:
        raise UnsupportedError(f"its condition cannot be traced whole: {need}") from None
    both = Subgraph(iteration.region(before, ("go on", *after)), {**body.captured, **test.captured})
    return both.driven_by(WhileProcedure(), [*first, *initial])


def _call(label: str, callee: Subgraph, inputs: Sequence[Key], outputs: tuple[Key, ...]) -> Layer:
    """A layer that calls a subgraph."""

    def build(*values: Value) -> list[Value]:
        captured = dict(zip(callee.captured, values[len(inputs) :], strict=True))
        return Subgraph(callee.region, captured).call(*values[: len(inputs)])

    return Layer(label, (*inputs, *callee.captured), outputs, build)
