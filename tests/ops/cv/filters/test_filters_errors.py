"""Each wrong argument of a filter is an `InputError` that names it."""

import numpy as np
import pytest

import foveal as fv
from foveal import cv

X = np.zeros((8, 9), np.uint8)

UNARY = {
    cv.box_blur: (),
    cv.gaussian_blur: (3,),
    cv.filter2d: ([[1, 2], [3, 5]],),
    cv.separable_filter: ([1, 2, 1], [1]),
    cv.median_blur: (),
    cv.dilate: (11,),
    cv.erode: ("cross",),
    cv.rank_filter: (13, 5),
    cv.non_max_suppression: (),
    cv.derivative: (),
    cv.sobel: (),
    cv.scharr: (),
    cv.harris_response: (),
    cv.fill_border: (1,),
    cv.gaussian_pyramid: (1,),
}

MISTAKES = [
    (lambda: cv.box_blur(X, 4), "size must be odd"),
    (lambda: cv.box_blur(X, 1025), "size must be odd and at most 1023"),
    (lambda: cv.box_blur(X, 3.0), "size must be a whole number"),
    (lambda: cv.box_blur(X, 9, "valid"), "at least 9 x 9"),
    (lambda: cv.box_blur(X, rounding="up"), "rounding must be one of"),
    (lambda: cv.box_blur(X, border="constant", border_value=(1, 2)), "border_value"),
    (lambda: cv.gaussian_blur(X), "size or sigma"),
    (lambda: cv.gaussian_blur(X, 4), "size must be odd"),
    (lambda: cv.gaussian_blur(X, 3, -1), "sigma must be"),
    (lambda: cv.gaussian_blur(X, 3, np.nan), "sigma must be"),
    (lambda: cv.gaussian_blur(X, 3, "1"), "sigma must be a number"),
    (lambda: cv.gaussian_blur(X, sigma=1e9), "sigma .* limit"),
    (lambda: cv.filter2d(X, [1, 2, 1]), "kernel must be a rectangle"),
    (lambda: cv.filter2d(X, [[1, 2], [3]]), "kernel must be a rectangle"),
    (lambda: cv.filter2d(X, None), "kernel must be a rectangle"),
    (lambda: cv.filter2d(X, [[np.inf]]), "kernel must hold finite"),
    (lambda: cv.filter2d(X, [[1e30]]), "weights"),
    (lambda: cv.filter2d(X, [[1]], 0), "scale must be"),
    (lambda: cv.filter2d(X, [[1]], dtype=np.float64), "dtype must be"),
    (lambda: cv.filter2d(X, [[1]], overflow="clip"), "overflow must be"),
    (lambda: fv.jit(cv.filter2d)(X, np.ones((3, 3))), "kernel must be known when tracing"),
    (lambda: cv.separable_filter(X, [], [1]), "row must be a list"),
    (lambda: cv.separable_filter(X, [1], np.ones((2, 2))), "column must be a list"),
    (lambda: cv.median_blur(X, 2), "size must be odd"),
    (lambda: cv.median_blur(X, None), "size must be a whole number"),
    (lambda: cv.dilate(X, 0), "footprint must be at least 1"),
    (lambda: cv.dilate(X, "star"), "footprint must be one of"),
    (lambda: cv.dilate(X, np.zeros((3, 3))), "footprint must hold"),
    (lambda: cv.erode(X, 3, size=5), "size goes only with"),
    (lambda: cv.rank_filter(X, 3, 9), "rank must be .* from -9 to 8"),
    (lambda: cv.rank_filter(X, 3, "mean"), "rank must be"),
    (lambda: cv.sobel(X, 4), "size must be odd and from 3 to 31"),
    (lambda: cv.sobel(X, overflow="clip"), "overflow must be"),
    (lambda: cv.magnitude(X, X[1:]), "gy must have the shape of gx"),
    (lambda: cv.magnitude(X, X.astype(np.int16)), "gy must be uint8"),
    (lambda: cv.magnitude(X, X, "l3"), "norm must be"),
    (lambda: cv.phase(X, X, dtype=np.int16), "dtype must be uint8 or float32"),
    (lambda: cv.phase(X, X, "yes"), "signed must be"),
    (lambda: cv.harris_response(X, 0), "block must be at least 1"),
    (lambda: cv.harris_response(X, k="small"), "k "),
    (lambda: cv.harris_response(X, 7, border="valid"), "at least 9 x 9"),
    (lambda: cv.fill_border(X, -1), "size must be at least 0"),
    (lambda: cv.fill_border(X, (1, 2)), "top, right, bottom, left"),
    (lambda: cv.fill_border(X, 1, "valid"), "border must be"),
    (lambda: cv.fill_border(X, 1, valid_region=(1, 1, 0, 2)), "valid_region must be"),
    (lambda: cv.fill_border(X, 2, valid_region=(1, 2, 3, 3)), "valid_region .* must fit"),
    (lambda: cv.fill_border(X, 2, valid_region=(2, 2, 3, 5)), "valid_region .* must fit"),
    (lambda: cv.gaussian_pyramid(X, 0), "levels must be at least 1"),
    (lambda: cv.gaussian_pyramid(X, 2, 1), "scale must be"),
    (lambda: cv.gaussian_pyramid(X, 2, "half"), "scale"),
    (lambda: cv.laplacian_pyramid(X, 10**6), "levels must be at most"),
    (lambda: cv.reconstruct(X), "pyramid must be a list"),
    (lambda: cv.reconstruct([]), "pyramid must be a list"),
    (lambda: cv.reconstruct([X, X]), r"must be followed by \(4, 5\)"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(fv.InputError, match=message):
        call()


@pytest.mark.parametrize("function", UNARY, ids=lambda function: function.__name__)
def test_a_wrong_image_or_border_is_named(function):
    for x in (X[0], X[:0], X[None, None], X.astype(np.float64), X.astype(bool), "photo.jpg", None):
        with pytest.raises(fv.InputError, match=r"\bx\b"):
            function(x, *UNARY[function])
    with pytest.raises(fv.InputError, match="border must be one of"):
        function(X, *UNARY[function], border="mirror")
