"""Every pair of formats, both matrices and ranges, and frames as cameras lay them out."""

import itertools

import cv2
import numpy as np
import pytest
from vision_checks import picture

import foveal as fv

RGB_FORMATS = ["rgb", "bgr", "rgba", "bgra"]
STEPS = dict.fromkeys(["nv12", "nv21", "i420"], (2, 2))
STEPS |= {"yuv444": (1, 1), "yuyv": (1, 2), "uyvy": (1, 2)}
FORMATS = ["gray", *RGB_FORMATS, *STEPS]
STANDARDS = list(itertools.product(["bt601", "bt709"], ["limited", "full"]))


def letters(format):
    return "yuv" if format in STEPS else "y" if format == "gray" else format


def packed(planes, format):
    """The layouts, in NumPy."""
    if format in ("gray", "yuv444", *RGB_FORMATS):
        return planes[0] if format == "gray" else np.dstack(planes)
    y, u, v = planes
    if format == "i420":
        return np.concatenate([y.ravel(), u.ravel(), v.ravel()]).reshape(-1, y.shape[1])
    chroma = np.dstack([v, u] if format == "nv21" else [u, v]).reshape(len(u), -1)
    if format in ("nv12", "nv21"):
        return np.vstack([y, chroma])
    return np.dstack([y, chroma] if format == "yuyv" else [chroma, y])


def random_planes(format, height, width):
    random, planes = np.random.default_rng(1), []
    for letter in letters(format):
        down, across = STEPS[format] if letter in "uv" else (1, 1)
        planes.append(random.integers(0, 256, (-(-height // down), -(-width // across)), np.uint8))
    return planes


def rgb_to_yuv_map(matrix, range):
    kr, kb = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}[matrix]
    luma = np.array([kr, 1 - kr - kb, kb])
    rows = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * kb), ([1, 0, 0] - luma) / (2 - 2 * kr)])
    if range == "full":
        return rows, np.array([0, 128, 128])
    return rows * [[219], [224], [224]] / 255, np.array([16, 128, 128])


def converted(planes, source, target, matrix="bt601", range="limited"):
    """The target's planes by the standards' formulas, in float64."""
    height, width = planes[0].shape
    full = {}
    for letter, plane in zip(letters(source), planes, strict=True):
        steps = STEPS[source] if letter in "uv" else (1, 1)
        full[letter] = np.kron(plane, np.ones(steps))[:height, :width]
    weights, offsets = rgb_to_yuv_map(matrix, range)
    if source in RGB_FORMATS:
        rgb = np.dstack([full[letter] for letter in "rgb"])
        full |= zip("yuv", np.moveaxis(rgb @ weights.T + offsets, 2, 0), strict=True)
        if target == "gray":
            full["y"] = rgb @ rgb_to_yuv_map(matrix, "full")[0][0]
    elif source == "gray":
        full |= dict.fromkeys("rgb", full["y"]) | dict.fromkeys("uv", np.full((height, width), 128))
    else:
        yuv = np.dstack([np.maximum(full["y"], offsets[0]), full["u"], full["v"]])
        rgb = (yuv - offsets) @ np.linalg.inv(weights).T
        full |= zip("rgb", np.moveaxis(rgb, 2, 0), strict=True)
    full.setdefault("a", np.full((height, width), 255))
    for letter in "uv" * (target in STEPS):
        down, across = STEPS[target]
        chroma = np.pad(full[letter], [(0, 0), (0, width % 2)], "edge")
        full[letter] = full[letter][::down, ::across]
        if down < across:
            full[letter] = (chroma[:, ::2] + chroma[:, 1::2]) / 2
    return [np.clip(np.floor(full[letter] + 0.5), 0, 255) for letter in letters(target)]


def assert_within(found, expected, tolerance):
    assert (found.shape, found.dtype) == (expected.shape, np.uint8)
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("backend", ["reference", "cpu"], indirect=True)
@pytest.mark.parametrize("source", FORMATS)
def test_every_pair(backend, source):
    planes = random_planes(source, 6, 70)
    for target in FORMATS:
        found = fv.cv.convert_color(packed(planes, source), source, target)
        computes = (source in RGB_FORMATS) != (target in RGB_FORMATS) and source != "gray"
        assert_within(found, packed(converted(planes, source, target), target), computes)


