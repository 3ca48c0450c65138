"""One comparison with OpenCV, and the frames that comparisons run on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from skimage import data

from foveal.core.dtypes import Array


@dataclass(frozen=True)
class Race:
    """Two ways to the same result, which must be within `tolerance` of each other."""

    name: str
    foveal: Callable[[], Any]
    opencv: Callable[[], Any]
    tolerance: float = 0
    difference: Callable[[Any, Any], float] | None = None
    """A function of both results, for those that are not simply arrays of one shape."""
    reads: tuple[Array, ...] = ()
    """Its inputs, if it is simple enough that moving the bytes may be all that takes time."""


@dataclass(frozen=True)
class Frames:
    """One picture of a given size, in each format that the races read."""

    height: int = 1080
    width: int = 1920

    @cached_property
    def rgb(self) -> Array:
        """Photos side by side at their own scale: enlarging one would leave no fine detail."""
        photos = (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())  # type: ignore[no-untyped-call]
        strip = np.hstack([photo[:300] for photo in photos])
        rows = [np.roll(strip, 700 * n, axis=1) for n in range(self.height // 300 + 1)]
        mosaic = np.tile(np.vstack(rows), (1, self.width // strip.shape[1] + 1, 1))
        return np.ascontiguousarray(mosaic[: self.height, : self.width])

    @cached_property
    def gray(self) -> Array:
        return cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY)

    @cached_property
    def other_gray(self) -> Array:
        return self.gray[::-1].copy()

    @cached_property
    def nv12(self) -> Array:
        return as_nv12(self.rgb)


def as_nv12(rgb: Array) -> Array:
    height, width, _ = rgb.shape
    planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return np.vstack([planar[:height], planar[height:].reshape(2, -1).T.reshape(-1, width)])
