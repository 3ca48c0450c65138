"""Filters over windows, gradients, borders and pyramids."""

from __future__ import annotations

from foveal.ops.cv import blurs, framing, gradients
from foveal.runtime.direct import Direct

__all__ = [
    "box_blur",
    "derivative",
    "fill_border",
    "gaussian_blur",
    "harris_response",
    "magnitude",
    "phase",
    "scharr",
    "sobel",
]

box_blur = Direct(blurs.box_blur)
gaussian_blur = Direct(blurs.gaussian_blur)
derivative = Direct(gradients.derivative)
sobel = Direct(gradients.sobel)
scharr = Direct(gradients.scharr)
magnitude = Direct(gradients.magnitude)
phase = Direct(gradients.phase)
harris_response = Direct(gradients.harris_response)
fill_border = Direct(framing.fill_border)
