"""How pixels of 0 to 255 become the real values that a model was trained on."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

import numpy as np

from foveal import zoo
from foveal.core.dtypes import Array
from foveal.core.errors import InputError


@dataclass(frozen=True)
class Normalisation:
    """`(pixel - mean) / scale`, each with one number for all channels or one for each."""

    mean: tuple[float, ...] = (0,)
    scale: tuple[float, ...] = (1,)

    @staticmethod
    def from_flags(mean: str | None, scale: str | None) -> Normalisation | None:
        """The normalisation of `--mean` and `--scale`, or `None` if neither is given."""
        if mean is None and scale is None:
            return None
        given = Normalisation(
            (0,) if mean is None else _numbers("--mean", mean),
            (1,) if scale is None else _numbers("--scale", scale),
        )
        if min(given.scale) <= 0:
            raise InputError(f"--scale divides the pixels, so it must be positive, not {scale!r}")
        if min(given.scale) < 1:
            # Other tools multiply by their scale, or take both numbers for pixels of 0 to 1.
            warnings.warn(
                f"--scale divides pixels of 0 to 255, so {scale} enlarges them; "
                "for values of -1 to 1, use --mean 127.5 --scale 127.5",
                stacklevel=1,
            )
        return given

    def apply(self, pixels: Array) -> Array:
        """The real values of an image whose channels are last."""
        if max(len(self.mean), len(self.scale)) > pixels.shape[-1]:
            raise InputError("the model takes grey images, so --mean and --scale take one number")
        values: Array = (pixels - np.array(self.mean, float)) / np.array(self.scale, float)
        return values

    def __str__(self) -> str:
        return f"(pixel - {_written(self.mean)}) / {_written(self.scale)}"


IMAGENET = Normalisation(tuple(zoo.MEAN.tolist()), tuple(zoo.STD.tolist()))
MINUS_ONE_TO_ONE = Normalisation((127.5,), (127.5,))
ZERO_TO_ONE = Normalisation(scale=(255,))


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{flag} takes one number, or three with commas between, not {text!r}")
    return numbers


def _written(numbers: tuple[float, ...]) -> str:
    listed = ", ".join(f"{number:g}" for number in numbers)
    return listed if len(numbers) == 1 else f"[{listed}]"
