"""Fits a picture to the size, layout and type of a model's input."""

from __future__ import annotations

import numpy as np

from foveal.cli.inputs.codes import codes_for
from foveal.cli.inputs.normalisation import IMAGENET, MINUS_ONE_TO_ONE, ZERO_TO_ONE, Normalisation
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.types import TensorSpec

FREE_SIDE = 224
"""The height, width or length for a model that takes any."""

_ROUNDED, _MISTAKEN = 2, 255
"""By how many codes a stated normalisation may move black or white, and be taken at its word."""


class ImageInput:
    """An input that takes a batch of grey or RGB images, as NHWC or NCHW."""

    def __init__(self, spec: TensorSpec) -> None:
        match spec.shape:
            case (batch, height, width, 1 | 3 as channels):
                self.layout = "NHWC"
            case (batch, 1 | 3 as channels, height, width):
                self.layout = "NCHW"
            case _:
                raise InputError(
                    f"input {spec.name!r} takes no image: it is {spec}, "
                    "not NHWC or NCHW with 1 or 3 channels"
                )
        per_channel = spec.quantization and spec.quantization.axis is not None
        if spec.dtype.kind not in "fiu" or per_channel:
            raise InputError(f"input {spec.name!r} must hold numbers, all on one scale")
        self._spec = spec
        self.batch, self.channels = batch or 1, channels
        self.height, self.width = height or FREE_SIDE, width or FREE_SIDE

    @staticmethod
    def of(spec: TensorSpec) -> ImageInput | None:
        """The input as an `ImageInput`, or `None` if it takes no image."""
        try:
            return ImageInput(spec)
        except InputError:
            return None

    @property
    def usual_normalisation(self) -> Normalisation:
        """The normalisation that a model with this input's type and layout most likely wants."""
        dtype = self._spec.dtype
        if dtype.kind in "iu" and dtype.itemsize == 1:
            # Calibration spreads the pixels' range over all 256 codes, whatever they stand for.
            step, zero_point = self._quantization
            return Normalisation((zero_point - np.iinfo(dtype).min,), (1 / step,))
        if dtype.kind in "iu" and not self._spec.quantization:
            return Normalisation()
        if self.channels == 1:
            return ZERO_TO_ONE
        # PyTorch puts channels first, and TensorFlow last.
        return IMAGENET if self.layout == "NCHW" else MINUS_ONE_TO_ONE

    def normalisation_for(self, stated: Normalisation) -> Normalisation:
        """The normalisation to use where a file states one: that, if it can be believed.

        For 8-bit inputs, files often state numbers that are rounded, or meant for floats.
        """
        usual = self.usual_normalisation
        if self._spec.dtype.itemsize > 1:
            return stated
        extremes = np.repeat([[0], [255]], self.channels, axis=1)
        drift = np.abs(stated.apply(extremes) - usual.apply(extremes)).max() * usual.scale[0]
        return stated if self._spec.quantization and _ROUNDED < drift < _MISTAKEN else usual

    def tensor_for(self, rgb: Array, normalisation: Normalisation, *, crop: bool = True) -> Array:
        """The input's tensor, with the picture in every place of the batch.

        That is its largest central crop of the input's proportions, or else all of it, stretched.
        """
        image = codes_for(normalisation.apply(self._resized(rgb, crop)), self._spec)
        if self.layout == "NCHW":
            image = image.transpose(2, 0, 1)
        return np.repeat(image[None], self.batch, axis=0)

    @property
    def _quantization(self) -> tuple[float, int]:
        quantization = self._spec.quantization
        return (quantization.scales[0], quantization.zero_points[0]) if quantization else (1, 0)

    def _resized(self, rgb: Array, crop: bool) -> Array:
        from PIL import Image, ImageOps

        image = Image.fromarray(rgb).convert("RGB" if self.channels == 3 else "L")
        fit = ImageOps.fit if crop else Image.Image.resize
        fitted = fit(image, (self.width, self.height), Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(fitted))

    def __str__(self) -> str:
        colours = "RGB" if self.channels == 3 else "grey"
        return f"{self.width} x {self.height} {colours}, {self.layout} {self._spec.dtype}"