@pytest.mark.parametrize(("matrix", "range"), STANDARDS)
@pytest.mark.parametrize(("source", "target"), [("rgb", "yuv444"), ("yuv444", "rgb")])
def test_the_whole_colour_cube(source, target, matrix, range):
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    planes = [axis.reshape(len(levels), -1) for axis in np.meshgrid(levels, levels, levels)]
    found = fv.cv.convert_color(np.dstack(planes), source, target, matrix, range)
    assert_within(found, np.dstack(converted(planes, source, target, matrix, range)), 1)


def test_gray_follows_the_matrix():
    planes = random_planes("rgb", 6, 70)
    found = fv.cv.convert_color(np.dstack(planes), "rgb", "gray", "bt709")
    assert_within(found, converted(planes, "rgb", "gray", "bt709")[0], 1)


@pytest.mark.parametrize(("matrix", "range"), STANDARDS)
def test_grays_stay_gray_and_keep_black_and_white(matrix, range):
    grays = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, axis=2)
    yuv = fv.cv.convert_color(grays, "rgb", "yuv444", matrix, range)
    assert (yuv[..., 1:] == 128).all()
    assert yuv[0, [0, -1], 0].tolist() == ([16, 235] if range == "limited" else [0, 255])
    back = fv.cv.convert_color(yuv, "yuv444", "rgb", matrix, range)
    assert (back == back[..., :1]).all()
    assert back[0, [0, -1], 0].tolist() == [0, 255]


BARS = [[255, 255, 0], [0, 255, 255], [0, 255, 0], [255, 0, 255], [255, 0, 0], [0, 0, 255]]
PUBLISHED_BARS = {
    "bt601": [
        [210, 170, 145, 106, 81, 41],
        [16, 166, 54, 202, 90, 240],
        [146, 16, 34, 222, 240, 110],
    ],
    "bt709": [
        [219, 188, 173, 78, 63, 32],
        [16, 154, 42, 214, 102, 240],
        [138, 16, 26, 230, 240, 118],
    ],
}


@pytest.mark.parametrize("matrix", PUBLISHED_BARS)
def test_colour_bars_have_their_usual_codes(matrix):
    found = fv.cv.convert_color(np.uint8([BARS]), "rgb", "yuv444", matrix)
    assert_within(found[0].T, np.array(PUBLISHED_BARS[matrix]), 1)


