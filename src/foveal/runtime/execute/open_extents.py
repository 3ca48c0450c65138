"""The symbols for the extents that a model's file leaves open."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from foveal.core.symbols import Symbols, symbols_for
from foveal.core.types import TensorSpec
from foveal.runtime.execute.executor import Signature, dimensions_of

LEAST_HINT = 16
"""For any axis but the first. In the first call it may be unusually short, as an empty cache is."""


def open_extents(specs: Sequence[TensorSpec], signature: Signature) -> Symbols:
    """Axes that the file gives one name share a symbol. Arrays beyond the specs are fixed."""
    kinds: list[Hashable] = []
    hints: list[int] = []
    for number, ((shape, _), spec) in enumerate(itertools.zip_longest(signature, specs)):
        for axis, extent in enumerate(shape):
            is_open = spec and (not spec.has_rank or spec.shape[axis] is None)
            name = spec and spec.axis_names and spec.axis_names[axis]
            kinds.append((name or (number, axis)) if is_open else None)
            hints.append(max(extent, LEAST_HINT if axis else 1))
    return symbols_for(dimensions_of(signature), kinds, hints)
