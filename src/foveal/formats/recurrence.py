"""Unrolls a recurrent cell over a sequence, for both formats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.core.limits import NODES
from foveal.formats import idioms
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import movement


def unroll(
    cell: AnyOperator,
    shares: Value,
    state: Sequence[Value],
    *,
    backwards: bool = False,
    **arguments: Any,
) -> tuple[Value, Sequence[Value]]:
    """The first part of the state after each step, as time x batch x units, and the last state."""
    steps = range(shares.shape[0])
    shape, rows = (len(steps), *state[0].shape), {}
    if not steps:
        return idioms.filled(shape, 0, state[0].dtype), state
    NODES.spend(len(steps))
    for step in reversed(steps) if backwards else steps:
        state = make_node(cell, shares, np.int32(step), *state, **arguments).outputs
        rows[step] = state[0]
    return idioms.reshape(idioms.concatenate([rows[step] for step in steps], 0), shape), state


def swap_time_and_batch(x: Value) -> Value:
    return apply(movement.transpose, x, (1, 0, *range(2, x.rank)))
