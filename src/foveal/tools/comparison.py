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
from foveal.tools.layers import LayerProbe, LayerResult

_RUNS_BEFORE_A_SEARCH = 4


@dataclass(frozen=True)
class TensorComparison:
    """How far apart one tensor is on the two sides, and how far it may be."""

    layer: str
    tensor: str
    types: tuple[str, str]
    difference: Difference
    tolerance: float

    @property
    def diverges(self) -> bool:
        return self.difference.relative > self.tolerance


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    outputs: Sequence[TensorComparison]
    """The outputs of a normal run."""
    layers: Sequence[TensorComparison]
    """The results of a run that stores every layer's, and so fuses none with another."""
    first: TensorComparison | None
    """The first tensor that diverges, if one does."""
    only_when_fused: bool = False

    @property
    def diverges(self) -> bool:
        return self.first is not None


def compare(
    models: tuple[Model, Model],
    inputs: Sequence[Array],
    tolerance: float | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Comparison:
    """Runs `models`, which are one network just loaded with two sets of options, and compares.

    Without a `tolerance`, integers must be equal and floats within `TOLERANCES`.
    """
    for_floats = max(TOLERANCES[model.options.precision] for model in models)
    done, total = 0, _RUNS_BEFORE_A_SEARCH

    def check(one: LayerResult, other: LayerResult) -> TensorComparison:
        a, b = one.array, other.array
        types = str(TensorSpec("", a.shape, a.dtype)), str(TensorSpec("", b.shape, b.dtype))
        usual = for_floats if a.dtype.kind == "f" else 0
        allowed = usual if tolerance is None else tolerance
        return TensorComparison(
            one.layer, one.tensor, types, difference(a, b, one.quantization), allowed
        )

    def on_both(*runs: Callable[[], Sequence[LayerResult]]) -> list[TensorComparison]:
        nonlocal done
        results = []
        for run in runs:
            progress(done, total)
            results.append(run())
            done += 1
        return list(map(check, *results))

    outputs = on_both(*(functools.partial(_outputs, model, inputs) for model in models))
    sides = [LayerProbe(model, inputs) for model in models]
    layers = on_both(*(side.results for side in sides))
    first, diverging_output = _first_divergence(layers), _first_divergence(outputs)
    if first or not diverging_output:
        return Comparison(outputs, layers, first)

    @functools.cache
    def divergence_by(number: int) -> TensorComparison | None:
        checks = on_both(*(functools.partial(side.results_so_far, number) for side in sides))
        return _first_divergence(checks)

    # Storing every layer has hidden it, so look for the shortest start of the model that shows it.
    total += 2 * len(layers).bit_length()
    number = bisect.bisect_left(range(len(layers)), True, key=lambda n: bool(divergence_by(n)))
    found = divergence_by(number) if number < len(layers) else diverging_output
    return Comparison(outputs, layers, found, only_when_fused=True)


def _outputs(model: Model, inputs: Sequence[Array]) -> list[LayerResult]:
    results = model.run({spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)})
    return [
        LayerResult("an output", spec.name, results[spec.name], spec.quantization)
        for spec in model.outputs
    ]


def _first_divergence(checks: Sequence[TensorComparison]) -> TensorComparison | None:
    return next((check for check in checks if check.diverges), None)
