"""Checks a model against the limits as if every call were inlined, without inlining any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from foveal.core.errors import InputError, ModelError
from foveal.core.limits import require_within

Graph = TypeVar("Graph")


class _Size(NamedTuple):
    """A graph's number of operators and its depth of nesting, with all its calls inlined."""

    operators: int
    depth: int


def require_modest_calls(
    main: Graph, contents: Callable[[Graph], tuple[int, Sequence[Graph]]]
) -> None:
    """Raises if a model's subgraphs recurse, nest too deeply or expand to too many operators.

    `contents` gives a graph's own number of operators, and the graph behind each call in it.
    """
    # Each entry holds its graph, so that no other can take the same `id`.
    known: dict[int, tuple[Graph, _Size | None]] = {}

    def measure(graph: Graph, depth: int) -> _Size:
        require_within("nesting", depth, "the depth of its subgraphs")
        if id(graph) not in known:
            known[id(graph)] = graph, None
            own, callees = contents(graph)
            sizes = [measure(callee, depth + 1) for callee in callees]
            operators = own + sum(size.operators for size in sizes)
            require_within("nodes", operators, "the number of its operators")
            known[id(graph)] = graph, _Size(operators, max((s.depth + 1 for s in sizes), default=0))
        if (size := known[id(graph)][1]) is None:
            raise ModelError("its subgraphs or functions call each other without end")
        require_within("nesting", depth + size.depth, "the depth of its subgraphs")
        return size

    try:
        measure(main, 0)
    except InputError as error:
        raise ModelError(str(error)) from None
