"""What resizes and warps promise beyond their rows in the table of cases."""

import cv2
import numpy as np
import pytest
from ops.cv.geometry.cases_geometry import AFFINE, BORDERS, FILTERS, PERSPECTIVE, maps
from PIL import Image
from skimage import data
from vision_checks import picture

import foveal as fv

GRAY = picture(20, 37)
WILD = np.float32([np.nan, np.inf, -np.inf, 1e20, -1e20, 2**31, -(2**31), 2**24 + 2])


def distance(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(float) - expected).max()


@pytest.mark.parametrize("number", [np.int64, np.uint8, np.float32])
def test_lists_of_coordinates_may_hold_numpy_scalars(number):
    matrix = [[1, 0, 0], [0, 1, 0]]

    def shifted(image):
        return fv.cv.warp_affine(image, matrix)

    jitted = fv.jit(shifted)
    for shift in (2, 5):
        matrix[0][2] = number(shift)
        expected = cv2.warpAffine(GRAY, np.float32(matrix), GRAY.shape[::-1])
        assert distance(shifted(GRAY), expected) == distance(jitted(GRAY), expected) == 0
    (crop,) = fv.cv.crop_and_resize(GRAY, [list(map(number, (1, 2, 4, 6)))], width=4, height=3)
    assert distance(crop, GRAY[1:4, 2:6]) == 0


@pytest.mark.parametrize("interpolation", FILTERS)
def test_resizing_noise_between_random_sizes(interpolation):
    """Black and white noise is the worst case for weights in fixed point."""
    rng = np.random.default_rng(0)
    pairs = [((84, 22), (16, 100)), ((20, 20), (6, 1)), ((3, 5000), (1, 1))]
    for source, (height, width) in [*pairs, *rng.integers(1, 160, (40, 2, 2)).tolist()]:
        x = rng.choice(np.uint8([0, 255]), source)
        found = fv.cv.resize(x, width=width, height=height, interpolation=interpolation)
        expected = cv2.resize(x, (width, height), interpolation=FILTERS[interpolation])
        assert distance(found, expected) <= (interpolation != "nearest"), (source, height, width)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_resizing_keeps_flat_images_and_equal_sizes_exact(interpolation, dtype):
    x = picture(20, 37, dtype=dtype)
    same = fv.cv.resize(x, width=37, height=20, interpolation=interpolation)
    np.testing.assert_array_equal(same, x)
    for level in (np.iinfo(dtype).min, 1, 127, np.iinfo(dtype).max):
        for width, height in ((3, 2), (23, 11), (101, 47)):
            flat = np.full_like(x, level)
            found = fv.cv.resize(flat, width=width, height=height, interpolation=interpolation)
            assert (found == level).all()


