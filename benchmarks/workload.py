"""A model with inputs for it, and the test of whether two engines agree on them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import skimage.data

import foveal as fv
from benchmarks.cases import Case, Origin, converted_to_float16, edited, open_batch
from foveal.cli.inputs.image_input import ImageInput
from foveal.core.dtypes import Array
from foveal.tools.differences import difference
from foveal.tools.rivals import Rival, Tensors

_FLOAT_TOLERANCE = 1e-4
_FLOAT16_TOLERANCE = 1e-2
"""On MiniLM, ONNX Runtime's result for the float16 file is 0.009 from that for the float32 one."""
_QUANTIZED_TOLERANCE = 0.2
"""Rounding adds up over layers: LiteRT's own kernel sets differ by a tenth on MobileNetV2."""

_SEEN = 0.4
"""Only the places of keypoints that score above this are compared. No two engines agree on the
scores, or on where a hidden joint is."""


class Workload:
    """A case that is ready to run. Files that are made from the model's own go into `folder`."""

    def __init__(self, case: Case, path: Path, folder: Path) -> None:
        self.case, self._folder = case, folder
        path = converted_to_float16(path, folder) if case.in_float16 else path
        path = edited(path, case.edit, folder) if case.edit else path
        self.path = edited(path, open_batch, folder) if case.batch > 1 else path
        model = fv.load(self.path, backends="reference")
        self._model = model
        self.inputs: Tensors = (
            case.inputs() if case.inputs else {x.name: _example(x, case) for x in model.inputs}
        )
        self.tolerance = case.tolerance or self._usual_tolerance()

    def _usual_tolerance(self) -> float:
        model = self._model
        operators = {name for k in model.explain(self.inputs).kernels for name in k.operators}
        makes_codes = not operators.isdisjoint({"quantize", "round_to_codes"})
        quantized = makes_codes or any(spec.quantization for spec in model.inputs)
        of_floats = _FLOAT16_TOLERANCE if self.case.in_float16 else _FLOAT_TOLERANCE
        return _QUANTIZED_TOLERANCE if quantized else of_floats

    def file_for(self, rival: Rival) -> Path | None:
        """The model in a format that the rival reads, if there is one."""
        if self.path.suffix.lower() in rival.suffixes:
            return self.path
        if self.case.origin is not Origin.EXPORT:
            return None
        from benchmarks.translation import as_tflite

        translated = self._folder / f"{self.case.name}.tflite"
        if not translated.exists():
            translated.write_bytes(as_tflite(self.path, self.case.batch))
        return translated

    def reference_outputs(self) -> Tensors:
        return self._model.run(self.inputs)

    def error(self, outputs: Tensors, expected: Tensors) -> float:
        """The largest difference in any output, relative to that output's largest magnitude."""
        errors = []
        for spec in self._model.outputs:
            found, wanted = outputs[spec.name], expected[spec.name]
            if self.case.finds_keypoints and found.shape == wanted.shape:
                found, wanted = (each[wanted[..., 2] > _SEEN, :2] for each in (found, wanted))
            errors.append(difference(found, wanted, spec.quantization).relative)
        return max(errors)


def _example(spec: fv.TensorSpec, case: Case) -> Array:
    """A photo where one fits, since noise leaves a classifier's output too flat to compare."""
    try:
        image = ImageInput(spec)
    except fv.InputError:
        shape = [n or (case.tokens if axis else case.batch) for axis, n in enumerate(spec.shape)]
        return np.random.default_rng(0).uniform(0, 2, shape).astype(spec.dtype)
    photo = getattr(skimage.data, case.photo)()
    shifted = (np.roll(photo, 8 * place, axis=1) for place in range(case.batch))
    tensors = [image.tensor_for(each, image.usual_normalisation) for each in shifted]
    return np.ascontiguousarray(np.concatenate(tensors))
