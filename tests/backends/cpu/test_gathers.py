"""Gathers read whole words, but never beyond an array."""

import sys

import numpy as np
import pytest
from fences import fenced

import foveal as fv
from foveal import cv


@pytest.mark.skipif(sys.platform != "linux", reason="the fences are made by mprotect")
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 2, 2), (1, 2, 3), (2, 1, 3), (1, 3, 3)])
def test_an_image_of_about_a_word_is_not_read_beyond_its_end(shape):
    def enlarge(image):
        return cv.resize(image, width=200, height=4)

    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    found = fv.jit(enlarge, backends="cpu", fallback=False)(fenced(x))
    np.testing.assert_array_equal(found, fv.jit(enlarge, backends="reference")(x))
