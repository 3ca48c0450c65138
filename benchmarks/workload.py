"""A model with inputs for it, and the test of whether two engines agree on them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from skimage.data import chelsea

import foveal as fv
from benchmarks.engines import Tensors
from foveal.cli.image_input import ImageInput
from foveal.core.dtypes import Array

_FLOAT_TOLERANCE = 1e-4
_QUANTIZED_TOLERANCE = 0.2
"""Rounding adds up over layers: LiteRT's own kernel sets differ by a tenth on MobileNetV2."""


class Workload:
    def __init__(self, path: Path) -> None:
        model = fv.load(path, backends="reference")
        self.path = path
        self.inputs: Tensors = {spec.name: _example(spec) for spec in model.inputs}
        self._model = model
        operators = {name for k in model.explain(self.inputs).kernels for name in k.operators}
        quantized = "quantize" in operators or any(spec.quantization for spec in model.inputs)
        self.tolerance = _QUANTIZED_TOLERANCE if quantized else _FLOAT_TOLERANCE

    def reference_outputs(self) -> Tensors:
        return self._model.run(self.inputs)

    def error(self, outputs: Tensors, expected: Tensors) -> float:
        """The largest difference in any output, relative to that output's largest magnitude."""
        errors = []
        for spec in self._model.outputs:
            zero = spec.quantization.zero_point if spec.quantization else 0
            found, wanted = (each[spec.name].astype(float) - zero for each in (outputs, expected))
            if found.shape != wanted.shape:
                return np.inf
            peak = np.abs(wanted).max(initial=0) or 1
            errors.append(np.abs(found - wanted).max(initial=0) / peak)
        return float(np.max(errors))


def _example(spec: fv.TensorSpec) -> Array:
    """A photo where one fits, since noise leaves a classifier's output too flat to compare."""
    try:
        image = ImageInput(spec)
    except fv.InputError:
        shape = [extent or 1 for extent in spec.shape]
        return np.random.default_rng(0).uniform(0, 2, shape).astype(spec.dtype)
    photo = chelsea()  # type: ignore[no-untyped-call]
    return np.ascontiguousarray(image.tensor_for(photo, image.usual_normalisation))
