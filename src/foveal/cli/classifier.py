"""Runs a model as an image classifier."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foveal.cli.image_input import ImageInput
from foveal.cli.normalisation import Normalisation
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.types import TensorSpec
from foveal.runtime.model import Model
from foveal.runtime.plan import Plan

_ROUNDING = 1e-3
"""How far rounding may take a probability beyond 0 or 1."""


@dataclass(frozen=True)
class Classification:
    probabilities: Array
    input: ImageInput
    normalisation: Normalisation
    plan: Plan
    compile_seconds: float
    first_run_seconds: float
    """Apart from later runs, as some OpenCL drivers finish compiling at the first launch."""
    run_seconds: float

    @property
    def ranking(self) -> list[int]:
        """The classes, likeliest first."""
        return [int(index) for index in np.argsort(-self.probabilities, kind="stable")]


class Classifier:
    """A model that takes one image, and gives one score for each class."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._input = ImageInput(_only("input", model.inputs))
        self._output = output = _only("output", model.outputs)
        is_real = output.dtype.kind == "f" or output.quantization
        if not is_real or sum(extent != 1 for extent in output.shape[1:]) > 1:
            raise InputError(
                f"the model is no image classifier: its output {output.name!r} is {output}, "
                "not a score for each class"
            )

    def classify(self, rgb: Array, normalisation: Normalisation | None = None) -> Classification:
        normalisation = normalisation or self._input.usual_normalisation
        tensor = self._input.tensor_for(rgb, normalisation)
        _, compile_seconds = _timed(self._model.compile, tensor)
        _, first_run_seconds = _timed(self._model, tensor)
        output, run_seconds = _timed(self._model, tensor)
        return Classification(
            _probabilities(self._scores(output)),
            self._input,
            normalisation,
            self._model.explain(tensor),
            compile_seconds,
            first_run_seconds,
            run_seconds,
        )

    def _scores(self, output: Array) -> Array:
        scores: Array = output.reshape(self._input.batch, -1)[0].astype(np.float64)
        if quantization := self._output.quantization:
            scores = (scores - quantization.zero_point) * quantization.scale
        if not np.all(np.isfinite(scores)):
            raise InputError("the model's scores are not finite; check --mean and --scale")
        return scores


def _only(role: str, specs: list[TensorSpec]) -> TensorSpec:
    if len(specs) != 1:
        raise InputError(f"the model is no image classifier: it has {len(specs)} {role}s, not one")
    return specs[0]


def _timed(function: Callable[[Array], Any], tensor: Array) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(tensor), time.perf_counter() - start


def _probabilities(scores: Array) -> Array:
    """Scores within 0 to 1 are probabilities already. Others are logits."""
    if scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING:
        return scores
    # A lone logit is the log-odds of yes against no.
    logits = np.append(scores, 0) if scores.size == 1 else scores
    probabilities: Array = np.exp(scores - np.logaddexp.reduce(logits))
    return probabilities
