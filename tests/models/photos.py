"""A real photo, as each model wants it."""

import numpy as np
from PIL import Image

import foveal as fv

CATS = range(281, 286)
"""ImageNet's classes of house cat. TFLite's classifiers put a background class before them."""


def cat_for(spec, shared):
    """A batch of one, in the layout and type of `spec`."""
    channels_first = spec.shape[1] == 3
    height, width = spec.shape[2:] if channels_first else spec.shape[1:3]
    photo = Image.fromarray(fv.imread(shared / "images" / "chelsea.png")).resize((width, height))
    pixels = np.array(photo)[None, ..., : spec.shape[1 if channels_first else 3]]
    if spec.dtype.kind == "f":
        pixels = (pixels / 127.5 - 1).astype(spec.dtype)
    else:
        pixels = (pixels.astype(int) + np.iinfo(spec.dtype).min).astype(spec.dtype)
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) if channels_first else pixels


def relative_error(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return np.abs(result - expected).max() / np.abs(expected).max()
