"""Finds the first layer at which two ways of running one model give different results."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from foveal.core.dtypes import Array
from foveal.core.types import TensorSpec
from foveal.runtime.api.model import Model
from foveal.tools.differences import TOLERANCES, Difference, difference
from foveal.tools.layers import LayerResult, Layers

_RUNS_BEFORE_A_SEARCH = 4


@dataclass(frozen=True)
class Check:
    """One tensor, on both sides."""

    layer: str
    tensor: str
    types: tuple[str, str]
    difference: Difference
    tolerance: float

    @property
    def parts(self) -> bool:
        return self.difference.relative > self.tolerance


@dataclass(frozen=True)
class Comparison:
    outputs: Sequence[Check]
    """From a normal run."""
    layers: Sequence[Check]
    """From a run that stores every layer's result, and so fuses none with another."""
    first: Check | None
    only_when_fused: bool = False

    @property
    def parts(self) -> bool:
        return self.first is not None


def compare(
    models: tuple[Model, Model],
    inputs: Sequence[Array],
    tolerance: float | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Comparison:
    """`models` are one network, just loaded with two sets of options.

    Without a `tolerance`, integers must be equal and floats within `TOLERANCES`.
    """
    for_floats = max(TOLERANCES[model.options.precision] for model in models)
    done, total = 0, _RUNS_BEFORE_A_SEARCH

    def check(one: LayerResult, other: LayerResult) -> Check:
        a, b = one.array, other.array
        types = str(TensorSpec("", a.shape, a.dtype)), str(TensorSpec("", b.shape, b.dtype))
        usual = for_floats if a.dtype.kind == "f" else 0
        allowed = usual if tolerance is None else tolerance
        return Check(one.layer, one.tensor, types, difference(a, b, one.quantization), allowed)

    def on_both(*runs: Callable[[], Sequence[LayerResult]]) -> list[Check]:
        nonlocal done
        results = []
        for run in runs:
            progress(done, total)
            results.append(run())
            done += 1
        return list(map(check, *results))

    outputs = on_both(*(functools.partial(_outputs, model, inputs) for model in models))
    sides = [Layers(model, inputs) for model in models]
    layers = on_both(*(side.results for side in sides))
    first, parted_output = _first_parted(layers), _first_parted(outputs)
    if first or not parted_output:
        return Comparison(outputs, layers, first)

    @functools.cache
    def parted_by(number: int) -> Check | None:
        checks = on_both(*(functools.partial(side.results_so_far, number) for side in sides))
        return _first_parted(checks)

    # Storing every layer has hidden it, so look for the shortest start of the model that shows it.
    total += 2 * len(layers).bit_length()
    number = bisect.bisect_left(range(len(layers)), True, key=lambda n: bool(parted_by(n)))
    found = parted_by(number) if number < len(layers) else parted_output
    return Comparison(outputs, layers, found, only_when_fused=True)


def _outputs(model: Model, inputs: Sequence[Array]) -> list[LayerResult]:
    results = model.run({spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)})
    return [
        LayerResult("an output", spec.name, results[spec.name], spec.quantization)
        for spec in model.outputs
    ]


def _first_parted(checks: Sequence[Check]) -> Check | None:
    return next((check for check in checks if check.parts), None)
