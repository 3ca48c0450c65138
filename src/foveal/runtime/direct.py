"""The public face of an operator: it traces inside `jit`, and runs at once outside."""

from __future__ import annotations

import functools
from typing import Any

from foveal.graph.build import make_node, named_arguments
from foveal.graph.tracing import Traced
from foveal.ops.definition import AnyOperator
from foveal.runtime.jit import Arguments, Jitted


class Direct(Jitted):
    """Only tensor parameters are run-time values: an array given for an attribute is its value."""

    def __init__(self, operator: AnyOperator) -> None:
        @functools.wraps(operator.definition)
        def add_node(*args: Any, **kwargs: Any) -> Traced | tuple[Traced, ...]:
            results = tuple(map(Traced, make_node(operator, *args, **kwargs).outputs))
            return results[0] if len(results) == 1 else results

        super().__init__(add_node, {})
        self._operator = operator

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return Arguments((), named_arguments(self._operator, *args, **kwargs))
