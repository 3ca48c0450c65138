"""The operators of resource variables, in the form that `resources.py` gives them."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.formats.converters import Converters
from foveal.formats.subgraphs import Subgraph
from foveal.graph.graph import Value, constant

converts = Converters()


@converts("VAR_HANDLE")
def handle_of(*, container: Any = None, shared_name: Any = None) -> Value:
    """A stand-in for subgraphs to pass around. Its readers already know which variable it names."""
    return constant(np.array(0, np.int32))


@converts("READ_VARIABLE")
@converts("ASSIGN_VARIABLE")
def transferred(handle: Value, contents: Value) -> Value:
    return contents


@converts("CALL_ONCE")
def call_once(*variables: Value, init_subgraph_index: Subgraph) -> list[Value]:
    init_subgraph_index.require_form(len(variables), len(variables))
    return init_subgraph_index.trace(variables)