def camera_buffer():
    """1080p NV12 with a pitch of 2048, chroma from row 1088, and junk all around."""
    buffer = np.random.default_rng(2).integers(0, 256, (1088 * 3 // 2, 2048), np.uint8)
    return buffer, (buffer[:1080, :1920], buffer[1088 : 1088 + 540, :1920])


@pytest.mark.parametrize(("matrix", "range"), STANDARDS)
def test_colour_bars_through_a_padded_camera_frame(matrix, range):
    bars = np.uint8([BARS]).repeat(320, axis=1).repeat(1080, axis=0)
    buffer, (y, uv) = camera_buffer()
    out = y, uv.reshape(540, 960, 2)
    fv.cv.convert_color(bars, "rgb", "nv12", matrix, range, planes=True, out=out)
    assert (buffer[:, 1920:] == camera_buffer()[0][:, 1920:]).all()
    assert abs(fv.cv.convert_color((y, uv), "nv12", "rgb", matrix, range) - 1.0 * bars).max() <= 3


def test_a_padded_camera_frame_is_read_in_place(backend):
    _, planes = camera_buffer()
    expected = cv2.cvtColor(np.vstack(planes), cv2.COLOR_YUV2RGB_NV12)
    assert abs(fv.cv.convert_color(planes, "nv12", "rgb") - np.int16(expected)).max() <= 1


@pytest.mark.parametrize("format", ["nv21", "i420", "yuyv"])
def test_a_packed_frame_may_have_a_pitch(format):
    frame = packed(random_planes(format, 6, 70), format)
    padded = np.full((len(frame), 96, *frame.shape[2:]), 99, np.uint8)
    padded[:, :70] = frame
    expected = fv.cv.convert_color(frame, format, "rgb")
    assert (fv.cv.convert_color(padded[:, :70], format, "rgb") == expected).all()


@pytest.mark.parametrize(("source", "target"), [("i420", "rgb"), ("rgb", "i420"), ("rgb", "yuyv")])
def test_planes_may_have_odd_sizes(source, target):
    planes = random_planes(source, 7, 67)
    found = fv.cv.convert_color(planes, source, target, planes=True)
    for plane, expected in zip(found, converted(planes, source, target), strict=True):
        assert_within(plane, expected, 1)


@pytest.mark.parametrize("format", FORMATS)
def test_channels_come_apart_and_together(format):
    planes = random_planes(format, 6, 70)
    frame = fv.cv.combine_channels(planes, format)
    assert_within(frame, packed(planes, format), 0)
    for place, letter in enumerate(letters(format)):
        for channel in (place, letter, letter.upper()):
            assert_within(fv.cv.extract_channel(frame, format, channel), planes[place], 0)


@pytest.mark.parametrize("between", ["nv12", "i420", "yuyv"])
def test_fused_conversions_equal_separate_ones(between):
    def round_trip(x):
        return fv.cv.convert_color(fv.cv.convert_color(x, "rgb", between), between, "bgr")

    photo = picture(10, 134, 3)
    assert (fv.jit(round_trip)(photo) == round_trip(photo)).all()


GRAY, RGB = picture(6, 8), picture(6, 8, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fv.cv.convert_color(RGB, "rgb", "hsv"), "target must be one of 'gray', 'rgb'"),
        (lambda: fv.cv.convert_color(RGB, 4, "rgb"), "source must be one of"),
        (lambda: fv.cv.convert_color(RGB, "rgb", "bgr", "bt2020"), "matrix must be one of"),
        (lambda: fv.cv.convert_color(RGB, "rgb", "bgr", range="tv"), "range must be one of"),
        (lambda: fv.cv.convert_color(RGB, "rgb", "bgr", planes=3), "planes must be one of"),
        (lambda: fv.cv.convert_color(RGB, "rgba", "rgb"), r"x must have 4 channel"),
        (lambda: fv.cv.convert_color(None, "rgb", "gray"), "x must hold real numbers"),
        (lambda: fv.cv.convert_color((), "rgb", "gray"), "x must"),
        (lambda: fv.cv.convert_color(np.uint16(RGB), "rgb", "nv12"), "x must be uint8, not uint16"),
        (lambda: fv.cv.convert_color(GRAY[:5], "nv12", "rgb"), r"x must be \(1.5 x height\)"),
        (lambda: fv.cv.convert_color(GRAY[:, :7], "i420", "rgb"), "even height and width"),
        (lambda: fv.cv.convert_color(RGB[:, :7, :2], "yuyv", "rgb"), "x must have an even width"),
        (lambda: fv.cv.convert_color(RGB[:5], "rgb", "i420"), "the height must be even"),
        (lambda: fv.cv.convert_color(RGB[:, :7], "rgb", "uyvy"), "the width must be even"),
        (lambda: fv.cv.convert_color((GRAY, GRAY), "nv12", "rgb"), r"x\[1\] holds uv .* \(3, 8\)"),
        (lambda: fv.cv.convert_color((GRAY, GRAY), "i420", "rgb"), r"x must be 3 plane"),
        (lambda: fv.cv.extract_channel(RGB, "rgb", "a"), "channel must be one of 'r', 'g', 'b'"),
        (lambda: fv.cv.extract_channel(RGB, "rgb", 3), "channel must be one of"),
        (lambda: fv.cv.combine_channels(RGB, "rgb"), "planes must be a list of arrays"),
        (lambda: fv.cv.combine_channels([GRAY] * 3, "rgba"), "planes must be 4 image"),
        (
            lambda: fv.cv.combine_channels([GRAY, GRAY, np.int16(GRAY)], "rgb"),
            r"\[2\] must be uint8",
        ),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(fv.InputError, match=message):
        call()