def test_a_nan_reaches_only_the_results_that_weigh_it(backend):
    x = np.ones((30, 60), np.float32)
    x[3, 30] = np.nan
    for factor in (1, 3, 5):
        found = fv.cv.resize(x, width=60 // factor, height=30 // factor, interpolation="area")
        assert np.argwhere(np.isnan(found)).tolist() == [[3 // factor, 30 // factor]]


def test_antialiasing_a_photo_gives_pillows_bits():
    photo = data.coffee()
    found = fv.cv.resize(photo, width=224, height=224, interpolation="cubic", antialias=True)
    np.testing.assert_array_equal(found, Image.fromarray(photo).resize((224, 224)))


def test_resizing_fuses_with_a_conversion_before_it():
    def thumbnail(frame):
        return fv.cv.resize(frame.astype(np.float32) / 255, width=50, height=30) - 0.5

    photo, fused = data.coffee(), fv.jit(thumbnail, backends=["cpu"])
    assert len(fused.explain(photo).kernels) == 1
    np.testing.assert_array_equal(fused(photo), thumbnail(photo))


def test_warping_a_full_hd_photo_stays_within_one():
    """Positions are float32, whose error grows with the image."""
    frame = np.tile(data.camera(), (3, 4))[:1080, :1920]
    turn = cv2.getRotationMatrix2D((960, 540), 17, 1.1)
    corners = np.float32([[0, 0], [1920, 0], [1920, 1080], [0, 1080]])
    pulled = corners + np.float32([[300, 100], [-200, 50], [90, -30], [-150, 200]])
    keystone = cv2.getPerspectiveTransform(corners, pulled)
    assert distance(fv.cv.warp_affine(frame, turn), cv2.warpAffine(frame, turn, (1920, 1080))) <= 1
    expected = cv2.warpPerspective(frame, keystone, (1920, 1080))
    assert distance(fv.cv.warp_perspective(frame, keystone), expected) <= 1


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_wild_coordinates_read_the_constant_border(backend, interpolation):
    wild, tame = np.tile(WILD, (2, 5)), np.full((2, 40), 3, np.float32)
    for pair in ((wild, tame), (tame, wild), (wild, wild)):
        assert (fv.cv.remap(GRAY, *pair, interpolation=interpolation, border_value=7) == 7).all()


@pytest.mark.parametrize("border", [name for name in BORDERS if name != "constant"])
def test_wild_coordinates_read_the_same_pixel_everywhere(backend, border):
    wild = np.tile(WILD, (2, 5))
    positions = np.clip(np.nan_to_num(wild, nan=-np.inf), -(2**24), 2**24).astype(int)
    rows, columns = (
        np.vectorize(cv2.borderInterpolate)(positions, extent, BORDERS[border])
        for extent in GRAY.shape
    )
    np.testing.assert_array_equal(fv.cv.remap(GRAY, wild, wild, border=border), GRAY[rows, columns])


def test_remapping_gives_the_references_bits(backend):
    x, (map_x, map_y) = picture(60, 131), maps(60, 131)
    found = fv.cv.remap(x, map_x / 3, map_y / 3)
    with fv.options(backends=["reference"]):
        np.testing.assert_array_equal(found, fv.cv.remap(x, map_x / 3, map_y / 3))


def test_singular_and_undefined_matrices(backend):
    assert (fv.cv.warp_affine(GRAY, np.ones((2, 3)), border_value=7) == GRAY[0, 0]).all()
    assert (fv.cv.warp_perspective(GRAY, np.ones((3, 3)), border_value=7) == 7).all()
    assert (fv.cv.warp_affine(GRAY, np.full((2, 3), np.nan), border_value=7) == 7).all()
    assert (fv.cv.warp_perspective(GRAY, np.full((3, 3), np.inf), border_value=7) == 7).all()


def test_a_matrix_is_a_run_time_value_inside_jit(backend):
    shifted = fv.jit(lambda x, matrix: fv.cv.warp_affine(x, matrix, border="wrap"))
    for step in (1.0, -5.0):
        found = shifted(GRAY, np.array([[1, 0, step], [0, 1, 0]]))
        np.testing.assert_array_equal(found, np.roll(GRAY, int(step), axis=1))


def test_a_matrix_may_be_lists_or_of_any_real_type():
    matrix = [[0, 1, 0], [1, 0, 0]]
    for given in (matrix, np.array(matrix), np.array(matrix, ">f8"), np.float16(matrix)):
        found = fv.cv.warp_affine(GRAY, matrix=given, width=20, height=37)
        np.testing.assert_array_equal(found, GRAY.T)


def test_a_float64_matrix_needs_no_float64_on_the_device(opencl):
    with fv.options(backends=[opencl]):
        (kernel,) = fv.cv.warp_perspective.explain(GRAY, PERSPECTIVE).kernels
    assert "double" not in kernel.source


SIZE = {"width": 5, "height": 5}
MAP = np.zeros((4, 4), np.float32)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("resize", [GRAY], {"width": 5}, "height"),
        ("resize", [GRAY], {"width": 0, "height": 5}, "width must be at least 1"),
        ("resize", [GRAY], {"width": 5, "height": 2.5}, "height must be a whole number"),
        ("resize", [GRAY], {"width": 10**12, "height": 5}, "width must be at most"),
        ("resize", [GRAY[0]], SIZE, "x must be an image"),
        ("resize", [GRAY[:0]], SIZE, "x must be an image"),
        ("resize", ["photo.png"], SIZE, "x must hold real numbers"),
        ("resize", [GRAY.astype(float)], SIZE, "x must be uint8"),
        ("resize", [GRAY], {**SIZE, "interpolation": 1}, "interpolation must be one of"),
        ("resize", [GRAY], {**SIZE, "antialias": "yes"}, "antialias must be one of"),
        ("resize", [GRAY], {**SIZE, "antialias": True, "interpolation": "area"}, "with antialias"),
        ("resize", [GRAY], {**SIZE, "antialias": True, "align_corners": True}, "align_corners"),
        ("warp_affine", [GRAY, PERSPECTIVE], {}, "matrix must be 2 x 3"),
        ("warp_affine", [GRAY, AFFINE > 0], {}, "matrix must be 2 x 3 real"),
        ("warp_affine", [GRAY, None], {}, "matrix must hold real numbers"),
        ("warp_affine", [GRAY, [[1, 0, 0], [0, 1]]], {}, "matrix must hold real numbers"),
        ("warp_affine", [GRAY, AFFINE], {"width": -1}, "width must be at least 1"),
        ("warp_affine", [GRAY, AFFINE], {"border": "valid"}, "border must be one of"),
        ("warp_affine", [GRAY, AFFINE], {"interpolation": "area"}, "interpolation must be one of"),
        ("warp_perspective", [GRAY, AFFINE], {}, "matrix must be 3 x 3"),
        ("warp_perspective", [GRAY, PERSPECTIVE], {"inverse": "no"}, "inverse must be one of"),
        ("remap", [GRAY, MAP, MAP[1:]], {}, "map_y must have the shape of map_x"),
        ("remap", [GRAY, MAP.astype(np.int16), MAP], {}, "map_x must be float32"),
        ("remap", [GRAY, MAP, MAP[..., None]], {}, "map_y must be height x width"),
        ("transpose", [GRAY[None, None]], {}, "x must be an image"),
    ],
)
def test_wrong_arguments_are_named(name, args, kwargs, message):
    with pytest.raises(fv.InputError, match=f"{name}: .*{message}"):
        getattr(fv.cv, name)(*args, **kwargs)
